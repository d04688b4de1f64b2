package rebind_test

import (
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/cozystack/cozymigrate/e2e/internal/binary"
	"github.com/cozystack/cozymigrate/e2e/internal/platform"
	"github.com/cozystack/cozymigrate/internal/testbed"
)

// tenant is a site that migration 37 reaches as a tenant. Through a second proxy, it is the management cluster too.
type tenant struct {
	*site
	management *testbed.Proxy
}

// newTenant has the counter at 36, and a Deployment web on the claim files. spec is that of its HelmRelease.
func newTenant(t *testing.T, spec string) *tenant {
	s := newSite(t)
	root, err := binary.Root()
	require.NoError(t, err)
	s.ApplyFile(t, filepath.Join(root, "charts/cozymigrate/files/crds/cozymigrate.cozystack.io_migrationstatuses.yaml"))
	s.Applyf(t, `{apiVersion: v1, kind: ConfigMap, metadata: {name: %[1]s, namespace: %[1]s}, data: {version: "36"}}`,
		s.NS)
	platform.Tenant(t, s.bed(), s.NS, "app", spec, testbed.Kubeconfig(t, s.Proxy.Config))
	s.Claims("files")
	platform.Deployment(t, s.bed(), s.NS, "web", 1, "files")
	return &tenant{s, s.bed().Proxy(t, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		platform.Partition(s.NS, w, r, next)
	})}
}

func (s *tenant) start(more ...string) *binary.Process {
	args := []string{"up", "-o=json", "-n", s.NS, "--configmap", s.NS, "--fallback-class=fast"}
	return binary.Start(s.t, s.management.Kubeconfig, append(args, more...)...)
}

func (s *tenant) up(code int, more ...string) (last binary.Migration) {
	s.t.Helper()
	var report binary.Report
	s.start(more...).Wait().Expect(s.t, code).Decode(s.t, &report)
	if len(report.Migrations) > 0 {
		last = report.Migrations[len(report.Migrations)-1]
	}
	return last
}

// killWithWebDown kills a run while the claim is away.
func (s *tenant) killWithWebDown() {
	s.t.Helper()
	s.killWhen(http.MethodPost, claimsPath, func() *binary.Process { return s.start(restart) })
	s.Delete(s.t, "coordination.k8s.io/v1", "Lease", s.NS+"/"+s.NS+"-lock")
	platform.AwaitReady(s.t, s.bed(), s.NS, "web", 0)
}

func (s *tenant) expectUp() {
	s.t.Helper()
	s.expectMoved("files")
	platform.AwaitReady(s.t, s.bed(), s.NS, "web", 1)
}

func (s *tenant) degraded() string {
	status := s.Get(s.t, "cozymigrate.cozystack.io/v1alpha1", "MigrationStatus", s.NS).Object["status"].(map[string]any)
	for _, condition := range status["conditions"].([]any) {
		if fields := condition.(map[string]any); fields["type"] == "Degraded" {
			return fmt.Sprint(fields["status"])
		}
	}
	return ""
}

func TestRecoveryComesFirstWhateverTheTarget(t *testing.T) {
	s := newTenant(t, "values: {}")
	s.killWithWebDown()
	s.up(0, "--target=37")
	s.expectUp()
}

func TestRecoveryComesBeforeAnEarlierMigrationsPendingWork(t *testing.T) {
	s := newTenant(t, "valuesFrom: [{kind: Secret, name: broken}]")
	s.Applyf(t, `{apiVersion: v1, kind: Secret, metadata: {name: broken, namespace: %s},
  stringData: {values.yaml: "["}}`, s.NS)
	s.killWithWebDown()
	var retried atomic.Bool
	s.management.Intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if strings.HasSuffix(r.URL.Path, "/secrets/broken") {
			retried.Store(true)
			assert.NoError(t, s.CheckData("files"), "when migration 36 is retried")
		}
		platform.Partition(s.NS, w, r, next)
	})
	s.up(3, "--strict")
	assert.True(t, retried.Load())
	s.expectUp()
}

func TestAnOptOutOnTheAppCountsButDoesNotStopRecovery(t *testing.T) {
	s := newTenant(t, "values: {}")
	s.killWithWebDown()
	s.Claims("other")
	s.Patch(t, platform.FluxAPI, "HelmRelease", s.NS+"/app",
		`{"metadata":{"annotations":{"apps.cozystack.io-cozymigrate.cozystack.io/skip-rebind":"true"}}}`)
	s.up(0, "--strict")
	s.expectUp()
	s.expectClass("kubevirt", "other")
}

func TestSIGHUPBringsTheWorkloadBack(t *testing.T) {
	s := newTenant(t, "values: {}")
	started := make(chan *binary.Process, 1)
	s.Intercept(testbed.Before(http.MethodDelete, claimsPath, func() { (<-started).Signal(syscall.SIGHUP) }))
	run := s.start(restart)
	started <- run
	run.Wait().Expect(t, 1)
	// The claim may have either class: if a controller updates it just before the delete, the move is undone.
	s.expectData("files")
	assert.Empty(t, s.Traces())
	platform.AwaitReady(t, s.bed(), s.NS, "web", 1)
}

