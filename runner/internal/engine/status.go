package engine

import (
	"cmp"
	"context"
	"fmt"
	"slices"
)

// Status is where a platform stands.
type Status struct {
	// Installed is false if there is no counter; Version is then zero.
	Installed    bool              `json:"installed"`
	Version      int               `json:"version"`
	Target       int               `json:"target"`
	LockHolder   string            `json:"lockHolder,omitempty"`
	PendingCount int               `json:"pendingCount"`
	Migrations   []MigrationStatus `json:"migrations"`
	// Obstacle is why `up` would refuse to start.
	Obstacle string `json:"obstacle,omitempty"`
}

// MigrationStatus is the state of a migration that this build has, or of one that another build left unfinished.
type MigrationStatus struct {
	Record
	Detail string `json:"detail,omitempty"`
}

// History is the past runs, oldest first, and the changes noted before they were applied.
type History struct {
	Runs         []Run  `json:"runs"`
	Notes        []Note `json:"notes"`
	NotesDropped int    `json:"notesDropped,omitempty"`
}

// Note is a Recorded change of one migration.
type Note struct {
	From int `json:"from"`
	Item
}

// observe reads without the lock. What the ledger calls running counts only while its runner holds the lock.
func (e *Engine) observe(ctx context.Context) (s *session, holder string, err error) {
	// The lock is read on both sides of the ledger, or a run that starts or ends just then would look killed.
	before, _, err := e.lock.Holder(ctx)
	if err != nil {
		return nil, "", err
	}
	if s, err = e.open(ctx); err != nil {
		return nil, "", err
	}
	holder, expired, err := e.lock.Holder(ctx)
	if expired {
		before, holder = "", ""
	}
	if !slices.ContainsFunc(s.ledger.Runs, func(r Run) bool { return r.Outcome == Running && (r.Holder == holder || r.Holder == before) }) {
		s.ledger.markInterrupted()
	}
	return s, holder, err
}

// Status never waits for the lock.
func (e *Engine) Status(ctx context.Context) (*Status, error) {
	s, holder, err := e.observe(ctx)
	if err != nil {
		return nil, err
	}
	if s.counter.invalid != nil {
		return nil, s.counter.invalid
	}
	status := s.status()
	status.LockHolder = holder
	if _, err := s.agenda(nil); err != nil {
		status.Obstacle = err.Error()
	}
	return status, nil
}

// History never waits for the lock.
func (e *Engine) History(ctx context.Context) (*History, error) {
	s, _, err := e.observe(ctx)
	if err != nil {
		return nil, err
	}
	history := &History{Runs: append([]Run{}, s.ledger.Runs...), Notes: []Note{}}
	for _, r := range s.ledger.Migrations {
		history.NotesDropped += r.NotesDropped
		for _, item := range r.Notes {
			history.Notes = append(history.Notes, Note{r.From, item})
		}
	}
	return history, nil
}

func (s *session) status() *Status {
	status := &Status{Installed: s.counter.object != nil, Version: s.counter.version, Target: s.Target, Migrations: []MigrationStatus{}}
	for _, step := range s.Steps {
		status.Migrations = append(status.Migrations, s.stepStatus(step))
	}
	for _, r := range s.ledger.Migrations {
		if step, _ := find(s.Steps, r.From); step.Name != r.Name && r.unfinished() {
			status.Migrations = append(status.Migrations, MigrationStatus{*r, "not in this build's list"})
		}
	}
	slices.SortStableFunc(status.Migrations, func(a, b MigrationStatus) int { return cmp.Compare(a.From, b.From) })
	for i := range status.Migrations {
		m := &status.Migrations[i]
		m.Notes, m.NotesDropped = nil, 0 // they belong to the history
		status.PendingCount += m.PendingCount
	}
	return status
}

func (s *session) stepStatus(step Step) MigrationStatus {
	m := MigrationStatus{Record: Record{From: step.From, Name: step.Name, State: NeverRun}}
	record := s.ledger.lookup(step.From, step.Name)
	switch {
	case record.unfinished():
		m.Record = *record
	case s.counter.object == nil:
		m.State = NotNeeded
	case step.From >= s.counter.version:
		m.State = Due
	case record != nil:
		m.Record = *record
	case step.From < s.ledger.InstalledAt:
		m.State, m.Detail = NotNeeded, fmt.Sprintf("installed at version %d", s.ledger.InstalledAt)
	default:
		m.Detail = "the counter passed it without a record"
		for _, other := range s.ledger.Migrations {
			if other.From == step.From {
				m.Detail = fmt.Sprintf("number %d ran as %s", step.From, other.Name)
			}
		}
		m.Detail += fmt.Sprintf("; `run %d` runs it", step.From)
	}
	return m
}
