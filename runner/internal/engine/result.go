package engine

import (
	"cmp"
	"slices"

	"github.com/cozystack/cozymigrate/internal/text"
	"github.com/cozystack/cozymigrate/runner"
)

// Outcome is what became of a change or a migration.
type Outcome string

// The outcomes of a change, which migrations share.
const (
	Planned Outcome = "planned"
	Done    Outcome = "done"
	Skipped Outcome = "skipped"
	Pending Outcome = "pending"
	Failed  Outcome = "failed"
)

// The further states of a migration.
const (
	Running     Outcome = "running"
	Interrupted Outcome = "interrupted"
	Due         Outcome = "due"
	NotNeeded   Outcome = "not-needed"
	NeverRun    Outcome = "never-run"
)

// Item is a change and its outcome, in words that are safe to print and store.
type Item struct {
	runner.Subject
	Outcome  Outcome  `json:"outcome,omitempty"`
	Action   string   `json:"action,omitempty"`
	Warnings []string `json:"warnings,omitempty"`
	Reason   string   `json:"reason,omitempty"`
	Remedy   string   `json:"remedy,omitempty"`
}

const (
	nameLimit = 320
	lineLimit = 800
)

func newItem(c runner.Change, outcome Outcome) Item {
	item := Item{Outcome: outcome, Action: text.Clean(c.Action, lineLimit), Subject: runner.Subject{
		Cluster: text.Clean(c.Subject.Cluster, nameLimit), Kind: text.Clean(c.Subject.Kind, nameLimit),
		Namespace: text.Clean(c.Subject.Namespace, nameLimit), Name: text.Clean(c.Subject.Name, nameLimit),
	}}
	for _, warning := range c.Warnings {
		item.Warnings = append(item.Warnings, text.Clean(warning, lineLimit))
	}
	return item
}

func (i Item) because(reason, remedy string) Item {
	i.Reason, i.Remedy = text.Clean(reason, lineLimit), text.Clean(remedy, lineLimit)
	return i
}

// Where names the item's object, with its cluster.
func (i Item) Where() string {
	if i.Cluster == "" {
		return i.String()
	}
	return i.String() + " in cluster " + i.Cluster
}

// Problem says in a line what is wrong and what to do.
func (i Item) Problem() string {
	if i.Subject == (runner.Subject{}) {
		return i.Reason + "; " + i.Remedy
	}
	return i.Where() + ": " + i.Reason + "; " + i.Remedy
}

// failure is the error of a change that fails the run.
type failure struct{ Item }

func (f failure) Error() string { return f.Problem() }

// Counts are numbers of changes by outcome.
type Counts struct {
	Planned int `json:"planned,omitempty"`
	Done    int `json:"done"`
	Skipped int `json:"skipped"`
	Pending int `json:"pending"`
}

// Add counts items.
func (c *Counts) Add(items []Item) {
	for _, item := range items {
		switch item.Outcome {
		case Planned:
			c.Planned++
		case Done:
			c.Done++
		case Skipped:
			c.Skipped++
		case Pending:
			c.Pending++
		}
	}
}

// Result is what one migration did, or would do.
type Result struct {
	From    int     `json:"from"`
	Name    string  `json:"name"`
	Outcome Outcome `json:"outcome"`
	Counts  Counts  `json:"counts"`
	// DependsOn lists, in a plan, the earlier migrations whose changes this one could not see yet.
	DependsOn []int  `json:"dependsOn,omitempty"`
	Changes   []Item `json:"changes"`
	Failure   *Item  `json:"failure,omitempty"`

	unplanned bool // the deadline came before the work was known
}

func newResult(step Step, items []Item) Result {
	slices.SortStableFunc(items, func(a, b Item) int { return cmp.Compare(a.Cluster, b.Cluster) })
	r := Result{From: step.From, Name: step.Name, Outcome: Skipped, Changes: append([]Item{}, items...)}
	switch r.Counts.Add(items); {
	case r.Counts.Pending > 0:
		r.Outcome = Pending
	case r.Counts.Planned > 0:
		r.Outcome = Planned
	case r.Counts.Done > 0:
		r.Outcome = Done
	}
	return r
}

// Pending returns the changes that are left for later.
func (r Result) Pending() []Item { return withOutcome(r.Changes, Pending) }

func withOutcome(items []Item, outcome Outcome) (found []Item) {
	for _, item := range items {
		if item.Outcome == outcome {
			found = append(found, item)
		}
	}
	return found
}

// Report is what a command did, or would do, to the counter.
type Report struct {
	DryRun bool `json:"dryRun"`
	// From is the counter at the start, and Version at the end.
	From       int      `json:"from"`
	Version    int      `json:"version"`
	Target     int      `json:"target"`
	Message    string   `json:"message,omitempty"`
	Migrations []Result `json:"migrations"`
}
