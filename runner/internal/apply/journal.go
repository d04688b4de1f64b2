package apply

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/cozystack/cozymigrate/runner"
)

const journalFormat = 1

// journal is what a job must not forget if it is killed, and what it leaves for later runs to look at again.
type journal struct {
	job Job

	mu sync.Mutex
	// holds are the fields to restore, and edits those that were begun on objects that have a source.
	holds []hold
	edits map[string]*edit
	// watched are the edits of earlier runs, by subject. They do not change until the job ends.
	watched map[runner.Subject][]edit
}

// stored is the JSON under UnsettledKey and WatchedKey. docs/formats.md describes it.
type stored struct {
	Format int    `json:"format"`
	Holds  []hold `json:"holds,omitempty"`
	Edits  []edit `json:"edits,omitempty"`
}

// object says where to read an object again.
type object struct {
	runner.Subject
	APIVersion string `json:"apiVersion,omitempty"`
	Resource   string `json:"resource,omitempty"`
}

func objectOf(c runner.Change) object {
	return object{Subject: c.Subject, APIVersion: c.Resource.GroupVersion().String(), Resource: c.Resource.Resource}
}

func (o object) resource() schema.GroupVersionResource {
	return schema.FromAPIVersionAndKind(o.APIVersion, "").GroupVersion().WithResource(o.Resource)
}

// edit is a change to an object that has a source.
type edit struct {
	object
	Key    string   `json:"key,omitempty"`
	Paths  []string `json:"paths,omitempty"`
	Source string   `json:"source"`

	// begun is set from when this run announces the edit until it has made it.
	begun bool
}

func editOf(c runner.Change) edit {
	return edit{object: objectOf(c), Key: keyOf(c), Paths: c.Paths, Source: c.Source}
}

func (e edit) identity() string {
	return fmt.Sprintf("%q %q %q %q", e.Cluster, e.Subject, e.Key, e.Paths)
}

func openJournal(job Job) (*journal, error) {
	j := &journal{job: job, edits: map[string]*edit{}, watched: map[runner.Subject][]edit{}}
	unsettled, err := j.load(UnsettledKey)
	if err != nil {
		return nil, err
	}
	j.holds = unsettled.Holds
	for _, e := range unsettled.Edits {
		j.edits[e.identity()] = &e
	}
	watched, err := j.load(WatchedKey)
	for _, e := range watched.Edits {
		j.watched[e.Subject] = append(j.watched[e.Subject], e)
	}
	return j, err
}

func (j *journal) load(key string) (s stored, err error) {
	if j.job.Store == nil {
		return s, nil
	}
	if err := j.job.Store.Load(key+j.job.Cluster, &s); err != nil {
		return s, err
	}
	if s.Format > journalFormat {
		return s, fmt.Errorf("its journal has format %d, and this build reads up to %d; use a newer build",
			s.Format, journalFormat)
	}
	return s, nil
}

func (j *journal) store(ctx context.Context, key string, s stored) error {
	if j.job.Store == nil || j.job.Env.DryRun {
		return nil
	}
	if len(s.Holds)+len(s.Edits) == 0 {
		return j.job.Store.Save(ctx, key+j.job.Cluster, nil)
	}
	s.Format = journalFormat
	slices.SortFunc(s.Edits, func(a, b edit) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
	return j.job.Store.Save(ctx, key+j.job.Cluster, s)
}

// update changes the unsettled work and stores it, if change reports that there is a difference.
func (j *journal) update(ctx context.Context, change func() bool) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	if !change() {
		return nil
	}
	s := stored{Holds: j.holds}
	for _, e := range j.edits {
		s.Edits = append(s.Edits, *e)
	}
	return j.store(ctx, UnsettledKey, s)
}

// begin stores edits before they are made.
func (j *journal) begin(ctx context.Context, edits []edit) error {
	if len(edits) == 0 {
		return nil
	}
	return j.update(ctx, func() (changed bool) {
		for _, e := range edits {
			if known := j.edits[e.identity()]; known == nil {
				e.begun, changed = true, true
				j.edits[e.identity()] = &e
			}
		}
		return changed
	})
}

func (j *journal) made(c runner.Change) {
	if c.Source == "" {
		return
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	if e := j.edits[editOf(c).identity()]; e != nil {
		e.begun = false
	}
}

// close ends a job that has planned to its end. The edits that were made are watched from now on, if the migration
// asks for that. Those that the deadline may have cut in two stay unsettled.
func (j *journal) close(ctx context.Context, items []Item) error {
	if len(j.edits) == 0 {
		return nil
	}
	left := map[runner.Subject]runner.Code{}
	for _, item := range withOutcome(items, Pending) {
		left[item.Subject] = item.Code
	}
	if j.job.Migration.Recheck {
		all := map[string]edit{}
		for _, edits := range j.watched {
			for _, e := range edits {
				all[e.identity()] = e
			}
		}
		for identity, e := range j.edits {
			if code, isPending := left[e.Subject]; !e.begun && (!isPending || code.Tolerated()) {
				all[identity] = *e
			}
		}
		watched := stored{Edits: slices.Collect(maps.Values(all))}
		if err := j.store(ctx, WatchedKey, watched); err != nil {
			return err
		}
	}
	return j.update(ctx, func() bool {
		maps.DeleteFunc(j.edits, func(_ string, e *edit) bool { return left[e.Subject] != runner.CodeTimedOut })
		return true
	})
}

// undone says why a change is pending if an earlier run has made it already.
func (j *journal) undone(c runner.Change) (runner.Pending, bool) {
	if c.Apply == nil || j.job.Afresh {
		return runner.Pending{}, false
	}
	for _, earlier := range j.watched[c.Subject] {
		if earlier.Key == keyOf(c) && overlap(earlier.Paths, c.Paths) {
			return *j.undoneBy(earlier.Source), true
		}
	}
	return runner.Pending{}, false
}

func (j *journal) undoneBy(source string) *runner.Pending {
	return &runner.Pending{
		Reason: "it was changed before, and " + source + " has undone that",
		Remedy: fmt.Sprintf("make the change in that source; if the object does not follow, `run %d` makes it again",
			j.job.Migration.From),
		Code: runner.CodeUndone,
	}
}
