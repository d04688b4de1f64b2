package apply

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	utiljson "k8s.io/apimachinery/pkg/util/json"

	"github.com/cozystack/cozymigrate/internal/kube"
	"github.com/cozystack/cozymigrate/runner"
)

// restorePatience is how long a restore is tried for, while the run has time.
const restorePatience = time.Minute

// hold is a field that has another value for a while. Old is null for a field that was not set.
type hold struct {
	object
	UID   types.UID       `json:"uid"`
	Field []string        `json:"field"`
	Old   json.RawMessage `json:"old"`
	Value json.RawMessage `json:"value"`
}

func (h hold) path() string { return "." + strings.Join(h.Field, ".") }

func (h hold) key() string { return fmt.Sprintf("%s %s %s", h.UID, h.path(), h.Value) }

func (h hold) same(other hold) bool { return h.key() == other.key() }

// holding lets changes that run side by side share a hold: the first takes it, and the last gives it up.
type holding struct {
	sync.Mutex
	users int
	// taken is nil if the field needed no change.
	taken *hold
}

// needsHold tells whether any step of a hold would be applied. Otherwise the field is left alone.
func (r *round) needsHold(c runner.Change, at place) bool {
	if at.blocker != nil || r.Scope == Rechecking {
		return false
	}
	for step := range flatten(c.Steps, at.cluster) {
		// A precondition on the held object may be waiting for the hold itself.
		awaitsHold := step.Err != nil && step.Revise != nil && step.Subject == c.Subject
		if awaitsHold || len(step.Steps) == 0 && r.wouldApply(step, at) {
			return true
		}
	}
	return false
}

func (r *round) wouldApply(c runner.Change, at place) bool {
	if r.outdated(c, at) {
		return true
	}
	r.attemptsMu.Lock()
	defer r.attemptsMu.Unlock()
	past := r.attempts[attemptKey(c)]
	return c.Err == nil && hasWork(c) && (past == nil || !past.finished(c) && past.pending == nil)
}

// hold sets a field, handles the steps, and restores the field whatever came of them.
func (r *round) hold(ctx context.Context, c runner.Change, at place) (entries []*entry, err error) {
	h := hold{object: objectOf(c), UID: c.Held.UID, Field: c.Held.Field}
	if h.Value, err = json.Marshal(c.Held.Value); err != nil {
		return failureOrPending(ctx, c, err)
	}
	stored, _ := r.holdings.LoadOrStore(h.key(), &holding{})
	shared := stored.(*holding)

	took, err := r.take(ctx, shared, h)
	if err != nil {
		entries, err = failureOrPending(ctx, c, err)
	} else {
		entries, err = r.handleList(ctx, c.Steps, at)
		if _, past := r.attemptAt(c); took && !past.made {
			past.made = true
			entries = slices.Insert(entries, 0, &entry{Item: NewItem(c, r.success()), applied: true})
		}
	}

	shared.Lock()
	defer shared.Unlock()
	if shared.users--; shared.users > 0 || shared.taken == nil {
		return entries, err
	}
	h, shared.taken = *shared.taken, nil
	if restoreErr := r.restore(ctx, h); restoreErr != nil {
		entries = append(entries, &entry{Item: stillHeld(h, runner.CodeLeftDown, restoreErr), applied: true})
	}
	r.writes.add(runner.Change{Subject: c.Subject}, nil, r.since)
	return entries, err
}

// take makes sure that a field has its held value, and tells whether it had to set it. The value to go back to is
// read afresh, since the plan may be minutes old, and is journalled first.
func (r *round) take(ctx context.Context, shared *holding, h hold) (bool, error) {
	shared.Lock()
	defer shared.Unlock()
	shared.users++
	current, err := r.Env.Get(ctx, h.resource(), h.Namespace, h.Name)
	if err != nil {
		return false, err
	}
	if current == nil || current.GetUID() != h.UID {
		return false, &runner.Pending{
			Reason: "it was deleted after the plan",
			Remedy: "run again",
			Code:   runner.CodeChanging,
		}
	}
	if h.Old = fieldOf(&current.Unstructured, h.Field); string(h.Old) == string(h.Value) {
		return false, nil
	}
	if err := r.beforeWrite(ctx); err != nil {
		return false, err
	}
	err = r.journal.update(ctx, func() bool {
		r.journal.holds = append(slices.DeleteFunc(r.journal.holds, h.same), h)
		return true
	})
	if err != nil {
		return false, err
	}
	shared.taken = &h
	defer r.writes.add(runner.Change{Subject: h.Subject}, nil, r.since)
	return true, r.swap(ctx, h, h.Old, h.Value)
}

