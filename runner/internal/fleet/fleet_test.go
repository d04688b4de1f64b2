package fleet

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cozystack/cozymigrate/internal/testbed"
	"github.com/cozystack/cozymigrate/runner"
	"github.com/cozystack/cozymigrate/runner/internal/apply"
	"github.com/cozystack/cozymigrate/runner/internal/preview"
)

var (
	errBug  = errors.New("a bug")
	errDown = &runner.Pending{Reason: "it did not come back", Remedy: "start it", Code: runner.CodeLeftDown}
	errBusy = &runner.Pending{Reason: "it is busy", Remedy: "wait"}
)

type codeMap = map[string]runner.Code

func TestTheSameObjectIsPendingOnceInEachTenant(t *testing.T) {
	s := newSite(t, 3)
	s.job.Migration.Plan = func(context.Context, *runner.Env) ([]runner.Change, error) {
		return []runner.Change{runner.Group(runner.Subject{}, func(context.Context) ([]runner.Change, error) {
			return []runner.Change{runner.Block(runner.Subject{Kind: "Pod", Name: "web"}, errBusy)}, nil
		})}, nil
	}
	var places []string
	for _, item := range s.run().Pending() {
		places = append(places, item.Where())
	}
	assert.Equal(t, []string{
		"Pod/web in cluster fleet/t00", "Pod/web in cluster fleet/t01", "Pod/web in cluster fleet/t02",
	}, places)
}

func TestATenantsErrorIsItsOwn(t *testing.T) {
	s := newSite(t, 4)
	plan := s.job.Migration.Plan
	s.job.Migration.Plan = func(ctx context.Context, env *runner.Env) ([]runner.Change, error) {
		switch env.Tenant.Name {
		case "t00":
			panic("a bug")
		case "t01": // A plan cannot write.
			return nil, env.Client.CoreV1().RESTClient().Delete().AbsPath("/api/v1/namespaces/fleet").Do(ctx).Error()
		}
		return plan(ctx, env)
	}
	s.spoil("t02", func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		testbed.Failing(http.MethodGet, "/api", http.StatusForbidden, "no such user: token-of-t02")(w, r, next)
	})
	result := s.run()
	assert.Equal(t, codeMap{"t00": codeTenantFailed, "t01": codeTenantFailed, "t02": codeTenantFailed}, codes(result))
	assert.Contains(t, result.Pending()[1].Reason, "may only read")
	assert.Contains(t, result.Pending()[2].Reason, "no such user: [token]")
	assert.Equal(t, []string{"t03"}, s.marked(), "none of them was written to, so the brake stays off")

	s.job.Migration.Deferrable = false
	_, err := s.try(t.Context(), apply.Everything)
	assert.ErrorContains(t, err, "in cluster fleet/t00: panic")
}

func TestAnErrorOfTheManagementClusterFailsTheRun(t *testing.T) {
	s := newSite(t, 2)
	s.job.Migration.Plan = func(ctx context.Context, env *runner.Env) ([]runner.Change, error) {
		_, err := env.Tenant.Management.Get(ctx, configMaps, "fleet", "settings")
		return nil, err
	}
	for _, path := range []string{"/configmaps", "/secrets", "/helmreleases"} {
		s.job.Env = newEnv(s.Proxy(t, testbed.Failing(http.MethodGet, path, http.StatusForbidden, "denied")).Config)
		_, err := s.try(t.Context(), apply.Everything)
		assert.ErrorContains(t, err, "denied", path)
	}
	s.job.Env, s.job.Migration = newEnv(s.Config), marking(nil)
	assert.Equal(t, 2, s.run().Counts.Done, "the failed runs have forgotten no tenant")
}

func TestNestedGroupsShareOneLimit(t *testing.T) {
	s := newSite(t, 8)
	var applies gauge
	leaves := func(n int, change func() runner.Change) (changes []runner.Change) {
		for i := range n {
			changes = append(changes, change())
			changes[i].Key, changes[i].Once = fmt.Sprint(i), true
		}
		return []runner.Change{runner.Parallel(changes...)}
	}
	s.job.Migration.Plan = func(ctx context.Context, env *runner.Env) ([]runner.Change, error) {
		mark, err := marking(nil).Plan(ctx, env)
		return append(mark, leaves(4, func() runner.Change {
			return runner.Group(runner.Subject{}, func(context.Context) ([]runner.Change, error) {
				return leaves(4, func() runner.Change {
					return runner.Change{Action: "work", Apply: func(context.Context) error {
						applies.occupy(20 * time.Millisecond)
						return nil
					}}
				}), nil
			})
		})...), err
	}
	assert.Equal(t, 8*17, s.run().Counts.Done)
	assert.LessOrEqual(t, slices.Max(applies.atStart), s.job.Env.Concurrency)
}

