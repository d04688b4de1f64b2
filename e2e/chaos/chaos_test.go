package chaos_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cozystack/cozymigrate/e2e/internal/mutant"
	"github.com/cozystack/cozymigrate/e2e/internal/platform"
	"github.com/cozystack/cozymigrate/internal/testbed"
)

var (
	sample = flag.Int("faults", 6, "how many faults to try; 0 is all")
	seed   = flag.Uint64("seed", 1, "seed of the sample")
)

// undisturbed runs the upgrade once, checks its end by hand, and returns that with the faults that it is open to.
func (w *world) undisturbed(t *testing.T) (state map[string]string, faults []testbed.Fault) {
	require.True(t, t.Run("undisturbed", func(t *testing.T) {
		tr, in := w.newTrial(t), &testbed.Injector{}
		tr.suffer(in)
		state, faults = tr.state(), in.Faults()
		assert.Subset(t, state, map[string]string{
			"breaches": "", "status": "version " + platform.Target + ", 1 pending", "stored": "map[v1:2] [v1] map[]",
			"journals": "0", "guards": "0", "Progressing": "False", "Degraded": "False",
			"idle": "<nil>", "files": "<nil>", "data-db-0": "<nil>", "data-db-1": "<nil>",
		})
		assert.NotContains(t, state["values"], "storageClass")
		assert.Regexp(t, `"replicated".*"fast"`, state["notes"])
		assert.Contains(t, state["db"], "storageClassName:local")
		assert.Contains(t, state["web"], "replicas:2")
	}))
	return state, faults
}

func (tr *trial) expect(want map[string]string) {
	require.Equal(tr.t, want, tr.state())
	platform.AwaitReady(tr.t, tr.tenant, tr.ns, "web", 2)
	platform.AwaitReady(tr.t, tr.tenant, tr.ns, "db", 2)
}

func TestEveryWriteIsACrashPoint(t *testing.T) {
	t.Parallel()
	worlds := []*world{newWorld(t)}
	want, faults := worlds[0].undisturbed(t)
	total := len(faults)
	if *sample > 0 {
		slices.SortFunc(faults, func(a, b testbed.Fault) int { return strings.Compare(a.String(), b.String()) })
		rand.New(rand.NewPCG(*seed, 0)).Shuffle(len(faults), func(i, j int) {
			faults[i], faults[j] = faults[j], faults[i]
		})
		faults = faults[:min(*sample, total)]
	} else {
		worlds = append(worlds, newWorld(t), newWorld(t)) // a trial is mostly waiting
	}

	var survived, unreached atomic.Int64
	t.Cleanup(func() {
		t.Logf("%d faults at %d writes: %d tried, %d survived, %d at a write that did not come", total, total/4,
			len(faults), survived.Load(), unreached.Load())
		assert.NotZero(t, survived.Load())
	})
	for lane, w := range worlds {
		t.Run(fmt.Sprint("world ", lane), func(t *testing.T) {
			t.Parallel()
			for i := lane; i < len(faults); i += len(worlds) {
				t.Run(strings.ReplaceAll(faults[i].String(), "/", " "), func(t *testing.T) {
					tr, in := w.newTrial(t), &testbed.Injector{Fault: faults[i]}
					tr.suffer(in)
					if tr.expect(want); in.Struck() {
						survived.Add(1)
					} else {
						unreached.Add(1)
						t.Log("this write did not come:", faults[i].Write)
					}
				})
			}
		})
	}
}

