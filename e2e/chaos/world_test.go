// Package chaos_test disturbs the real program at each of its writes, and requires that nothing is lost or forgotten.
package chaos_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/cozystack/cozymigrate/e2e/internal/binary"
	"github.com/cozystack/cozymigrate/e2e/internal/node"
	"github.com/cozystack/cozymigrate/e2e/internal/platform"
	"github.com/cozystack/cozymigrate/internal/testbed"
)

var (
	claims  = []string{"idle", "files", "data-db-0", "data-db-1"}
	varying = regexp.MustCompile(`run\d+|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}`)
	runs    atomic.Int64
)

// world is a platform at version 35, with work for all three migrations and one document that stays pending.
type world struct {
	management, tenant *testbed.Cluster
	front, tenantFront *testbed.Proxy
	widgets            platform.Widgets
	reset              func(testbed.T)
}

func newWorld(t *testing.T) *world {
	w := &world{management: testbed.Start(t, testbed.Options{}),
		tenant: testbed.Start(t, testbed.Options{Controllers: true})}
	w.front, w.tenantFront = w.management.Proxy(t, nil), w.tenant.Proxy(t, nil)
	node.Pretend(t, w.tenant)
	platform.TenantClasses(t, w.tenant, "kubevirt", "local")

	m := w.management
	root, err := binary.Root()
	require.NoError(t, err)
	m.ApplyFile(t, filepath.Join(root, "charts/cozymigrate/files/crds/cozymigrate.cozystack.io_migrationstatuses.yaml"))
	m.InstallFlux(t)
	platform.SetVersion(t, m, platform.Namespace, "35")
	w.widgets = platform.OldWidgets(t, m, "example.com", 2)
	platform.Tenant(t, m, "acme", "app",
		`values: {storageClass: replicated, a: 1}, valuesFrom: [{kind: Secret, name: values}, {kind: Secret, name: broken}]`,
		testbed.Kubeconfig(t, w.tenantFront.Config))
	m.Apply(t, `
{apiVersion: v1, kind: Secret, metadata: {name: values, namespace: acme},
  stringData: {values.yaml: "# mine\nstorageClass: fast\nb: 2\n"}}
---
{apiVersion: v1, kind: Secret, metadata: {name: broken, namespace: acme}, stringData: {values.yaml: "["}}`)
	for _, claim := range claims {
		platform.InfraClaim(t, m, "acme", claim, "local")
	}
	w.reset = m.Snapshot(t)
	return w
}

// trial is one upgrade of a world, from a fresh start, with the invariants watched.
type trial struct {
	*world
	t        *testing.T
	ns       string
	program  string
	env      []string
	breaches platform.Breaches
}

func (w *world) newTrial(t *testing.T) *trial {
	program, err := binary.Path()
	require.NoError(t, err)
	tr := &trial{world: w, t: t, ns: fmt.Sprint("run", runs.Add(1)), program: program}
	w.reset(t)
	tr.freeTenantLease() // so that every trial has the same writes
	w.tenant.Namespace(t, tr.ns)
	handle := func(c *corev1.PersistentVolumeClaim, v *corev1.PersistentVolume) { v.Spec.CSI.VolumeHandle = c.Name }
	platform.Claim(t, w.tenant, tr.ns, "idle", handle)
	platform.Claim(t, w.tenant, tr.ns, "files", handle)
	platform.Deployment(t, w.tenant, tr.ns, "web", 2, "files")
	platform.StatefulSet(t, w.tenant, tr.ns, "db", 2, handle)
	t.Cleanup(func() { platform.RemoveClaims(t, w.tenant, tr.ns) })

	platform.GuardVolumes(t, w.tenant, tr.ns, &tr.breaches)
	platform.Watch(t, w.tenant.Client.CoreV1().PersistentVolumeClaims(tr.ns),
		func(claim *corev1.PersistentVolumeClaim, _ bool) {
			if claim.Spec.VolumeName == "" {
				tr.breaches.Addf("%s was replaced by an empty claim", claim.Name)
			}
		})
	tr.disturb(nil)
	return tr
}

// disturb puts an interceptor in front of both clusters, with the management cluster's invariants behind it.
func (tr *trial) disturb(intercept testbed.Interceptor) {
	tr.tenantFront.Intercept(intercept)
	tr.front.Intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		checked := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			tr.checkWrite(r)
			next.ServeHTTP(w, r)
		})
		if intercept == nil {
			checked(w, r)
		} else {
			intercept(w, r, checked)
		}
	})
}

// checkWrite judges a stamp or a trim at the moment that it is about to land.
func (tr *trial) checkWrite(r *http.Request) {
	if testbed.Matches(r, http.MethodPatch, tr.widgets.Name()+"/status") && tr.widgets.InEtcd(tr.t)["v1alpha1"] > 0 {
		tr.breaches.Addf("storedVersions was trimmed over old bytes")
	}
	if r.Method != http.MethodPut || !strings.HasSuffix(r.URL.Path, "/"+platform.Counter) {
		return
	}
	var counter corev1.ConfigMap
	if _, _, err := scheme.Codecs.UniversalDeserializer().Decode([]byte(testbed.Body(r)), nil, &counter); err != nil {
		return // cut short by a kill, so the server refuses it too
	}
	version, _ := strconv.Atoi(counter.Data["version"])
	if now, _ := strconv.Atoi(platform.Version(tr.t, tr.management, platform.Namespace)); version < now {
		tr.breaches.Addf("the counter went down from %d to %d", now, version)
	}
	if left := tr.left(version - 1); left > tr.recordedPending(version-1) {
		tr.breaches.Addf("the counter passed unrecorded work of migration %d", version-1)
	}
}