func TestTheFirstTenantWithWorkGoesAloneAndThenTheWidthGrows(t *testing.T) {
	s := newSite(t, 12)
	s.job.Env.Concurrency = 4
	// The first hangs for as long as the test lets it, and must not keep the width from growing.
	ctx, letGo := context.WithCancel(t.Context())
	s.spoil("t00", func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if r.URL.Path != "/version" {
			<-ctx.Done()
			testbed.Refuse(w, http.StatusForbidden, "awake")
			return
		}
		next.ServeHTTP(w, r)
	})
	s.spoil("t01", unreachable)

	var started atomic.Int32
	var three sync.WaitGroup
	three.Add(3)
	s.job.Migration = marking(func(context.Context, string) error {
		switch n := started.Add(1); {
		case n == 1:
			time.Sleep(200 * time.Millisecond) // Others would have written by now.
			assert.Len(t, s.marked(), 1)
		case 3 <= n && n <= 5: // Two tenants have ended well, so three may now be at work together.
			three.Done()
			three.Wait()
			letGo()
		}
		return nil
	})
	assert.Equal(t, codeMap{"t00": codeTenantFailed, "t01": codeUnreachable}, codes(s.run()))
	assert.Len(t, s.marked(), 10)
}

func TestTheBrakeStopsABadMigrationUntilItsVictimsAreWell(t *testing.T) {
	for name, harm := range map[string]error{"failed after a write": errBug, "urgent": errDown} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t, 10)
			s.job.Migration = marking(func(context.Context, string) error { return harm })
			result := s.run()
			victims := s.marked()
			require.Len(t, victims, defaultMaxFailures)
			assert.Equal(t, 8, count(result, codeBrakeOn))

			s.visited()
			s.recover()
			assert.Equal(t, 8, count(s.run(), codeBrakeOn))
			assert.Equal(t, victims, s.visited(), "the next run does not spend the budget again")

			s.spoil(victims[0], unreachable)
			s.spoil(victims[1], unreachable)
			result = s.run()
			assert.Equal(t, 8, count(result, codeBrakeOn), "a victim that cannot be seen is not well")
			assert.Equal(t, harm == errDown, result.Has(runner.CodeStillDown)) //nolint:errorlint // It is not wrapped.
			s.spoil(victims[0], nil)
			s.spoil(victims[1], nil)

			assert.Contains(t, result.Pending()[9].Remedy+result.Pending()[5].Remedy, "--max-failures=4")
			s.options.MaxFailures = 4
			assert.Equal(t, 6, count(s.run(), codeBrakeOn))
			assert.Len(t, s.marked(), 4)

			s.options.MaxFailures, s.job.Migration = defaultMaxFailures, marking(nil)
			assert.Empty(t, codes(s.run()), "the brake lifts within the run")
			assert.Len(t, s.marked(), 10)
		})
	}
}

func TestATenantThatHangsAtItsFirstWriteGivesUpItsTurn(t *testing.T) {
	s := newSite(t, 2)
	hanging, written := make(chan struct{}), make(chan struct{})
	s.spoil("t00", func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if testbed.IsWrite(r) {
			close(hanging)
			select {
			case <-written:
			case <-r.Context().Done():
			}
		}
		next.ServeHTTP(w, r)
	})
	s.spoil("t01", func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if testbed.IsWrite(r) {
			close(written)
		}
		next.ServeHTTP(w, r)
	})
	plan := s.job.Migration.Plan
	s.job.Migration.Plan = func(ctx context.Context, env *runner.Env) ([]runner.Change, error) {
		if env.Tenant.Name == "t01" {
			<-hanging
		}
		return plan(ctx, env)
	}
	assert.Equal(t, apply.Counts{Done: 2}, s.run().Counts)
}

