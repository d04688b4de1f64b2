package storageversion

import (
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admission/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/cozystack/cozymigrate/e2e/internal/binary"
	"github.com/cozystack/cozymigrate/e2e/internal/platform"
	"github.com/cozystack/cozymigrate/internal/testbed"
)

func TestWithoutOurCRDs(t *testing.T) {
	t.Parallel()
	c := testbed.Start(t, testbed.Options{})
	sideBySide(t, c,
		conversionNeverStarts, admissionIsDown, conversionStartsLate, switchedManyTimes, writeInFlight, switchedBack,
		wholeJob, webhookFieldsWait, storageNotServed, oneRefused, manyRefused, deletedAndRecreated, misleadingNotFound,
		busyServer, failuresFailTheRun, killedWithoutCRDs, deadline, wrongUsage, namesAsForKubectl, mistypedGroup,
		oldFieldIsKept, oldFieldCannotBeRead, newFieldIsKept, webhookDropsAField, oldDefaultIsNoLoss,
		safeSchemasCostNothing,
	)
}

func wholeJob(t *testing.T, c *testbed.Cluster, group string) {
	const count = 30
	w := platform.Widgets{Cluster: c, Group: group}
	w.Store(t, "v1alpha1")
	w.Create(t, count, 0)
	patchWidget(t, w, "v1alpha1", "editor", "w-00000", `{"spec":{"early":1}}`)
	w.Store(t, "v1")
	w.Age(t)
	patchWidget(t, w, "v1", "editor", "w-00000", `{"spec":{"late":1}}`)
	contents := func() (objects []unstructured.Unstructured) {
		list, err := w.Client("v1").List(t.Context(), metav1.ListOptions{})
		require.NoError(t, err)
		for _, obj := range list.Items {
			obj.SetResourceVersion("")
			obj.SetManagedFields(nil)
			objects = append(objects, obj)
		}
		return objects
	}
	before := contents()

	proxy := record(t, c, func(reply http.ResponseWriter, r *http.Request, next http.Handler) {
		if strings.Contains(r.URL.Path, "/v1/") && strings.Contains(r.URL.Path, "/widgets") &&
			!strings.Contains(r.URL.Path, "definitions") {
			assert.Contains(t, r.Header.Get("Accept"), "as=PartialObjectMetadata", r.URL)
		}
		next.ServeHTTP(reply, r)
	})
	assert.Contains(t, binary.OK(t, proxy.Kubeconfig, only(group, "--dry-run")...).Stdout, w.Name())
	assert.Contains(t, binary.OK(t, proxy.Kubeconfig, only("policy")...).Stdout, group+" is not in --storage-groups")
	assert.Zero(t, proxy.count(""))

	run := binary.OK(t, proxy.Kubeconfig, only(group)...)
	assertMigrated(t, w, count)
	assert.Equal(t, before, contents())
	assert.Equal(t, count, proxy.count("/widgets/"), "one write each")
	assert.NotContains(t, run.Stderr, "waiting", "the CRD changed long ago")
	for key, raw := range c.Raw(t, group+"/") {
		assert.NotContains(t, raw, "v1alpha1", key)
	}
	edited := c.Get(t, group+"/v1", "Widget", "default/w-00000").GetManagedFields()
	require.Len(t, edited, 2)
	assert.JSONEq(t, `{"f:spec":{"f:early":{},"f:late":{}}}`, string(edited[1].FieldsV1.GetRawBytes()))

	writes := proxy.count("")
	binary.OK(t, proxy.Kubeconfig, only(group)...)
	assert.Equal(t, writes, proxy.count(""), "a second run writes nothing")

	dropOldVersion(t, w)
	applied := applyChange(t, w, "w-00001")
	assert.NotContains(t, applied.Object["spec"], "field01", "the author still owned it, so leaving it out removed it")
}

func dropOldVersion(t *testing.T, w platform.Widgets) {
	t.Helper()
	w.Define(t, "v1, served: true, storage: true")
	testbed.Eventually(t, "v1alpha1 to go", func() error {
		if _, err := w.Client("v1alpha1").List(t.Context(), metav1.ListOptions{Limit: 1}); err == nil {
			return fmt.Errorf("it is served")
		}
		return nil
	})
}

