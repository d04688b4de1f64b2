package apply

import (
	"github.com/cozystack/cozymigrate/runner"
)

// blockers are the places where a migration that this one comes after is pending.
type blockers struct {
	// everything is set if the earlier migration is pending in the job's cluster as a whole.
	everything *Item
	bySubject  map[runner.Subject]Item
	inOrder    []Item
}

func newBlockers(job Job) blockers {
	b := blockers{bySubject: map[runner.Subject]Item{}}
	for _, earlier := range job.Blockers {
		if earlier.Code == runner.CodeLater {
			continue
		}
		item := Item{APIVersion: earlier.APIVersion, Subject: earlier.Subject, Outcome: Pending}
		item = item.Because(runner.Pending{
			Reason: "it comes after a migration that is pending here: " + earlier.Reason,
			Remedy: earlier.Remedy,
			Code:   heldBackBy(earlier),
		})
		if earlier.Name == "" && (earlier.Cluster == "" || earlier.Cluster == job.Cluster) {
			item.Subject = runner.Subject{Cluster: job.Cluster}
			b.everything = &item
			continue
		}
		if _, known := b.bySubject[placeOf(item.Subject)]; !known {
			b.bySubject[placeOf(item.Subject)] = item
			b.inOrder = append(b.inOrder, item)
		}
	}
	return b
}

// heldBackBy keeps the promise that an undone edit fails no run, also for the work that waits for it.
func heldBackBy(blocker Item) runner.Code {
	if blocker.Code == runner.CodeUndone {
		return runner.CodeUndone
	}
	return runner.CodeHeldBack
}

// placeOf widens a subject that names no object to its whole cluster.
func placeOf(subject runner.Subject) runner.Subject {
	if subject.Name == "" {
		return runner.Subject{Cluster: subject.Cluster}
	}
	return subject
}

// find returns what blocks a change: pending work on its subject, on the original of a copy, or in its whole cluster.
func (b blockers) find(c runner.Change) (Item, bool) {
	places := []runner.Subject{c.Subject, {Cluster: c.Subject.Cluster}}
	if c.Original != nil {
		original := *c.Original
		original.Cluster = c.Subject.Cluster
		places = append(places, original)
	}
	for _, place := range places {
		if item, found := b.bySubject[place]; found {
			return item, true
		}
	}
	return Item{}, false
}

// addTo makes the migration pending in every blocked place, even where its plan found nothing to do: there may be
// something once the earlier migration is done.
func (b blockers) addTo(items []Item) []Item {
	if len(b.inOrder) == 0 {
		return items
	}
	listed := map[runner.Subject]bool{}
	for _, item := range withOutcome(items, Pending) {
		listed[item.Subject] = true
	}
	for _, item := range b.inOrder {
		if !listed[item.Subject] {
			items = append(items, item)
		}
	}
	return items
}
