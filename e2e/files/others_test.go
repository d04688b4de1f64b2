package files

import (
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/cozystack/cozymigrate/e2e/internal/binary"
	"github.com/cozystack/cozymigrate/e2e/internal/platform"
	"github.com/cozystack/cozymigrate/internal/testbed"
)

func TestAnObjectThatChangesBeforeItsWriteIsJudgedAgain(t *testing.T) {
	s := newSite(t, "race")
	proxy := s.Proxy(t, nil)
	for i, c := range []struct{ verb, method, change, outcome string }{
		{"delete: true", http.MethodDelete, `{"data": {"size": "large"}}`, "skipped"},
		{"delete: true", http.MethodDelete, `{"metadata": {"labels": null}}`, "skipped"},
		{"delete: true", http.MethodDelete, `{"data": {"busy": "yes"}}`, "pending"},
		{`edit: .data.size = "medium"`, http.MethodPatch, `{"data": {"size": "large"}}`, "skipped"},
		{`edit: .data.size = "medium"`, http.MethodPatch, `{"data": {"busy": "yes"}}`, "pending"},
	} {
		name := fmt.Sprint("case-", i)
		s.addConfigMaps(map[string]string{name: "size: small"})
		s.dir = t.TempDir()
		write(t, s.dir, fmt.Sprintf("%d-%s.yaml", i+1, name), fmt.Sprintf(`
deferrable: true
steps:
  - {resource: cm, labels: site=race, name: %s, where: .data.size == "small", require: {that: .data.busy | not}, %s}`,
			name, c.verb))
		var changed any
		proxy.Intercept(testbed.Before(c.method, "/configmaps/"+name, func() {
			s.Patch(t, "v1", "ConfigMap", "race/"+name, c.change)
			changed = s.data(name)
		}))

		report := binary.JSON[binary.Report](t, proxy.Kubeconfig, s.args("up")...)
		assert.Equal(t, c.outcome, report.Migrations[len(report.Migrations)-1].Change(name).Outcome, c)
		assert.NotNil(t, changed, c)
		assert.Equal(t, changed, s.data(name), c)
	}
}

func TestListsAreNotReadForEachObject(t *testing.T) {
	s := newSite(t, "lists")
	const namespaces = 25
	platform.Times(namespaces, func(i int) {
		s.Applyf(t, `{apiVersion: v1, kind: Namespace, metadata: {name: %[1]s}}
---
{apiVersion: v1, kind: Secret, metadata: {name: %[1]s, namespace: %[1]s, labels: {site: lists}}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: a, namespace: %[1]s, labels: {site: lists}}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: b, namespace: %[1]s, labels: {site: lists}}}`,
			fmt.Sprint("lists-", i))
	})
	write(t, s.dir, "1-a.yaml", `steps:
  - resource: configmaps
    labels: site=lists
    with: {secrets: {resource: secrets, labels: site=lists}}
    edit: .data.secrets = ($secrets | map(.metadata.name) | join(","))`)
	var reads atomic.Int64
	proxy := s.Proxy(t, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if strings.Contains(r.URL.Path, "/secrets") {
			reads.Add(1)
		}
		next.ServeHTTP(w, r)
	})

	binary.OK(t, proxy.Kubeconfig, s.args("up")...)
	for i := range namespaces {
		s.namespace = fmt.Sprint("lists-", i)
		assert.Equal(t, map[string]any{"secrets": s.namespace}, s.data("b"))
	}
	assert.Less(t, int(reads.Load()), namespaces, "over both passes")
}

func TestAWaitSeesItsListsChange(t *testing.T) {
	s := newSite(t, "wait")
	s.addConfigMaps(map[string]string{"owner": "a: b", "child": "a: b"})
	s.Patch(t, "v1", "ConfigMap", "wait/child", fmt.Sprintf(
		`{"metadata": {"ownerReferences": [{"apiVersion": "v1", "kind": "ConfigMap", "name": "owner", "uid": %q}]}}`,
		s.Get(t, "v1", "ConfigMap", "wait/owner").GetUID()))
	s.Apply(t, "{apiVersion: v1, kind: Secret, metadata: {name: busy, namespace: wait}}")
	write(t, s.dir, "1-a.yaml", `steps:
  - {resource: cm, labels: site=wait, name: owner, with: {secrets: {resource: secrets}}, wait: '$secrets == []'}
  - {resource: cm, namespace: wait, name: owner, delete: orphan}
  - {resource: cm, namespace: wait, name: owner, wait: . == null}`)
	// The wait reads its lists and then the object, so the Secret goes only after it was seen to exist.
	proxy := s.Proxy(t,
		testbed.Before(http.MethodGet, "/configmaps/owner", func() { s.Delete(t, "v1", "Secret", "wait/busy") }))

	binary.OK(t, proxy.Kubeconfig, s.args("up")...)
	assert.Nil(t, s.data("owner"))
	assert.Empty(t, s.Get(t, "v1", "ConfigMap", "wait/child").GetOwnerReferences())
}

func TestAnUndoneEditOfValuesIsPending(t *testing.T) {
	s := newSite(t, "undone")
	const release = `{apiVersion: helm.toolkit.fluxcd.io/v2, kind: HelmRelease,
  metadata: {name: app, namespace: undone,
    labels: {kustomize.toolkit.fluxcd.io/name: apps, kustomize.toolkit.fluxcd.io/namespace: flux}},
  spec: {interval: 1m, chartRef: {kind: HelmChart, name: app}, values: {old: 1, other: 2}}}`
	s.Apply(t, release)
	write(t, s.dir, "1-a.yaml", "deferrable: true\nsteps: [{resource: hr, namespace: undone, values: del(.old)}]")
	assert.Contains(t, s.run("up").Expect(t, 0).Stdout, "remove .spec.values.old")

	s.Apply(t, release)
	assert.Contains(t, s.run("up").Expect(t, 0).Output(), "has undone that")
}