// applyChange applies a widget at v1 without force, with one field changed and one left out.
func applyChange(t *testing.T, w platform.Widgets, name string) *unstructured.Unstructured {
	t.Helper()
	obj := w.Object("v1", name, 1)
	unstructured.RemoveNestedField(obj.Object, "spec", "field01")
	applied, err := w.Client("v1").Apply(t.Context(), name, obj, metav1.ApplyOptions{FieldManager: "author"})
	require.NoError(t, err)
	return applied
}

func storageNotServed(t *testing.T, c *testbed.Cluster, group string) {
	w := platform.OldWidgets(t, c, group, 3)
	w.Define(t, "v1alpha1, served: false, storage: false", "v1, served: false, storage: true")
	assert.Contains(t, binary.Run(t, c.Kubeconfig, only(group)...).Expect(t, 3).Stdout, "serves no version")

	w.Define(t, "v1alpha1, served: true, storage: false", "v1, served: false, storage: true")
	binary.OK(t, c.Kubeconfig, only(group)...)
	assertMigrated(t, w, 3)
}

func oneRefused(t *testing.T, c *testbed.Cluster, group string) {
	w := platform.OldWidgets(t, c, group, 20)
	lift := deny(t, w, named("w-00007"))
	proxy := record(t, c, nil)

	run := binary.OK(t, proxy.Kubeconfig, "storage-versions", "--storage-groups="+group)
	assert.Contains(t, run.Stdout, "default/w-00007")
	assert.Contains(t, run.Stdout, "frozen for audit")
	assert.Equal(t, map[string]int{"v1": 19, "v1alpha1": 1}, w.InEtcd(t))
	assert.Equal(t, untrimmed, w.StoredVersions(t))
	assert.Equal(t, 1, proxy.count("w-00007"))

	assert.Contains(t, binary.Run(t, proxy.Kubeconfig, only(group)...).Expect(t, 3).Stdout, "default/w-00007")
	lift()
	binary.OK(t, proxy.Kubeconfig, only(group)...)
	assertMigrated(t, w, 20)
	assert.Equal(t, 22, proxy.count("/widgets/"), "later runs write only the refused object")
}

// More objects are refused than saved progress can name.
func manyRefused(t *testing.T, c *testbed.Cluster, group string) {
	w := platform.OldWidgets(t, c, group, 140)
	lift := deny(t, w, func(name string) bool { return name < "w-00130" })
	assert.Contains(t, binary.Run(t, c.Kubeconfig, only(group)...).Expect(t, 3).Stdout, "130 objects")
	assert.Equal(t, map[string]int{"v1": 10, "v1alpha1": 130}, w.InEtcd(t))
	lift()
	binary.OK(t, c.Kubeconfig, only(group)...)
	assertMigrated(t, w, 140)
}

func admissionIsDown(t *testing.T, c *testbed.Cluster, group string) {
	w := platform.OldWidgets(t, c, group, 20)
	admit(t, c, w.Object("v1", "", 0), func(*admissionv1.AdmissionRequest) string { panic(http.ErrAbortHandler) })
	proxy := record(t, c, nil)
	run := binary.Run(t, proxy.Kubeconfig, only(group, "--concurrency=2")...).Expect(t, 3)
	assert.Contains(t, run.Stdout, "judge.example.com")
	assert.Contains(t, run.Stderr, "done=0 total=20", "a log gets lines of progress")
	assert.Equal(t, untrimmed, w.StoredVersions(t))
	assert.LessOrEqual(t, proxy.count("w-00019"), 2, "only the first objects wait for it")
}

