package engine

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/cozystack/cozymigrate/runner"
)

const (
	ledgerFormat = 1
	ledgerKey    = "history.json"
	ledgerLimit  = 900 << 10 // a ConfigMap holds 1 MiB
	maxRuns      = 100
	maxListed    = 1000 // pending items of one migration
)

// ledger is what the runner remembers between runs. Its JSON is a stored format: see docs/formats.md.
type ledger struct {
	Format int `json:"format"`
	// InstalledAt is the version of a fresh install; earlier migrations were never needed.
	InstalledAt int `json:"installedAt,omitempty"`
	// Pin is the true version while a script, which may stamp the counter itself, is not accounted for.
	Pin        *int      `json:"pin,omitempty"`
	Migrations []*Record `json:"migrations"`
	Runs       []Run     `json:"runs"`
}

// Record is the lasting state of one migration. Its lists may be cut to fit; its counts never are.
type Record struct {
	From  int     `json:"from"`
	Name  string  `json:"name"`
	State Outcome `json:"state"`
	// Failure is why the latest run failed or stopped.
	Failure          *Item          `json:"failure,omitempty"`
	PendingCount     int            `json:"pendingCount"`
	PendingByCluster map[string]int `json:"pendingByCluster,omitempty"`
	Pending          []Item         `json:"pending,omitempty"`
	// Notes are the Recorded changes, stored before they were applied.
	Notes        []Item `json:"notes,omitempty"`
	NotesDropped int    `json:"notesDropped,omitempty"`
}

// Run is one line of the history.
type Run struct {
	Started  time.Time `json:"started"`
	Finished time.Time `json:"finished,omitzero"`
	Command  string    `json:"command"`
	From     int       `json:"from"`
	Name     string    `json:"name"`
	Outcome  Outcome   `json:"outcome"`
	Counts   Counts    `json:"counts"`
	Message  string    `json:"message,omitempty"`
	// Attempts is above one when identical runs in a row share the line.
	Attempts int    `json:"attempts"`
	Build    string `json:"build"`
	Holder   string `json:"holder"`
}

func decodeLedger(data string) (*ledger, error) {
	var header struct{ Format int }
	if err := json.Unmarshal([]byte(data), &header); err == nil && header.Format > ledgerFormat {
		return nil, fmt.Errorf("it has format %d and this build reads up to %d; use a newer build", header.Format, ledgerFormat)
	}
	l := &ledger{}
	if err := json.Unmarshal([]byte(data), l); err != nil || l.Format != ledgerFormat || slices.Contains(l.Migrations, nil) {
		return nil, fmt.Errorf("key %s is damaged; restore it, or delete the ConfigMap and use `run N` for each migration that had pending work", ledgerKey)
	}
	return l, nil
}

// lookup finds a migration by number and name: a number may have meant another migration in another build.
func (l *ledger) lookup(from int, name string) *Record {
	for _, r := range l.Migrations {
		if r.From == from && r.Name == name {
			return r
		}
	}
	return nil
}

func (l *ledger) record(step Step) *Record {
	r := l.lookup(step.From, step.Name)
	if r == nil {
		r = &Record{From: step.From, Name: step.Name}
		l.Migrations = append(l.Migrations, r)
	}
	return r
}

// unfinished tells whether a migration has more to do.
func (r *Record) unfinished() bool {
	return r != nil && (r.PendingCount > 0 || r.State == Running || r.broken())
}

func (r *Record) broken() bool { return r.State == Failed || r.State == Interrupted }

// markInterrupted settles what a killed runner left as running.
func (l *ledger) markInterrupted() {
	const reason = "the runner died before it could record an outcome"
	for _, r := range l.Migrations {
		if r.State == Running {
			r.State, r.Failure = Interrupted, new(Item{Outcome: Failed}.because(reason, retryLater))
		}
	}
	for i := range l.Runs {
		if run := &l.Runs[i]; run.Outcome == Running {
			run.Outcome, run.Message = Interrupted, reason
		}
	}
}

