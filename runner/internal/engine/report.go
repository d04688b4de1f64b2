package engine

import (
	"slices"

	"github.com/cozystack/cozymigrate/runner"
	"github.com/cozystack/cozymigrate/runner/internal/apply"
	"github.com/cozystack/cozymigrate/runner/internal/history"
)

// Report is what a command did, or would do, to the counter.
type Report struct {
	DryRun bool `json:"dryRun"`
	// From is the counter at the start, and Version at the end.
	From       int            `json:"from"`
	Version    int            `json:"version"`
	Target     int            `json:"target"`
	Message    string         `json:"message,omitempty"`
	Migrations []apply.Result `json:"migrations"`

	creates    bool // the counter
	refusal    error
	errs       []error // one for each of Migrations
	unrecorded bool
}

func (s *session) newReport() *Report {
	version := s.counter.version
	return &Report{DryRun: s.DryRun, From: version, Version: version, Target: s.target, Migrations: []apply.Result{}}
}

// HasWork tells whether a dry run has found anything to do.
func (r *Report) HasWork() bool {
	return r.creates || r.Version != r.From || slices.ContainsFunc(r.Migrations, HasWork)
}

// HasWork tells whether the dry run of one job has found anything to do.
func HasWork(result apply.Result) bool {
	return result.Outcome == apply.Planned || result.Counts.Planned > 0 || outstanding(result.Pending())
}

func (r *Report) index(id history.ID) int {
	return slices.IndexFunc(r.Migrations, func(m apply.Result) bool { return m.From == id.From && m.Name == id.Name })
}

func (r *Report) has(id history.ID) bool { return r.index(id) >= 0 }

// addRecovery leaves out the pending work that says nothing of what is down: the migration's own run reports that.
func (r *Report) addRecovery(done performed) {
	done.Changes = slices.DeleteFunc(done.Changes, func(item apply.Item) bool {
		return item.Outcome == apply.Pending && !item.Urgent
	})
	recount(&done.Result)
	r.add(done)
}

// add appends a result. If the migration was recovered earlier in the run, the two become one.
func (r *Report) add(done performed) {
	if i := r.index(history.ID{From: done.From, Name: done.Name}); i >= 0 {
		done.Changes = slices.Concat(stillTrue(r.Migrations[i], done.Result), done.Changes)
		recount(&done.Result)
		r.Migrations, r.errs = slices.Delete(r.Migrations, i, i+1), slices.Delete(r.errs, i, i+1)
	}
	r.Migrations, r.errs = append(r.Migrations, done.Result), append(r.errs, done.err)
	r.unrecorded = r.unrecorded || done.unrecorded
}

// stillTrue returns the items of a recovery that the migration's later run neither repeats nor outdates.
func stillTrue(recovery, later apply.Result) []apply.Item {
	examined, pending, repeated := wasExamined(later), subjects(later.Pending()), map[string]bool{}
	for _, item := range later.Changes {
		repeated[item.ID] = item.Outcome == apply.Planned
	}
	return slices.DeleteFunc(recovery.Changes, func(item apply.Item) bool {
		if item.Outcome == apply.Pending {
			return examined(item.Subject) || pending[item.Subject]
		}
		return item.Outcome == apply.Skipped || repeated[item.ID]
	})
}

func recount(result *apply.Result) {
	fresh := apply.NewResult(runner.Migration{}, result.Changes)
	result.Changes, result.Counts = fresh.Changes, fresh.Counts
	if result.Failure == nil && (fresh.Outcome != apply.Skipped || !result.Opaque) {
		result.Outcome = fresh.Outcome
	}
}

// failure is the first thing that went wrong, if anything did.
func (r *Report) failure(stopped error) error {
	for _, err := range slices.Concat([]error{r.refusal}, r.errs, []error{stopped}) {
		if err != nil {
			return err
		}
	}
	return nil
}