func TestRunsThatFailInTheManagementClusterHarmNoFurtherTenant(t *testing.T) {
	s := newSite(t, 5)
	s.job.Env = newEnv(s.Proxy(t, testbed.Failing(http.MethodGet, "/settings", http.StatusForbidden, "denied")).Config)
	s.job.Env.Concurrency = 1
	s.job.Migration.Plan = func(ctx context.Context, env *runner.Env) ([]runner.Change, error) {
		return marking(func(ctx context.Context, _ string) error {
			_, err := env.Tenant.Management.Get(ctx, configMaps, "fleet", "settings")
			return err
		}).Plan(ctx, env)
	}
	for range 4 {
		_, err := s.try(t.Context(), apply.Everything)
		require.ErrorContains(t, err, "denied")
	}
	assert.Equal(t, []string{"t00"}, s.marked())
}

func TestATenantThatFallsSilentAfterAWriteIsWorseOff(t *testing.T) {
	s := newSite(t, 3)
	s.options.Timeout, s.options.MaxFailures = 3*time.Second, 1
	s.job.Env.Concurrency = 1
	for _, tenant := range []string{"t00", "t01", "t02"} {
		s.spoil(tenant, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
			if testbed.IsWrite(r) {
				s.spoil(tenant, testbed.Hanging(http.MethodGet, "/", nil))
			}
			next.ServeHTTP(w, r)
		})
	}
	result := s.run()
	assert.Len(t, s.marked(), 1)
	assert.Positive(t, count(result, codeBrakeOn))
}

func TestPendingTenantsDoNotCountAgainstTheBrake(t *testing.T) {
	s := newSite(t, 6)
	s.spoil("t00", unreachable)
	s.spoil("t01", unreachable)
	s.job.Migration = marking(func(context.Context, string) error { return errBusy })
	assert.Equal(t, 4, count(s.run(), runner.CodeBlocked))
}

func TestACommandKeepsItsBrakeInAConfigMap(t *testing.T) {
	s := newSite(t, 4)
	s.job.Store, s.options.BrakeConfigMap = nil, "brake"
	s.job.Migration = marking(func(context.Context, string) error { return errBug })
	for range 2 {
		assert.Equal(t, 2, count(s.run(), codeBrakeOn))
		assert.Len(t, s.marked(), 2)
	}
	s.job.Migration = marking(nil)
	assert.Empty(t, codes(s.run()))
	assert.Equal(t, map[string]any{"mark": ""}, s.Get(t, "v1", "ConfigMap", "fleet/brake").Object["data"])
}

func TestARetryVisitsOnlyTheTenantsThatNeedIt(t *testing.T) {
	s := newSite(t, 6)
	s.spoil("t03", unreachable)
	s.options.Only = []string{"fleet/t00", "fleet/t01", "fleet/t02", "fleet/t03", "fleet/t04", "elsewhere"}
	result := s.run()
	assert.Equal(t, codeMap{"t03": codeUnreachable, "t05": codeNotSelected}, codes(result))
	assert.Equal(t, "skipped: no such tenant", result.Changes[0].Action)
	assert.NotContains(t, s.visited(), "t05")

	s.options.Only = nil
	s.recover()
	assert.Empty(t, s.visited())
	assert.Equal(t, codeMap{"t03": codeUnreachable}, codes(s.run()))
	assert.Equal(t, []string{"t03", "t05"}, s.visited())

	s.Delete(t, "helm.toolkit.fluxcd.io/v2", "HelmRelease", "fleet/t03")
	assert.Empty(t, s.run().Changes)
	assert.Empty(t, s.visited())

	s.run()
	assert.Len(t, s.visited(), 5, "after a finished run, this can only be the retry of a new one")
}

// killIn runs one tenant at a time, and kills the run while it writes in the given one.
func (s *site) killIn(victim string) {
	store := s.job.Store.(*memoryStore)
	ctx, kill := context.WithCancel(s.t.Context())
	defer kill()
	migration := s.job.Migration
	s.job.Env.Concurrency = 1
	s.job.Migration = marking(func(_ context.Context, tenant string) error {
		if tenant == victim {
			store.setDead(context.Canceled)
			kill()
		}
		return nil
	})
	_, err := s.try(ctx, apply.Everything)
	require.Error(s.t, err)
	store.setDead(nil)
	s.job.Migration = migration
	s.visited()
}

