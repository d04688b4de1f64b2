package apply

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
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

func (h hold) same(other hold) bool { return h.UID == other.UID && h.path() == other.path() }

// needsHold tells whether any step of a hold would be applied. Otherwise the field is left alone.
func (r *round) needsHold(c runner.Change, at place) bool {
	_, blocked := r.blockers.find(c.Subject)
	if blocked || at.blocker != nil || r.Scope == Rechecking {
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
	r.loop.mu.Lock()
	defer r.loop.mu.Unlock()
	past := r.attempts[identify(c)]
	return c.Err == nil && hasWork(c) && (past == nil || !past.final.Load() && past.pending == nil)
}

// hold journals a field's value, sets the field, handles the steps, and restores the field whatever came of them.
func (r *round) hold(ctx context.Context, c runner.Change, at place) ([]*entry, error) {
	h, err := r.readHold(ctx, c)
	if err != nil {
		return failureOrPending(ctx, c, err)
	}
	if string(h.Old) == string(h.Value) {
		return r.handleList(ctx, c.Steps, at)
	}
	if err := r.beforeWrite(ctx); err != nil {
		return nil, err
	}
	err = r.journal.update(ctx, func() bool {
		r.journal.holds = append(r.journal.holds, h)
		return true
	})
	if err != nil {
		return nil, err
	}

	var entries []*entry
	if err = r.swap(ctx, h, h.Old, h.Value); err != nil {
		entries, err = failureOrPending(ctx, c, err)
	} else {
		r.writes.add(runner.Change{Subject: c.Subject}, nil, r.since)
		entries, err = r.handleList(ctx, c.Steps, at)
		if _, past := r.attemptAt(c); past.times == 0 {
			past.times++
			entries = slices.Insert(entries, 0, &entry{Item: NewItem(c, r.success()), applied: true})
		}
	}

	if restoreErr := r.restore(ctx, h); restoreErr != nil {
		down := &entry{Item: stillHeld(h, runner.CodeLeftDown, restoreErr), applied: true}
		return append(entries, down), err
	}
	r.writes.add(runner.Change{Subject: c.Subject}, nil, r.since)
	return entries, err
}

func (r *run) success() Outcome {
	if r.Env.DryRun {
		return Planned
	}
	return Done
}

// readHold reads the value to go back to. It is read afresh, since the plan may be minutes old.
func (r *run) readHold(ctx context.Context, c runner.Change) (hold, error) {
	h := hold{object: objectOf(c), UID: c.Held.UID, Field: c.Held.Field}
	current, err := r.Env.Get(ctx, c.Resource, c.Subject.Namespace, c.Subject.Name)
	if err != nil {
		return h, err
	}
	if current == nil || current.GetUID() != h.UID {
		return h, &runner.Pending{Reason: "it was deleted after the plan", Remedy: "run again", Code: runner.CodeChanging}
	}
	h.Old = fieldOf(&current.Unstructured, h.Field)
	h.Value, err = json.Marshal(c.Held.Value)
	return h, err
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