func (r *run) success() Outcome {
	if r.Env.DryRun {
		return Planned
	}
	return Done
}

func fieldOf(u *unstructured.Unstructured, field []string) json.RawMessage {
	value, _, _ := unstructured.NestedFieldNoCopy(u.Object, field...) // What has no such field gives nil.
	data, _ := json.Marshal(value)                                    // It came from JSON.
	return data
}

var errChangedByOthers = &runner.Pending{
	Reason: "something else has just changed the field to hold", Remedy: "run again", Code: runner.CodeChanging,
}

// swap sets a held field, provided that it has the expected value.
func (r *run) swap(ctx context.Context, h hold, expected, wanted json.RawMessage) error {
	var value any
	if err := utiljson.Unmarshal(wanted, &value); err != nil {
		return err
	}
	current, err := r.Env.Get(ctx, h.resource(), h.Namespace, h.Name)
	if err != nil || current == nil || current.GetUID() != h.UID {
		return err
	}
	change := current.Edit(func(u *unstructured.Unstructured) error {
		if found := string(fieldOf(u, h.Field)); found != string(expected) && found != string(wanted) {
			return errChangedByOthers
		}
		if value == nil {
			unstructured.RemoveNestedField(u.Object, h.Field...)
			return nil
		}
		return unstructured.SetNestedField(u.Object, value, h.Field...)
	})
	switch {
	case change.Err != nil || change.Apply == nil:
		return change.Err
	case r.Env.DryRun:
		_, err := r.preview(ctx, change)
		return err
	}
	return change.Apply(kube.Writable(ctx))
}

// restore puts a field back, even just after the run was told to stop. A value that someone else has set stays.
func (r *run) restore(ctx context.Context, h hold) error {
	ctx, cancel := kube.Outlast(ctx, kube.Grace)
	defer cancel()
	var last error
	err := kube.Await(ctx, restorePatience, func() (bool, error) {
		last = r.swap(ctx, h, h.Value, h.Old)
		if last == nil || errors.Is(last, errChangedByOthers) {
			return true, nil
		}
		if _, refused := errors.AsType[*runner.Pending](last); refused || kube.IsUnauthorized(last) {
			return false, last
		}
		return false, kube.Guard(ctx)
	})
	if err != nil {
		return last
	}
	err = r.journal.update(ctx, func() bool {
		r.journal.holds = slices.DeleteFunc(r.journal.holds, h.same)
		return true
	})
	if err != nil { // The field is back, and the next run will find that out.
		r.Env.Log.Warn("could not remove a finished hold from the history", "object", h.Subject, "error", err)
	}
	return nil
}

func stillHeld(h hold, code runner.Code, cause error) Item {
	reason := cause.Error()
	if why, ok := errors.AsType[*runner.Pending](cause); ok {
		reason = why.Reason
	}
	return NewItem(h.restoring(), Pending).Because(runner.Pending{
		Reason: fmt.Sprintf("%s is held at %s, and could not be restored: %s", h.path(), h.Value, reason),
		Remedy: fmt.Sprintf("run `up` again once that is resolved, or set it to %s yourself", h.Old),
		Code:   code,
	})
}

func (h hold) restoring() runner.Change {
	return runner.Change{
		Subject: h.Subject, Resource: h.resource(), Verb: runner.VerbEdit, Paths: []string{h.path()},
		Action: "restore " + h.path() + ", which an earlier run left held",
	}
}