func TestBadWeather(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	want, _ := w.undisturbed(t)

	t.Run("a storm of 429s", func(t *testing.T) {
		tr := w.newTrial(t)
		var requests atomic.Int64
		tr.disturb(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
			n := requests.Add(1)
			if n%100 == 1 {
				w.Header().Set("Retry-After", "1")
			}
			if n%2 == 1 {
				testbed.Refuse(w, http.StatusTooManyRequests, "slow down")
				return
			}
			next.ServeHTTP(w, r)
		})
		tr.start().Wait().Expect(t, 0)
		tr.disturb(nil)
		tr.start().Wait().Expect(t, 0)
		tr.expect(want)
	})

	t.Run("a tenant that accepts connections and never answers", func(t *testing.T) {
		tr := w.newTrial(t)
		w.tenantFront.Intercept(testbed.Hanging(http.MethodGet, "/", nil))
		assert.Contains(t, tr.start().Wait().Expect(t, 0).Stdout, "unreachable")
		tr.disturb(nil)
		tr.start().Wait().Expect(t, 0)
		tr.expect(want)
	})

	for name, c := range map[string]struct {
		cluster *testbed.Cluster
		method  string
		path    string
	}{
		"tenant":     {w.tenant, http.MethodPost, "/persistentvolumeclaims"},
		"management": {w.management, http.MethodPatch, "/widgets/"},
	} {
		t.Run("a restart of the "+name+" API server", func(t *testing.T) {
			tr, stopped := w.newTrial(t), make(chan struct{})
			tr.disturb(testbed.Before(c.method, c.path, func() {
				c.cluster.StopAPIServer()
				close(stopped)
			}))
			run := tr.start()
			<-stopped
			c.cluster.StartAPIServer(t)
			run.Wait() // it may have lost its lock meanwhile
			// The controllers take their own time to find the server again, and claims are pending until they do.
			testbed.Eventually(t, "a run to finish the work", func() error {
				if result := tr.start().Wait(); !strings.Contains(result.Stdout, " 1 pending.") {
					return fmt.Errorf("%s", result.Output())
				}
				return nil
			})
			tr.expect(want)
		})
	}

	t.Run("a runner paused past its lease", func(t *testing.T) {
		tr, paused, resumed := w.newTrial(t), make(chan struct{}), make(chan struct{})
		// Its delete of a claim stays on the wire until a successor has finished everything.
		tr.disturb(testbed.Before(http.MethodDelete, "/persistentvolumeclaims/", func() {
			close(paused)
			<-resumed
		}))
		first := tr.start()
		<-paused
		first.Signal(syscall.SIGSTOP)
		tr.disturb(nil)
		second := tr.start().Wait()
		close(resumed)
		first.Signal(syscall.SIGCONT)
		second.Expect(t, 0)
		assert.Contains(t, first.Wait().Expect(t, 1).Stderr, "lost the lock")
		tr.expect(want)
	})
}

func TestTheCheckerCanFail(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	// Only here is some claim certain to be away: a delete can fail its precondition.
	fault := testbed.Fault{Mishap: testbed.KillBefore,
		Write: testbed.Write{Request: "POST /api/v1/namespaces/*/persistentvolumeclaims", Nth: 1}}
	const deleting = `var patch volumePatch
		patch.Spec.Policy, patch.Metadata.Annotations = "Delete", map[string]*string{journalAnnotation: &j.text}
		return patch`
	noRetain := mutant.Mutation{Name: "no Retain", File: "volume.go", Function: "func opening", Instead: deleting}
	unchecked := mutant.Mutation{Name: noRetain.Name, File: "volume.go", Function: "func checkRetained",
		Instead: "return nil"}
	noJournal := mutant.Mutation{
		Name: "no journal", File: "recover.go", Function: "func (c *cluster) findLeftovers",
		Instead: "return left, nil",
	}
	program := mutant.Build(t, noRetain, unchecked, noJournal)
	suffer := func(t *testing.T, m mutant.Mutation) map[string]string {
		tr := w.newTrial(t)
		tr.program, tr.env = program, m.Env()
		tr.suffer(&testbed.Injector{Fault: fault})
		return tr.state()
	}
	t.Run("without the Retain step", func(t *testing.T) {
		assert.Contains(t, suffer(t, noRetain)["breaches"], "was Released with policy Delete")
	})
	t.Run("without the journal", func(t *testing.T) {
		state := suffer(t, noJournal)
		assert.Contains(t, state["idle"]+state["files"]+state["data-db-1"], "not found")
	})
}
