// Package simulation_test moves claims while Flux, operators, webhooks and a user act on them, and runs are killed
// or cut off. A seed decides each scenario. Whatever happens, two things must hold: every claim that its owner did not
// delete ends on its own bytes, and nothing stays down unless it is reported as urgent.
package simulation_test

import (
	"flag"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/cozystack/cozymigrate/e2e/internal/binary"
	"github.com/cozystack/cozymigrate/e2e/internal/lived"
	"github.com/cozystack/cozymigrate/e2e/internal/mutant"
	"github.com/cozystack/cozymigrate/internal/testbed"
)

var (
	scenarios = flag.Uint64("scenarios", 6, "how many seeds to play, beside those that have ever failed")
	firstSeed = flag.Uint64("seed", 1, "the first of those seeds")
	lanes     = flag.Int("lanes", 10, "how many scenarios to play at once; each is mostly waiting")
)

// failedOnce are the seeds that have ever failed. A change to newScenario gives them other meanings, so add new
// choices only after the existing ones.
var failedOnce = []uint64{
	23, // The pod of an uninstalled StatefulSet ran on, with no controller.
	56, // A signal during recovery left a workload down, and not urgent.
}

var shared = testbed.Shared[*lived.Cluster]{Start: func(t testbed.T) *lived.Cluster {
	return lived.Start(t, testbed.Options{Controllers: true})
}}

func TestSimulation(t *testing.T) {
	cluster := shared.Get(t)
	t.Parallel()
	path, err := binary.Path()
	require.NoError(t, err)
	seeds := slices.Clone(failedOnce)
	for i := range *scenarios {
		seeds = append(seeds, *firstSeed+i)
	}
	slices.Sort(seeds)
	seeds = slices.Compact(seeds)

	var played, struck, leftDown atomic.Int64
	var group errgroup.Group
	group.SetLimit(*lanes)
	for _, seed := range seeds {
		group.Go(func() error {
			t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
				p := play(t, cluster, newScenario(seed), program{path: path})
				assert.Empty(t, p.violations, "%s\n%s", p.scenario, &p.transcript)
				played.Add(1)
				struck.Add(p.struck)
				leftDown.Add(p.leftDown)
			})
			return nil
		})
	}
	_ = group.Wait() // Each scenario reports to its own test.
	t.Logf("%d scenarios, in which %d faults struck and %d runs ended with something down",
		len(seeds), struck.Load(), leftDown.Load())
	if played.Load() == int64(len(seeds)) { // -run can choose a seed that has no fault.
		assert.NotZero(t, struck.Load(), "faults that struck")
	}
}

// TestTheSimulationCanFail switches off one rule at a time, and plays the scenarios that have the actor which the rule
// is for, until one of them shows the harm.
func TestTheSimulationCanFail(t *testing.T) {
	cluster := shared.Get(t)
	t.Parallel()
	cases := []struct {
		mutant.Mutation
		concerns func(scenario) bool
		harm     string
	}{
		{
			mutant.Mutation{Name: "declared claims move", File: "declared.go", Function: "func provenanceOf",
				Instead: "return provenance{}"},
			func(s scenario) bool { return s.has(fluxDeclared) && !s.moveDeclared }, "was destroyed",
		},
		{
			mutant.Mutation{Name: "replies are believed", File: "volume.go", Function: "func checkRetained",
				Instead: "return nil"},
			func(s scenario) bool { return s.rounds[0].weather == forceDelete }, "was destroyed",
		},
		{
			mutant.Mutation{Name: "names are unguarded", File: "protect.go", Function: "func (c *cluster) protect",
				Instead: "return nil"},
			func(s scenario) bool { return s.has(unmarkedOperator) }, "got an empty volume",
		},
	}
	var mutations []mutant.Mutation
	for _, c := range cases {
		mutations = append(mutations, c.Mutation)
	}
	path := mutant.Build(t, mutations...)

	for _, c := range cases {
		t.Run(c.Name, func(t *testing.T) {
			t.Parallel()
			var seen []string
			for seed := uint64(1); seed <= 200 && !containsText(seen, c.harm); seed++ {
				if s := newScenario(seed); c.concerns(s) {
					seen = play(t, cluster, s, program{path, c.Env()}).violations
					t.Logf("%s: %d violations", s, len(seen))
				}
			}
			assert.True(t, containsText(seen, c.harm), "no scenario noticed")
		})
	}
}