// finish completes the latest run, which is the one that result came from.
func (l *ledger) finish(step Step, result Result) {
	record := l.record(step)
	record.State, record.Failure = result.Outcome, result.Failure
	// A run that broke off has not seen everything, so it cannot clear older pending work.
	if result.Failure == nil && (!result.unplanned || record.PendingCount == 0) {
		record.setPending(result.Pending())
	}
	run := &l.Runs[len(l.Runs)-1]
	run.Finished, run.Outcome, run.Counts = now(), result.Outcome, result.Counts
	if result.Failure != nil {
		run.Message = result.Failure.Problem()
	}
	l.foldRepeat()
}

// foldRepeat merges the latest run into the migration's previous one if it changed nothing and ended the same,
// so that endless retries do not push real history out.
func (l *ledger) foldRepeat() {
	latest := &l.Runs[len(l.Runs)-1]
	for i, run := range slices.Backward(l.Runs[:len(l.Runs)-1]) {
		if run.From != latest.From || run.Name != latest.Name {
			continue
		}
		if latest.Counts.Done == 0 && run.Counts == latest.Counts && run.Outcome == latest.Outcome &&
			run.Message == latest.Message && run.Command == latest.Command && run.Build == latest.Build {
			latest.Attempts += run.Attempts
			l.Runs = slices.Delete(l.Runs, i, i+1)
		}
		return
	}
}

// setPending lists items from each cluster in turn, so that a cut list still covers as many as it can.
func (r *Record) setPending(items []Item) {
	r.PendingCount, r.PendingByCluster, r.Pending = len(items), map[string]int{}, nil
	var turns [][]Item
	for _, item := range items {
		turn := r.PendingByCluster[item.Cluster]
		r.PendingByCluster[item.Cluster]++
		if turn == len(turns) {
			turns = append(turns, nil)
		}
		turns[turn] = append(turns[turn], item)
	}
	listed := slices.Concat(turns...)
	r.Pending = slices.Clone(listed[:min(len(listed), maxListed)])
}

func (r *Record) addNotes(notes []Item) {
	known := map[key]bool{}
	for _, note := range r.Notes {
		known[key{note.Subject, note.Action}] = true
	}
	for _, note := range notes {
		if !known[key{note.Subject, note.Action}] {
			r.Notes = append(r.Notes, note)
		}
	}
}

// encode cuts the ledger until it fits in a ConfigMap.
func (l *ledger) encode() (string, error) {
	l.Runs = l.Runs[max(0, len(l.Runs)-maxRuns):]
	for {
		data, err := json.Marshal(l)
		if err != nil || len(data) <= ledgerLimit {
			return string(data), err
		}
		if !l.shrink() {
			return "", fmt.Errorf("%d bytes do not fit in a ConfigMap", len(data))
		}
	}
}

// shrink gives up first what `plan` can show again, and last the notes, which exist nowhere else.
func (l *ledger) shrink() bool {
	const floor = 10
	longest := func(length func(*Record) int) *Record {
		r := slices.MaxFunc(append([]*Record{{}}, l.Migrations...), func(a, b *Record) int { return cmp.Compare(length(a), length(b)) })
		if length(r) <= floor {
			return nil
		}
		return r
	}
	if r := longest(func(r *Record) int { return len(r.Pending) }); r != nil {
		r.Pending = r.Pending[:len(r.Pending)*3/4]
	} else if r := longest(func(r *Record) int { return len(r.PendingByCluster) / 200 }); r != nil {
		for _, cluster := range slices.Sorted(maps.Keys(r.PendingByCluster))[len(r.PendingByCluster)*3/4:] {
			delete(r.PendingByCluster, cluster)
		}
	} else if r := longest(func(r *Record) int { return len(r.Notes) }); r != nil {
		drop := len(r.Notes) / 10
		r.Notes, r.NotesDropped = r.Notes[drop:], r.NotesDropped+drop
	} else {
		return false
	}
	return true
}

// attention lists the objects that an operator should look at.
func (r *Record) attention() []Item {
	if r.Failure == nil || r.Failure.Subject == (runner.Subject{}) {
		return r.Pending
	}
	return append([]Item{*r.Failure}, r.Pending...)
}

func now() time.Time { return time.Now().UTC().Truncate(time.Second) }
