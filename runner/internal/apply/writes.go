package apply

import (
	"hash/maphash"
	"slices"
	"strings"
	"sync"

	"github.com/cozystack/cozymigrate/runner"
)

// writeLog knows which subjects a job has written to, and when. It has an entry for each object that a migration
// changes, so it keeps little: a hash of the subject stands for it.
type writeLog struct {
	mu     sync.Mutex
	clock  int32
	latest map[uint64]*write
	// shared has the latest few lists of paths, which most writes repeat.
	shared []*[]string
}

type write struct {
	paths    *[]string
	attempt  *attempt
	previous *write
	at, nth  int32
}

var seed = maphash.MakeSeed()

func (w *writeLog) now() int32 {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.clock
}

func (w *writeLog) last(subject runner.Subject) write {
	w.mu.Lock()
	defer w.mu.Unlock()
	if last := w.latest[maphash.Comparable(seed, subject)]; last != nil {
		return *last
	}
	return write{}
}

func (w *writeLog) after(subject runner.Subject, moment int32) bool {
	return w.last(subject).at > moment
}

// count is how many plans have written to an object. Changes that name no object have nothing in common.
func (w *writeLog) count(subject runner.Subject) int32 {
	if subject.Name == "" {
		return 0
	}
	return w.last(subject).nth
}

// add logs a change of the plan that began at since. Where it overwrites an earlier change of that plan, as resuming
// does pausing, the earlier one is finished: later plans will ask for it again, and be wrong.
func (w *writeLog) add(c runner.Change, made *attempt, since int32) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.latest == nil {
		w.latest = map[uint64]*write{}
	}
	key := maphash.Comparable(seed, c.Subject)
	w.clock++
	this := &write{paths: w.share(c.Paths), previous: w.latest[key], at: w.clock, nth: 1}
	w.latest[key] = this
	if this.previous != nil {
		if this.nth = this.previous.nth; this.previous.at <= since {
			this.nth++
		}
	}
	if c.Verb == "" || c.Verb == runner.VerbRun {
		return // Nothing is known of its effect.
	}
	this.attempt = made
	for earlier := this.previous; earlier != nil && earlier.at > since; earlier = earlier.previous {
		if earlier.attempt != nil && overlap(*earlier.paths, c.Paths) {
			earlier.attempt.overwritten.Store(true)
		}
	}
}

func (w *writeLog) share(paths []string) *[]string {
	if i := slices.IndexFunc(w.shared, func(known *[]string) bool { return slices.Equal(*known, paths) }); i >= 0 {
		return w.shared[i]
	}
	w.shared = append(w.shared[max(0, len(w.shared)+1-maxModels):], &paths)
	return &paths
}

// overlap tells whether two lists of paths share a field. An empty list stands for the whole object.
func overlap(a, b []string) bool {
	within := func(inner, outer string) bool { return inner == outer || strings.HasPrefix(inner, outer+".") }
	return len(a) == 0 || len(b) == 0 || slices.ContainsFunc(a, func(x string) bool {
		return slices.ContainsFunc(b, func(y string) bool { return within(x, y) || within(y, x) })
	})
}
