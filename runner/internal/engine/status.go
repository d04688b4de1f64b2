package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/cozystack/cozymigrate/runner/internal/apply"
	"github.com/cozystack/cozymigrate/runner/internal/history"
	"github.com/cozystack/cozymigrate/runner/internal/status"
)

// maxListed bounds one migration's pending list in a status, besides its urgent items.
const maxListed = 1000

// History is the past runs, oldest first, and the changes noted before they were applied.
type History struct {
	Runs         []history.Run  `json:"runs"`
	Notes        []history.Note `json:"notes"`
	NotesDropped int            `json:"notesDropped,omitempty"`
}

// History never waits for the lock.
func (e *Engine) History(ctx context.Context) (*History, error) {
	s, _, err := e.observe(ctx)
	if err != nil {
		return nil, err
	}
	h := &History{Runs: append([]history.Run{}, s.history.Runs...)}
	h.Notes, h.NotesDropped, err = s.history.Notes()
	return h, err
}

// Status never waits for the lock.
func (e *Engine) Status(ctx context.Context) (*status.Status, error) {
	s, holder, err := e.observe(ctx)
	if err != nil {
		return nil, err
	}
	if s.counter.invalid != nil {
		return nil, s.counter.invalid
	}
	_, s.refusal = s.agenda(ctx)
	if _, isUsage := errors.AsType[UsageError](s.refusal); isUsage {
		return nil, s.refusal
	}
	if holder == "" {
		var expired bool
		if holder, expired, err = e.lock.Holder(ctx); err != nil {
			return nil, err
		} else if expired {
			holder = ""
		}
	}
	current := s.status()
	current.LockHolder = holder
	return current, nil
}

func (s *session) status() *status.Status {
	current := &status.Status{
		Installed: !s.counter.missing(), Unreadable: s.counter.invalid != nil, Version: s.counter.version,
		Target: s.target, Builtin: s.set.Name, Migrations: []status.Migration{},
	}
	if s.refusal != nil {
		current.Obstacle = s.refusal.Error()
	}
	for _, step := range s.steps {
		current.Migrations = append(current.Migrations, s.stepStatus(step))
	}
	for _, r := range s.history.Records {
		if _, inSequence := s.stepOf(r.ID); !inSequence && r.Unfinished() {
			m := status.Migration{Record: *r, Abandoned: s.abandoned(r)}
			if r.From >= 0 {
				m.Detail = "not in this build's list"
			}
			current.Migrations = append(current.Migrations, m)
		}
	}
	slices.SortStableFunc(current.Migrations, func(a, b status.Migration) int { return cmp.Compare(a.From, b.From) })
	for i := range current.Migrations {
		m := &current.Migrations[i]
		urgent := len(m.Urgent())
		m.AllPending, m.Pending = m.Pending, m.Pending[:min(len(m.Pending), urgent+maxListed)]
		if current.UrgentCount += urgent; !m.Abandoned {
			current.PendingCount += m.PendingCount
		}
	}
	return current
}

// version is the counter's, or the last that the history knows if the counter is gone.
func (s *session) version() (version int, known bool) {
	if s.counter.valid() {
		return s.counter.version, true
	}
	return s.history.LastVersion()
}

// abandoned tells that an unfinished migration no longer matters: the release was reverted to a target below it, or
// the counter has been taken past it by other means. What it left down or passed as pending always matters.
func (s *session) abandoned(r *history.Record) bool {
	version, _ := s.version()
	switch {
	case r.From < 0 || len(r.Urgent()) > 0 || r.State == history.Running:
		return false
	case r.From >= version:
		return r.From >= s.target
	case r.PendingCount > 0:
		return false
	}
	step, inSequence := s.stepOf(r.ID)
	return r.From >= s.target || !inSequence ||
		!s.retriable(step) && s.history.LastRun(r.ID).Command != history.CommandRun
}

func (s *session) stepStatus(step step) status.Migration {
	m := status.Migration{Record: history.Record{ID: step.id()}}
	record := s.recordOf(step)
	version, known := s.version()
	switch {
	case record.Unfinished():
		return s.unfinishedStatus(step, record)
	case !known && !s.MigrateIfMissing:
		m.State = status.NotNeeded
	case step.From >= version:
		m.State = status.Due
	case record == nil:
		m.State, m.Detail = s.unrecordedState(step, version)
	case record.ID != step.id():
		m.State, m.Detail = record.State, "ran as "+record.Name
	case record.Checksum != "" && step.Checksum != "" && record.Checksum != step.Checksum:
		m.State, m.Detail = status.Changed, "its file has changed since it ran"
	default:
		m.Record = *record
	}
	return m
}

func (s *session) unfinishedStatus(step step, record *history.Record) status.Migration {
	m := status.Migration{Record: *record, Abandoned: s.abandoned(record)}
	version, _ := s.version()
	switch {
	case m.Abandoned && step.From >= s.target:
		m.Detail = "beyond the target"
	case m.Abandoned:
		m.State, m.Failure = status.RanElsewhere, nil
		m.Detail = "it did not finish here, and another runner has taken the counter past it"
	case step.From < version && record.Broken() && !s.retriable(step):
		m.Detail = fmt.Sprintf("`up` does not retry it: finish it with `run %d`, or give up on it with `stamp %d`",
			step.From, version)
	case record.ID != step.id():
		m.Detail = "ran as " + record.Name
	}
	return m
}

// unrecordedState explains a migration that is below the counter and not in the history. It advises running it only
// where the history shows that it was left out: to repeat an old script can do great harm.
func (s *session) unrecordedState(step step, version int) (state apply.Outcome, detail string) {
	advice := fmt.Sprintf("if this cluster needs it, `run %d` with the same flags runs it", step.From)
	if step.From < s.history.InstalledAt {
		return status.NotNeeded, fmt.Sprintf("installed at version %d", s.history.InstalledAt)
	}
	if began := s.history.Began(version); step.From < began {
		return status.RanEarlier, fmt.Sprintf("ran before the history began at version %d", began)
	}
	for _, other := range s.history.Records {
		if other.From == step.From && !other.Broken() {
			return status.NeverRun, fmt.Sprintf("number %d ran as %s; %s", step.From, other.Name, advice)
		}
	}
	if s.history.StampedPast(step.From) {
		return status.NeverRun, "`stamp` passed it; " + advice
	}
	return status.RanElsewhere, "another runner took the counter past it"
}