func deletedAndRecreated(t *testing.T, c *testbed.Cluster, group string) {
	w := platform.OldWidgets(t, c, group, 5)
	gate := newGate(isWidgetWrite)
	run := binary.Start(t, c.Proxy(t, gate.intercept).Kubeconfig, only(group)...)
	var recreated *unstructured.Unstructured
	gate.meanwhile(t, func() {
		c.Delete(t, group+"/v1", "Widget", "default/w-00001")
		c.Delete(t, group+"/v1", "Widget", "default/w-00002")
		var err error
		recreated, err = w.Client("v1").Create(t.Context(), w.Object("v1", "w-00002", 7), metav1.CreateOptions{})
		require.NoError(t, err)
		patchWidget(t, w, "v1alpha1", "editor", "w-00003", `{"spec":{"edit":"kept"}}`)
	})
	run.Wait().Expect(t, 0)

	assertMigrated(t, w, 4)
	assert.Equal(t, recreated, c.Get(t, group+"/v1", "Widget", "default/w-00002"))
	edited := c.Raw(t, group+"/widgets/default/w-00003")["/registry/"+group+"/widgets/default/w-00003"]
	assert.Contains(t, edited, `"edit":"kept"`)
	assert.Contains(t, edited, `"manager":"editor"`)
	assert.NotContains(t, edited, "v1alpha1")
}

// Admission can answer 404 for an object that is there, as older servers do when its namespace is missing.
func misleadingNotFound(t *testing.T, c *testbed.Cluster, group string) {
	w := platform.OldWidgets(t, c, group, 2)
	proxy := c.Proxy(t, func(reply http.ResponseWriter, r *http.Request, next http.Handler) {
		if isWidgetWrite(r) && strings.HasSuffix(r.URL.Path, "w-00001") {
			testbed.Refuse(reply, http.StatusNotFound, "no such namespace")
			return
		}
		next.ServeHTTP(reply, r)
	})
	assert.Contains(t, binary.Run(t, proxy.Kubeconfig, only(group)...).Expect(t, 3).Stdout,
		"default/w-00001: no such namespace")
	assert.Equal(t, untrimmed, w.StoredVersions(t))
}

func busyServer(t *testing.T, c *testbed.Cluster, group string) {
	w := platform.OldWidgets(t, c, group, 12)
	var turnedAway sync.Map
	var inFlight atomic.Int32
	proxy := c.Proxy(t, func(reply http.ResponseWriter, r *http.Request, next http.Handler) {
		if !isWidgetWrite(r) {
			next.ServeHTTP(reply, r)
			return
		}
		first, again := turnedAway.LoadOrStore(r.URL.Path, time.Now())
		if !again {
			reply.Header().Set("Retry-After", "1")
			testbed.Refuse(reply, http.StatusTooManyRequests, "slow down")
			return
		}
		assert.GreaterOrEqual(t, time.Since(first.(time.Time)), time.Second, "Retry-After")
		assert.LessOrEqual(t, inFlight.Add(1), int32(4), "--concurrency")
		next.ServeHTTP(finishing{reply, func() { inFlight.Add(-1) }}, r)
	})
	binary.OK(t, proxy.Kubeconfig, only(group, "--concurrency=4")...)
	assertMigrated(t, w, 12)
}

// finishing calls done before the client can see a reply.
type finishing struct {
	http.ResponseWriter
	done func()
}

func (f finishing) WriteHeader(code int) {
	f.done()
	f.ResponseWriter.WriteHeader(code)
}

func failuresFailTheRun(t *testing.T, c *testbed.Cluster, group string) {
	w := platform.OldWidgets(t, c, group, 3)
	for _, list := range []string{"/customresourcedefinitions", "/widgets"} {
		proxy := c.Proxy(t, func(reply http.ResponseWriter, r *http.Request, next http.Handler) {
			if strings.HasSuffix(r.URL.Path, list) {
				testbed.Refuse(reply, http.StatusForbidden, "no lists today")
				return
			}
			next.ServeHTTP(reply, r)
		})
		assert.Contains(t, binary.Run(t, proxy.Kubeconfig, only(group)...).Expect(t, 1).Stderr, "no lists today")
	}

	reader := serviceAccount(t, c, "reader", `{apiGroups: ["*"], resources: ["*"], verbs: [get, list]}`)
	assert.Contains(t, binary.Run(t, reader, only(group)...).Expect(t, 1).Stderr, `cannot patch resource "widgets"`)
	assert.Equal(t, untrimmed, w.StoredVersions(t))
}