// left counts what a migration has yet to do, by looking at the clusters.
func (tr *trial) left(migration int) (n int) {
	switch migration {
	case 35:
		return len(tr.widgets.StoredVersions(tr.t)) - 1
	case 36:
		const broken = 1
		return broken + strings.Count(tr.values(), "storageClass")
	}
	for _, claim := range claims {
		if platform.CheckClaim(tr.t, tr.tenant, tr.ns, claim, "local") != nil {
			return 1 // one pending workload can stand for several claims
		}
	}
	return 0
}

func (tr *trial) recordedPending(migration int) int {
	var history struct {
		Migrations []struct{ From, PendingCount int }
	}
	configMaps := tr.management.Client.CoreV1().ConfigMaps(platform.Namespace)
	if stored, err := configMaps.Get(tr.t.Context(), platform.Counter+"-history", metav1.GetOptions{}); err == nil {
		require.NoError(tr.t, json.Unmarshal([]byte(stored.Data["history.json"]), &history))
	}
	for _, m := range history.Migrations {
		if m.From == migration {
			return m.PendingCount
		}
	}
	return 0
}

func (tr *trial) values() string {
	secret, err := tr.management.Client.CoreV1().Secrets("acme").Get(tr.t.Context(), "values", metav1.GetOptions{})
	require.NoError(tr.t, err)
	return fmt.Sprint(tr.management.Get(tr.t, platform.FluxAPI, "HelmRelease", "acme/app").Object["spec"],
		string(secret.Data["values.yaml"]))
}

func (tr *trial) start() *binary.Process {
	return binary.Exec(tr.t, tr.env, tr.program, "up", "--in-use=restart", "--kubeconfig", tr.front.Kubeconfig)
}

// suffer runs the program with an injector's fault, and then again without.
func (tr *trial) suffer(in *testbed.Injector) {
	started := make(chan struct{})
	var run *binary.Process
	in.Varying, in.Kill = varying, func() {
		<-started
		run.Kill()
	}
	tr.disturb(in.Intercept)
	run = tr.start()
	close(started)
	tr.t.Log(run.Wait().Stderr)

	tr.disturb(nil)
	// This spares the wait for the Leases to expire.
	tr.management.Delete(tr.t, "coordination.k8s.io/v1", "Lease", platform.Namespace+"/"+platform.Counter+"-lock")
	tr.freeTenantLease()
	tr.t.Log(tr.start().Wait().Expect(tr.t, 0).Stderr)
}

func (tr *trial) freeTenantLease() {
	tr.tenant.Delete(tr.t, "coordination.k8s.io/v1", "Lease", "kube-system/cozymigrate-rebind")
}

// state is all that an upgrade should come to, in a form that does not differ between trials.
func (tr *trial) state() map[string]string {
	t, m := tr.t, tr.management
	status := binary.JSON[binary.Status](t, m.Kubeconfig, "status")
	widget, err := tr.widgets.Client("v1").Get(t.Context(), "w-00000", metav1.GetOptions{})
	require.NoError(t, err)
	state := map[string]string{
		"breaches": strings.Join(tr.breaches.List(), "; "),
		"status":   fmt.Sprintf("version %d, %d pending", status.Version, status.PendingCount),
		"stored":   fmt.Sprint(tr.widgets.InEtcd(t), tr.widgets.StoredVersions(t), tr.widgets.CRD(t).GetAnnotations()),
		"widget":   fmt.Sprint(widget.Object["spec"], widget.GetManagedFields()[0].APIVersion),
		"values":   tr.values(),
		"notes":    fmt.Sprint(binary.JSON[binary.History](t, m.Kubeconfig, "history").Notes),
		"guards":   fmt.Sprint(len(tr.tenant.Raw(t, "validatingadmissionpolic"))),
		"journals": fmt.Sprint(len(tr.tenant.Raw(t, "secrets/kube-system/"))),
	}
	published := m.Get(t, "cozymigrate.cozystack.io/v1alpha1", "MigrationStatus", platform.Counter)
	for _, c := range published.Object["status"].(map[string]any)["conditions"].([]any) {
		state[fmt.Sprint(c.(map[string]any)["type"])] = fmt.Sprint(c.(map[string]any)["status"])
	}
	for _, claim := range claims {
		state[claim] = fmt.Sprint(platform.CheckClaim(t, tr.tenant, tr.ns, claim, "local"))
	}
	for kind, name := range map[string]string{"Deployment": "web", "StatefulSet": "db"} {
		if workload := tr.tenant.Get(t, "apps/v1", kind, tr.ns+"/"+name); workload != nil {
			state[name] = fmt.Sprint(workload.Object["spec"])
		}
	}
	return state
}
