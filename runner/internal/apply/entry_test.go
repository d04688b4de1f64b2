package apply

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/cozystack/cozymigrate/runner"
)

func TestFoldingLosesNothing(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	rarely := func() string { return fmt.Sprint(random.IntN(20) / 19) }
	var entries []*entry
	var want []Item
	for i := range 2000 {
		item := Item{
			ID: fmt.Sprint("id", i), Verb: runner.Verb(rarely()), APIVersion: rarely(), Action: rarely(), Outcome: Done,
			Subject: runner.Subject{Cluster: rarely(), Kind: rarely(), Namespace: rarely(), Name: fmt.Sprint(i)},
			Paths:   []string{rarely()}, Warnings: []string{rarely()},
		}
		if rarely() == "1" {
			item.Outcome, item.Reason = Pending, fmt.Sprint("reason", i)
		}
		entries, want = append(entries, &entry{Item: item, applied: true}), append(want, item)
	}

	folded := fold(slices.Concat(fold(entries[:700]), fold(entries[700:])))
	assert.Less(t, len(folded), len(entries)*2/3)
	assert.Equal(t, len(want), countItems(folded))
	assert.Equal(t, want, slices.Collect(unfold(folded)))
}

func TestChangesThatAlternateAreFolded(t *testing.T) {
	var entries []*entry
	for i := range 100 {
		item := Item{Subject: runner.Subject{Name: fmt.Sprint(i)}, Action: fmt.Sprint(i % 2), Outcome: Done}
		entries = append(entries, &entry{Item: item, applied: true})
	}
	assert.Len(t, fold(entries), 2)
}
