package cozystack_test

import (
	"flag"
	"fmt"
	"slices"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cozystack/cozymigrate/migrations/cozystack"
	"github.com/cozystack/cozymigrate/runner"
	"github.com/cozystack/cozymigrate/runner/runnertest"
)

var sweepAll = flag.Bool("sweep-all", false, "sweep every object of each scenario, and not only the typical ones")

var shared = runnertest.Shared{
	Options: runnertest.Options{Flux: true},
	Setup:   func(c *runnertest.Cluster) { c.ApplyFiles("testdata/crds.yaml") },
}

// A scenario is the objects that one migration is tested on.
type scenario struct {
	// typical are the fewest that make the migration take each of its steps.
	typical []fixture
	// others are the edge cases and the near misses.
	others []fixture
}

func (s scenario) all() []fixture { return slices.Concat(s.typical, s.others) }

// 42 and 50 have tests of their own. One writes only to the counter, and the other never writes.
var scenarios = map[int]scenario{
	34: rabbitMQVersions, 35: vlogs, 36: vmSubnets, 37: systemPostgres, 38: vmImages, 39: resourcePresets,
	40: dashboardCRDs, 41: nodeDiskSizes, 43: seaweedFSDatabases, 44: tenantsShard, 45: kubeadmConfigs,
	46: kubernetesVersions, 47: defaultNodeGroups, 48: keeperClaims, 49: tenantNamespaces, 51: monitoringClaims,
	52: linstorAdmission, 53: seaweedFSDatabases, 54: redisFailovers, 55: tenantFlux,
}

func migration(from int) runner.Migration { return cozystack.All()[from-34] }

func TestTheSetIsComplete(t *testing.T) {
	all := cozystack.All()
	require.Len(t, all, 22)
	for i, m := range all {
		assert.Equal(t, 34+i, m.From)
		assert.Equal(t, strconv.Itoa(m.From), m.Replaces)
		assert.NotEmpty(t, m.Description, m.Name)
		assert.Equal(t, slices.Contains([]int{39, 41, 46}, m.From), m.Deferrable, m.Name)
		assert.Equal(t, m.From == 50, m.NeedsScript != nil, m.Name)
		assert.Equal(t, m.From == 42 || m.From == 50, len(scenarios[m.From].others) == 0, "%s has near misses", m.Name)
	}
}

func eachScenario(t *testing.T, test func(*testing.T, *runnertest.Cluster, runner.Migration, scenario)) {
	t.Parallel()
	for _, m := range cozystack.All() {
		if s, found := scenarios[m.From]; found {
			t.Run(fmt.Sprint(m.From, "-", m.Name), func(t *testing.T) { test(t, shared.Turn(t), m, s) })
		}
	}
}

func TestEachChangesWhatItShouldAndNothingElse(t *testing.T) {
	eachScenario(t, func(t *testing.T, c *runnertest.Cluster, m runner.Migration, s scenario) {
		check := given(t, c, s.all()...)
		plan, run := c.Plan(m), c.Run(m)
		require.NoError(t, run.Err)
		assert.Empty(t, run.Pending)
		check()
		assert.Equal(t, run, plan, "the plan says what the run does")
		assert.Equal(t, runnertest.Result{}, c.Run(m), "a second run has nothing to do")
	})
}

func TestEachSurvivesAFaultAtEveryWrite(t *testing.T) {
	eachScenario(t, func(t *testing.T, c *runnertest.Cluster, m runner.Migration, s scenario) {
		if !*sweepAll {
			s.others = nil
		}
		check := given(t, c, s.all()...)
		// The API server takes a CRD down in its own time.
		c.Ignore("CustomResourceDefinition", ".status", ".metadata.finalizers", ".metadata.deletionGracePeriodSeconds")
		c.Sweep(m)
		check()
	})
}

// The scenarios overlap here: for example, 39 walks every release, and 37 and 43 edit the same databases.
func TestAPlanOfTheWholeSetIsExact(t *testing.T) {
	c := shared.Turn(t)
	for _, s := range scenarios {
		given(t, c, s.all()...)
	}
	plan, run := c.PlanAll(cozystack.All()), c.RunAll(cozystack.All())
	require.NoError(t, run.Err)
	assert.Greater(t, len(run.Changes), 2*len(scenarios))
	assert.Equal(t, run, plan)
}