func TestWhatIsDownIsUrgentAndOnlyTheRunThatLeftItExits4(t *testing.T) {
	s := newTenant(t, "values: {}")
	s.Intercept(testbed.Failing(http.MethodPost, claimsPath, http.StatusForbidden, "denied"))
	// The deadline counts from the tenant's start, so on a busy machine it can come before anything is down.
	var run binary.Result
	for timeout := 6 * time.Second; timeout < time.Minute && run.Code == 0; timeout *= 2 {
		run = s.start(restart, "--tenant-timeout="+timeout.String()).Wait()
	}
	assert.Contains(t, run.Expect(t, 4).Stdout, `"urgent": true`)
	assert.Equal(t, "True", s.degraded())
	warnings, err := s.Client.CoreV1().Events(s.NS).List(t.Context(), metav1.ListOptions{
		FieldSelector: "type=Warning,involvedObject.kind=ConfigMap",
	})
	require.NoError(t, err)
	assert.Contains(t, fmt.Sprint(warnings.Items), "Deployment/"+s.NS+"/web")

	s.expectCode(s.up(0), "web", "StillDown", "until PVC files is back")
	assert.Equal(t, "True", s.degraded())
	assert.Equal(t, platform.Target, s.Get(t, "v1", "ConfigMap",
		s.NS+"/"+s.NS).Object["data"].(map[string]any)["version"])

	s.Intercept(nil)
	s.up(0, "--strict")
	s.expectUp()
	assert.Equal(t, "False", s.degraded())
}

func TestARunOutlastsAnAPIServerThatIsAwayFor50Seconds(t *testing.T) {
	s := newTenant(t, "values: {}")
	var back atomic.Pointer[time.Time]
	s.Intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if at := back.Load(); at != nil && time.Now().Before(*at) {
			panic(http.ErrAbortHandler)
		}
		next.ServeHTTP(w, r)
		if testbed.Matches(r, http.MethodDelete, claimsPath) {
			back.CompareAndSwap(nil, new(time.Now().Add(50*time.Second)))
		}
	})
	s.up(0, restart, "--strict")
	assert.NotNil(t, back.Load())
	s.expectUp()
}

// holdLease writes the tenant's Lease as a holder whose clock is off would.
func (s *tenant) holdLease(skew time.Duration) {
	s.Applyf(s.t, `
apiVersion: coordination.k8s.io/v1
kind: Lease
metadata: {name: cozymigrate-rebind, namespace: %s}
spec: {holderIdentity: laptop, leaseDurationSeconds: 15, renewTime: %q}`,
		s.NS, time.Now().Add(skew).UTC().Format(metav1.RFC3339Micro))
}

func TestTheTenantsLeaseGoesByRenewalsAndNotByClocks(t *testing.T) {
	s := newTenant(t, "values: {}")
	s.Intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if testbed.Matches(r, http.MethodGet, "/leases/") {
			s.holdLease(-20 * time.Second)
		}
		next.ServeHTTP(w, r)
	})
	s.expectCode(s.up(0, restart), "", "Locked", "laptop")
	s.expectClass("kubevirt", "files")

	s.Intercept(nil)
	s.holdLease(time.Hour) // This is its last renewal.
	s.up(0, restart, "--strict")
	s.expectUp()
}

func TestTheRebindCommandWaitsForMigration37(t *testing.T) {
	s := newTenant(t, "values: {}")
	reached, proceed := make(chan struct{}), make(chan struct{})
	release := sync.OnceFunc(func() { close(proceed) })
	defer release()
	s.Intercept(testbed.Before(http.MethodPost, claimsPath, func() {
		close(reached)
		<-proceed
	}))
	migration := s.start(restart, "--strict")
	select {
	case <-reached:
	case <-time.After(2 * time.Minute):
		t.Fatalf("no claim was created:\n%s", migration.Wait().Output())
	}
	command := binary.Start(t, s.Proxy.Kubeconfig, s.args("-o=json")...)
	command.AwaitLog(t, "waiting for the lock")
	release()

	migration.Wait().Expect(t, 0)
	var result binary.Migration
	command.Wait().Expect(t, 0).Decode(t, &result)
	assert.Empty(t, result.Changes)
	s.expectUp()
}

func TestTheMigrationMovesADeclaredClaimOnlyIfToldTo(t *testing.T) {
	s := newTenant(t, "values: {}")
	s.Provision([]string{"synced"}, s.Flux(s.ClaimManifest("synced", "")).MustReconcile)
	s.expectCode(s.up(0), "synced", "Declared", "Flux Kustomization")
	s.expectClass("kubevirt", "synced")

	assert.Equal(t, "done", s.up(0, moveDeclared).Change("synced").Outcome)
	assert.EqualValues(t, "Retain", s.volume("synced").Spec.PersistentVolumeReclaimPolicy)
	s.expectData("synced")
}
