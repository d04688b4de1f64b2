package simulation_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
)

// scenario is all that a seed decides beforehand. Only the timing of the real controllers is left to chance.
type scenario struct {
	seed         uint64
	apps         []appKind
	moveDeclared bool
	// rounds are the disturbed runs. Undisturbed ones follow.
	rounds []round
}

// round is one run, and what happens around it.
type round struct {
	weather weather
	fault   fault
	// at is the write at which the fault strikes, counted from 1.
	at int
	// userActs says that afterwards each app's owner does what that kind of owner does.
	userActs bool
}

// weather is there from the start of a run to its end.
type weather string

const (
	calm        weather = "calm"
	forceDelete weather = "a webhook keeps volumes at Delete"
)

type fault string

const (
	killBefore   fault = "killed before"
	killAfter    fault = "killed after"
	hangUp       fault = "SIGHUP at"
	dropReply    fault = "the reply is lost to"
	briefOutage  fault = "the API server is briefly away after"
	refuseWrites fault = "every write is refused from"
	refuseClaims fault = "a webhook refuses claims from"
	refusePods   fault = "a webhook refuses pods from"
)

// Kills are the most frequent, since they leave the most to the next run.
var faults = []fault{
	killBefore, killBefore, killBefore, killAfter, killAfter, killAfter,
	hangUp, dropReply, briefOutage, refuseWrites, refuseClaims, refusePods,
}

// lasts tells a fault that only the run's deadline ends.
func (f fault) lasts() bool { return f == refuseWrites || f == refuseClaims || f == refusePods }

func newScenario(seed uint64) scenario {
	random := rand.New(rand.NewPCG(seed, 0))
	s := scenario{seed: seed, moveDeclared: random.IntN(4) == 0}
	writes := 3 // for the guard
	for _, i := range random.Perm(len(appKinds))[:2+random.IntN(2)] {
		s.apps = append(s.apps, appKinds[i].kind)
		writes += appKinds[i].writes
	}
	for range 1 + random.IntN(2) {
		r := round{
			weather: calm, fault: faults[random.IntN(len(faults))], at: 1 + random.IntN(writes),
			userActs: random.IntN(2) == 0,
		}
		if random.IntN(8) == 0 {
			r.weather = forceDelete
		}
		s.rounds = append(s.rounds, r)
		writes = 6 // The next run's first writes are its recovery.
	}
	return s
}

func (s scenario) has(kind appKind) bool { return slices.Contains(s.apps, kind) }

func (s scenario) String() string {
	text := fmt.Sprintf("seed %d: %q, --declared=move: %t", s.seed, s.apps, s.moveDeclared)
	for _, r := range s.rounds {
		text += fmt.Sprintf("; %s, %s write %d, then users act: %t", r.weather, r.fault, r.at, r.userActs)
	}
	return text
}
