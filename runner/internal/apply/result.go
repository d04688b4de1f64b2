package apply

import (
	"cmp"
	"slices"

	"github.com/cozystack/cozymigrate/runner"
)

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
	From        int     `json:"from"`
	Name        string  `json:"name"`
	Description string  `json:"description,omitempty"`
	Outcome     Outcome `json:"outcome"`
	Counts      Counts  `json:"counts"`
	// DependsOn lists, in a plan, the earlier migrations whose changes this one could not see yet.
	DependsOn []int `json:"dependsOn,omitempty"`
	// Unknown says, in a plan, what the plan could not find out.
	Unknown []string `json:"unknown,omitempty"`
	Changes []Item   `json:"changes"`
	Failure *Item    `json:"failure,omitempty"`

	// Unplanned says that the deadline came before the work was known, so older pending work still stands.
	Unplanned bool `json:"-"`
	// Opaque says, in a plan, that later migrations cannot see the effect of some of these changes.
	Opaque bool `json:"-"`
}

// NewResult sorts items by cluster, and counts them.
func NewResult(m runner.Migration, items []Item) Result {
	slices.SortStableFunc(items, func(a, b Item) int { return cmp.Compare(a.Cluster, b.Cluster) })
	if items == nil {
		items = []Item{}
	}
	r := Result{From: m.From, Name: m.Name, Description: m.Description, Outcome: Skipped, Changes: items}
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

// Pending returns the changes that are left for later, the urgent ones first.
func (r Result) Pending() []Item {
	var urgent, rest []Item
	for _, item := range withOutcome(r.Changes, Pending) {
		if item.Urgent {
			urgent = append(urgent, item)
		} else {
			rest = append(rest, item)
		}
	}
	return append(urgent, rest...)
}

// Has tells whether any change is pending with the given code.
func (r Result) Has(code runner.Code) bool {
	return slices.ContainsFunc(r.Changes, func(item Item) bool { return item.Code == code })
}

func withOutcome(items []Item, outcome Outcome) (found []Item) {
	for _, item := range items {
		if item.Outcome == outcome {
			found = append(found, item)
		}
	}
	return found
}