func TestWhichTenantsNeedAVisitSurvivesAKill(t *testing.T) {
	s := newSite(t, 6)
	s.spoil("t01", unreachable)
	s.killIn("t03")
	s.recover()
	assert.Equal(t, []string{"t03"}, s.visited())
	s.run()
	assert.Equal(t, []string{"t01", "t03", "t04", "t05"}, s.visited())
}

func TestRecoveryReachesATenantThatIsOtherwiseLeftAlone(t *testing.T) {
	s := newSite(t, 3)
	s.killIn("t01")
	s.options.Only = []string{"fleet/t02"}
	s.job.Migration.SkipTenant = func(tenant *runner.Tenant) string {
		return map[string]string{"t01": "opted out"}[tenant.Name]
	}

	s.spoil("t01", unreachable)
	assert.Equal(t, codeMap{"t01": codeUnreachable}, codes(s.recover()))
	assert.Equal(t, codeMap{"t01": codeUnchecked}, codes(s.run()), "the migration must not finish yet")

	s.spoil("t01", nil)
	s.visited()
	assert.Empty(t, codes(s.recover()))
	assert.Equal(t, []string{"t01"}, s.visited())
	assert.Equal(t, apply.Counts{Skipped: 1}, s.run().Counts)
	assert.Empty(t, s.visited())
}

func TestAPanicInSkipTenantLeavesThatTenantPending(t *testing.T) {
	s := newSite(t, 3)
	s.job.Migration.SkipTenant = func(tenant *runner.Tenant) string {
		if tenant.Name == "t01" {
			panic("a bug")
		}
		return ""
	}
	assert.Equal(t, codeMap{"t01": runner.CodeBlocked}, codes(s.run()))
	assert.Equal(t, []string{"t00", "t02"}, s.visited())
}

func TestAfterAnotherBuildHasRunEveryTenantIsSuspect(t *testing.T) {
	s := newSite(t, 3)
	s.run()
	s.visited()
	s.options.Untracked = true
	s.spoil("t02", unreachable)
	s.recover()
	assert.Len(t, s.visited(), 3)
	s.recover()
	assert.Equal(t, []string{"t02"}, s.visited())
	s.run()
	assert.Len(t, s.visited(), 3)
}

func TestNothingIsWrittenInATenantUnlessThatIsStored(t *testing.T) {
	s := newSite(t, 2)
	plan := s.job.Migration.Plan
	s.job.Migration.Plan = func(ctx context.Context, env *runner.Env) ([]runner.Change, error) {
		s.job.Store.(*memoryStore).setDead(errors.New("the history is full"))
		return plan(ctx, env)
	}
	_, err := s.try(t.Context(), apply.Everything)
	assert.ErrorContains(t, err, "the history is full")
	assert.Empty(t, s.marked())
}

func TestWhatTheDeadlineCutsOffIsPendingAndRetried(t *testing.T) {
	s := newSite(t, 4)
	s.job.Env.Concurrency = 1
	ctx, end := context.WithCancelCause(t.Context())
	defer end(nil)
	s.job.Migration = marking(func(_ context.Context, tenant string) error {
		if tenant == "t01" {
			end(apply.ErrDeadline)
		}
		return nil
	})
	result, err := s.try(ctx, apply.Everything)
	require.NoError(t, err)
	assert.Equal(t, 3, count(result, runner.CodeTimedOut))
	s.visited()
	assert.Empty(t, codes(s.run()))
	assert.Equal(t, []string{"t01", "t02", "t03"}, s.visited())
}

func TestATenantsTimeLimitIsItsOwn(t *testing.T) {
	s := newSite(t, 1)
	s.options.Timeout = 100 * time.Millisecond
	s.job.Migration = marking(func(ctx context.Context, _ string) error {
		<-ctx.Done()
		return ctx.Err()
	})
	result := s.run()
	assert.Equal(t, codeMap{"t00": runner.CodeTimedOut}, codes(result))
	assert.Contains(t, result.Pending()[0].Reason, "--tenant-timeout")
}

func TestAnEarlierMigrationHoldsBackOnlyTheTenantsWhereItIsPending(t *testing.T) {
	s := newSite(t, 4)
	for _, subject := range []runner.Subject{
		{Cluster: "fleet/t00", Kind: "Cluster"},
		{Cluster: "fleet/t01", Kind: "ConfigMap", Namespace: "fleet", Name: "t01"},
		{Kind: "HelmRelease", Namespace: "fleet", Name: "t02"},
		{Kind: "ConfigMap", Namespace: "fleet", Name: "t03"},
	} {
		blocker := apply.NewItem(runner.Change{Subject: subject}, apply.Pending).Because(*errBusy)
		s.job.Blockers = append(s.job.Blockers, blocker)
	}
	assert.Equal(t, 3, count(s.run(), runner.CodeHeldBack))
	assert.Equal(t, []string{"t03"}, s.marked())
}