// serviceAccount returns the kubeconfig of an account with some cluster-wide rules.
// The first has to let it list CRDs.
func serviceAccount(t *testing.T, c *testbed.Cluster, name string, rules ...string) string {
	t.Helper()
	c.Applyf(t, `
{apiVersion: v1, kind: ServiceAccount, metadata: {name: %[1]s, namespace: default}}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: %[1]s}, rules: [%[2]s]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: %[1]s}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: %[1]s}
subjects: [{kind: ServiceAccount, name: %[1]s, namespace: default}]`, name, strings.Join(rules, ", "))
	kubeconfig := testbed.KubeconfigFile(t, c.As(t, "default", name))
	testbed.Eventually(t, "the role", func() error {
		if run := binary.Run(t, kubeconfig, only("policy", "--dry-run")...); run.Code != 0 {
			return fmt.Errorf("%s", run.Stderr)
		}
		return nil
	})
	return kubeconfig
}

func killedWithoutCRDs(t *testing.T, c *testbed.Cluster, group string) {
	w := platform.OldWidgets(t, c, group, 150)
	killPartWay(t, c, only(group), func() *unstructured.Unstructured { return w.CRD(t) })
	proxy := record(t, c, nil)
	binary.OK(t, proxy.Kubeconfig, only(group)...)
	assertMigrated(t, w, 150)
	assert.Zero(t, proxy.count("w-00000"))
	assert.Equal(t, 1, proxy.count("w-00149"))
}

func deadline(t *testing.T, c *testbed.Cluster, group string) {
	w := platform.OldWidgets(t, c, group, 20)
	stuck := newGate(func(r *http.Request) bool { return strings.HasSuffix(r.URL.Path, "/w-00019") })
	kubeconfig := c.Proxy(t, stuck.intercept).Kubeconfig
	testbed.Eventually(t, "a run to get past the first page in time", func() error {
		run := binary.Run(t, kubeconfig, only(group, "--timeout=2s")...).Expect(t, 3)
		assert.Contains(t, run.Stdout, "--timeout")
		if _, saved := w.CRD(t).GetAnnotations()[progressKey]; !saved {
			return fmt.Errorf("it saved nothing:\n%s", run.Output())
		}
		return nil
	})
	assert.Equal(t, untrimmed, w.StoredVersions(t))

	proxy := record(t, c, nil)
	binary.OK(t, proxy.Kubeconfig, only(group)...)
	assertMigrated(t, w, 20)
	assert.Zero(t, proxy.count("w-00000"))
}

func namesAsForKubectl(t *testing.T, c *testbed.Cluster, _ string) {
	c.InstallFlux(t)
	for name, want := range map[string]string{
		"hr": "helmreleases.helm.toolkit.fluxcd.io", "helmreleases": "helmreleases.helm.toolkit.fluxcd.io",
		"HelmRelease": "helmreleases.helm.toolkit.fluxcd.io", "deploy": "deployments.apps",
		"deployments.v1.apps": "deployments.apps", "Secret": "Resource/secrets",
	} {
		assert.Contains(t, binary.OK(t, c.Kubeconfig, "storage-versions", "--dry-run", name).Stdout, want, name)
	}
}

func mistypedGroup(t *testing.T, c *testbed.Cluster, group string) {
	w := platform.OldWidgets(t, c, group, 1)
	groups := group + ",exmaple.com"
	assert.Contains(t, binary.Run(t, c.Kubeconfig, only(groups)...).Expect(t, 1).Stderr, `"exmaple.com"`)
	assert.Equal(t, untrimmed, w.StoredVersions(t))

	lenient := binary.OK(t, c.Kubeconfig, "storage-versions", "--storage-groups="+groups)
	assert.Contains(t, lenient.Stdout, "not in the cluster")
	assertMigrated(t, w, 1)
}

func wrongUsage(t *testing.T, c *testbed.Cluster, _ string) {
	for _, args := range []string{"--all secrets", "--watch --dry-run", "--listen=127.0.0.1:1",
		"--watch --listen=nowhere"} {
		binary.Run(t, c.Kubeconfig, strings.Fields("storage-versions "+args)...).Expect(t, 2)
	}
	assert.Contains(t, binary.Run(t, c.Kubeconfig, "storage-versions", "deploymints").Expect(t, 1).Stderr, "api-resources")
	assert.Contains(t, binary.OK(t, c.Kubeconfig, "storage-versions", "componentstatuses").Stdout, "no storage")
}