func TestADryRunWritesNothingAndLaterMigrationsSeeItsChanges(t *testing.T) {
	s := newSite(t, 3)
	s.job.Env.DryRun, s.job.Picture = true, &preview.Picture{}
	assert.Equal(t, apply.Counts{Planned: 3}, s.run().Counts)
	assert.Equal(t, apply.Counts{}, s.run().Counts)
	assert.Empty(t, s.marked())
	assert.Empty(t, s.job.Store.Keys(""))
}

func TestClusterAPITenants(t *testing.T) {
	s := newSite(t, 0)
	s.options.Source = ClusterAPI
	assert.Equal(t, "skipped: not installed, so there is no Cluster", s.run().Changes[0].Action)

	s.Apply(t, `
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: clusters.cluster.x-k8s.io, annotations: {api-approved.kubernetes.io: unapproved}}
spec:
  group: cluster.x-k8s.io
  scope: Namespaced
  names: {plural: clusters, kind: Cluster}
  versions:
    - name: v1beta2
      served: true
      storage: true
      schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}`)
	for name, paused := range map[string]bool{"ready": false, "paused": true, "new": false} {
		s.Applyf(t, `{apiVersion: cluster.x-k8s.io/v1beta2, kind: Cluster, metadata: {namespace: fleet, name: %s},
  spec: {paused: %t}}`, name, paused)
	}
	s.storeKubeconfig("ready", "ready-kubeconfig", "value")
	s.storeKubeconfig("paused", "paused-kubeconfig", "value")
	s.options.Retry = false
	assert.Equal(t, codeMap{"paused": codePaused, "new": codeNoKubeconfig}, codes(s.run()))
	assert.Equal(t, []string{"ready"}, s.visited())

	s.options.Source = ""
	s.Patch(t, "cluster.x-k8s.io/v1beta2", "Cluster", "fleet/paused", `{"spec":{"paused":false}}`)
	assert.Equal(t, codeMap{"new": codeNoKubeconfig}, codes(s.run()), "a retry looks where the first run did")
	assert.Equal(t, []string{"paused", "ready"}, s.marked())
}

func TestProgressIsShownAndThenRemoved(t *testing.T) {
	s := newSite(t, 3)
	s.job.Env.Concurrency = 1
	s.spoil("t00", unreachable)
	var line atomic.Value
	line.Store("")
	s.job.Env.Progress = showing{&line}
	s.job.Migration = marking(func(_ context.Context, tenant string) error {
		if tenant == "t02" {
			assert.EventuallyWithT(t, func(t *assert.CollectT) {
				assert.Regexp(t, `^3 tenants: 1 done, 1 pending, 1 running, about \w+s left$`, line.Load())
			}, time.Minute, 10*time.Millisecond)
		}
		return nil
	})
	s.run()
	assert.Empty(t, line.Load())
}

func TestAnOverlongReportIsCutWithoutLosingItsMeaning(t *testing.T) {
	var r report
	big := &tenant{name: "fleet/big"}
	items := make([]apply.Item, 60_000)
	for i := range items {
		items[i] = apply.Item{Subject: runner.Subject{Cluster: big.name, Name: fmt.Sprint(i)}, Outcome: apply.Done}
		if i >= 1000 {
			items[i].Outcome = apply.Pending
		}
	}
	items[len(items)-1] = items[len(items)-1].Because(*errDown)
	for range 20 {
		r.add(big, apply.Result{Changes: slices.Clone(items)})
	}
	result := r.result(runner.Migration{})
	assert.Less(t, sizeOf(result.Changes...), int64(reportLimit+1<<20))
	assert.Equal(t, apply.Counts{Done: 20 * 1000, Pending: 20 * 59_000}, result.Counts)
	assert.True(t, result.Pending()[19].Urgent)
	assert.True(t, result.Has(codeUnlisted))
}

type showing struct{ line *atomic.Value }

func (s showing) Status(line string) { s.line.Store(line) }
