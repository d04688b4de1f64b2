package helm

import (
	"fmt"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cozystack/cozymigrate/e2e/internal/binary"
	"github.com/cozystack/cozymigrate/e2e/internal/platform"
	"github.com/cozystack/cozymigrate/internal/testbed"
)

// findings runs check, which must write nothing, and returns what it found by "finding:object's name".
func (s site) findings(code int, args ...string) map[string]binary.Item {
	s.t.Helper()
	before := s.Raw(s.t, "secrets/")
	found := map[string]binary.Item{}
	for _, item := range s.job(code, append([]string{"check"}, args...)...).Changes {
		if item.Outcome == "pending" {
			assert.NotEmpty(s.t, item.Remedy)
			found[item.Code+":"+item.Name] = item
		}
	}
	assert.Equal(s.t, before, s.Raw(s.t, "secrets/"))
	return found
}

// upgradeFlags check the upgrade of a release to a manifest.
func (s site) upgradeFlags(release, manifest string) []string {
	file := filepath.Join(s.t.TempDir(), "next.yaml")
	s.must(os.WriteFile(file, []byte(manifest), 0o600))
	return []string{"--release", s.namespace + "/" + release, "-f", file}
}

func names(findings map[string]binary.Item) []string { return slices.Sorted(maps.Keys(findings)) }

func workload(kind, name, app string) string {
	return fmt.Sprintf(`
apiVersion: apps/v1
kind: %s
metadata: {name: %s}
spec:
  selector: {matchLabels: {app: %s}}
  template: {metadata: {labels: {app: %[3]s}}, spec: {containers: [{name: app, image: app}]}}`, kind, name, app)
}

func claim(name string) string {
	return fmt.Sprintf(`
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: %s}
spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}`, name)
}

func TestCheckOfTheCluster(t *testing.T) {
	s := newSite(t, shared.Turn(t))
	s.must(helm3{}.deploy(s, "old", data))
	s.must(helm4{}.deploy(s, "stuck", other))
	s.must(helm4{}.deploy(s, "stuck", other))
	s.must(helm3{}.deploy(s, "damaged", ""))
	s.must(helm3{}.deploy(s, "damaged", ""))
	s.patchRecord("damaged", 1, `{"stringData":{"release":"no upgrade reads this one"}}`)
	assert.Empty(t, s.findings(0))

	s.annotate("ConfigMap", "data", "meta.helm.sh/release-name", "new")
	s.patchRecord("stuck", 1, `{"metadata":{"labels":{"status":"deployed"}}}`)
	s.patchRecord("stuck", 2, `{"metadata":{"labels":{"status":"pending-upgrade"}}}`)
	s.patchRecord("damaged", 2, `{"stringData":{"release":"`+password+`"}}`)
	s.Applyf(t, `
apiVersion: v1
kind: ConfigMap
metadata: {name: r.v1, namespace: %s, labels: {owner: helm, name: r, version: "1", status: deployed}}`, s.namespace)
	found := s.findings(3)
	assert.Equal(t, []string{
		"OwnedElsewhere:data", "PendingRelease:stuck", "UnreadableRecord:damaged", "UnreadableRecord:r",
	}, names(found))

	one := "--skip=UnreadableRecord:Release/" + s.namespace + "/damaged"
	assert.Equal(t, []string{"UnreadableRecord:r"}, names(s.findings(3, one, "--skip=OwnedElsewhere,PendingRelease")))

	// The remedies work.
	assert.Contains(t, found["PendingRelease:stuck"].Remedy, "helm rollback stuck 1 --namespace "+s.namespace)
	s.must(helm4{}.rollback(s, "stuck", 1))
	s.annotate("ConfigMap", "data", "helm.sh/resource-policy", "keep")
	s.must(helm3{}.deploy(s, "old", ""))
	assert.NotNil(t, s.configMap("data"))
	assert.Empty(t, s.findings(0, "--skip=UnreadableRecord"))
}

func TestCheckNeverTakesSilenceForFine(t *testing.T) {
	s := newSite(t, shared.Turn(t))
	w := s.newWidgets()
	s.must(helm3{}.deploy(s, "app", documents(data, w.manifest("v1alpha1"))))

	denied := s.through(testbed.Failing(http.MethodGet, "/widgets", http.StatusForbidden, "forbidden"))
	assert.Equal(t, []string{"CouldNotTell:" + w.Name()}, names(denied.findings(3)))
	assert.Equal(t, []string{"CouldNotTell:w"}, names(denied.findings(3, s.upgradeFlags("app", data)...)))
	s.through(testbed.Failing(http.MethodGet, "/secrets", http.StatusForbidden, "no")).run("check").Expect(t, 1)

	w.drop()
	s.breakDiscovery(w.Group)
	defer s.mendDiscovery(w.Group)
	assert.Equal(t, []string{"CouldNotTell:app"}, names(s.findings(3)))
}

func TestCheckNamesWhatAnUpgradeWouldDelete(t *testing.T) {
	eachJudge(t, func(t *testing.T, s site, h judge) {
		w := s.newWidgets()
		s.must(h.deploy(s, "app", documents(
			workload("StatefulSet", "db", "db"), claim("lost"), claim("kept"), claim("hooked"), w.manifest("v1"), data,
			fmt.Sprintf("{apiVersion: v1, kind: Namespace, metadata: {name: %s-extra}}", s.namespace),
		)))
		s.annotate("PersistentVolumeClaim", "kept", "helm.sh/resource-policy", "keep")
		next := documents(
			workload("StatefulSet", "database", "db"),
			strings.Replace(claim("hooked"), "hooked", "hooked, annotations: {helm.sh/hook: pre-install}", 1),
		)
		rendered, err := helm4{}.run(s, "template", "app", s.chart(next))
		s.must(err)

		found := s.findings(3, s.upgradeFlags("app", rendered)...)

		assert.Equal(t, []string{
			"DeletesData:db", "DeletesData:hooked", "DeletesData:lost",
			"DeletesData:" + s.namespace + "-extra", "DeletesData:w",
		}, names(found))
		assert.Nil(t, s.Get(t, "apps/v1", "StatefulSet", s.namespace+"/database"))
		s.must(h.deploy(s, "app", next))
		for _, item := range found {
			apiVersion := map[string]string{"StatefulSet": "apps/", "Widget": w.Group + "/"}[item.Kind] + "v1"
			left := s.Get(t, apiVersion, item.Kind, item.Namespace+"/"+item.Name)
			assert.True(t, left == nil || left.GetDeletionTimestamp() != nil, "Helm spared %s", item.Name)
		}
		assert.Nil(t, s.Get(t, "v1", "PersistentVolumeClaim", s.namespace+"/kept").GetDeletionTimestamp())
	})
}

func TestCheckAgreesWithHelmOnWhatIsRefused(t *testing.T) {
	otherWith := func(field string) string { return strings.Replace(other, "name: other", "name: other, "+field, 1) }
	probed := func(probe string) string {
		with := "image: app, readinessProbe: {" + probe + ": {port: 80}}"
		return strings.Replace(workload("Deployment", "web", "web"), "image: app", with, 1)
	}
	eachJudge(t, func(t *testing.T, s site, h judge) {
		s.must(h.deploy(s, "app", documents(probed("httpGet"), other)))
		s.must(h.deploy(s, "neighbour", data))

		for _, step := range []struct{ next, finding, reason string }{
			// Merged without the old revision, the probe would have two handlers.
			{next: documents(probed("tcpSocket"), other)},
			{workload("Deployment", "web", "renamed"), "Refused:web", "spec.selector"},
			{otherWith("labels: {a: " + password + "!}"), "Refused:other", "metadata.labels"},
			{otherWith("namespace: missing"), "Refused:other", "namespace"},
			{data, "NotAdoptable:data", "neighbour"},
			{"{apiVersion: example.org/v1, kind: Gadget, metadata: {name: g}}", "UnservedKind:g", "example.org/v1"},
		} {
			if step.finding == "" {
				assert.Empty(t, s.findings(0, s.upgradeFlags("app", step.next)...))
				s.must(h.deploy(s, "app", step.next))
				continue
			}
			found := s.findings(3, s.upgradeFlags("app", step.next)...)
			assert.Equal(t, []string{step.finding}, names(found))
			assert.Contains(t, found[step.finding].Reason, step.reason)
			assert.Error(t, h.deploy(s, "app", step.next), step.finding)
		}
	})
}

func TestCheckNamesAConflictOfServerSideApply(t *testing.T) {
	s := newSite(t, shared.Turn(t))
	s.must(helm4{}.deploy(s, "app", data))
	s.Patch(t, "v1", "ConfigMap", s.namespace+"/data", `{"data":{"rows":"edited"}}`)

	assert.Contains(t, s.findings(3, s.upgradeFlags("app", data)...)["Refused:data"].Reason, ".data.rows")
	assert.ErrorContains(t, helm4{}.deploy(s, "app", data), "conflict")
}

func TestCheckNamesAVersionThatIsDroppedWhileInUse(t *testing.T) {
	s := newSite(t, shared.Turn(t))
	w := widgets{platform.Widgets{Cluster: s.Cluster, Group: "dropped.example.com"}, s, "dropped.example.com/v1alpha1"}
	crd := func(versions ...string) string {
		for i, version := range versions {
			versions[i] = fmt.Sprintf("{name: %s, served: true, storage: %t, schema: {openAPIV3Schema: "+
				"{type: object, x-kubernetes-preserve-unknown-fields: true}}}", version, version == "v1")
		}
		return fmt.Sprintf(`
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: %s}
spec: {group: %s, scope: Namespaced, names: {plural: widgets, kind: Widget}, versions: [%s]}`,
			w.Name(), w.Group, strings.Join(versions, ", "))
	}
	s.must(helm3{}.deploy(s, "crds", crd("v1alpha1", "v1")))
	s.Get(t, w.old, "Widget", "default/wait-until-served")
	w.Age(t)
	dropping := s.upgradeFlags("crds", crd("v1"))
	assert.Empty(t, s.findings(0, dropping...))

	s.must(helm3{}.deploy(s, "user", w.manifest("v1alpha1")))
	found := s.findings(3, dropping...)
	require.Equal(t, []string{"DropsUsedVersion:" + w.old}, names(found))
	assert.Contains(t, found["DropsUsedVersion:"+w.old].Reason, "Release/"+s.namespace+"/user")

	s.job(0, "retire", w.old, "--strict")
	assert.Empty(t, s.findings(0, dropping...))

	moved := s.upgradeFlags("crds", "---\n# Source: app/crds/widgets.yaml\n"+crd("v1alpha1", "v1"))
	assert.Equal(t, []string{"DeletesData:" + w.Name()}, names(s.findings(3, moved...)))
}

func TestCheckSendsNoDryRunToAnAggregatedAPI(t *testing.T) {
	s := newSite(t, shared.Turn(t))
	w := s.newWidgets()
	s.must(helm3{}.deploy(s, "app", w.manifest("v1")))
	var sent atomic.Int32
	aggregated := s.through(func(reply http.ResponseWriter, r *http.Request, next http.Handler) {
		if r.Method != http.MethodGet {
			sent.Add(1)
		}
		if testbed.Matches(r, http.MethodGet, "/apiservices/v1."+w.Group) {
			reply.Header().Set("Content-Type", "application/json")
			fmt.Fprint(reply, `{"kind":"APIService","spec":{"service":{"name":"api"}}}`)
			return
		}
		next.ServeHTTP(reply, r)
	})

	assert.Empty(t, aggregated.findings(0, s.upgradeFlags("app", w.manifest("v1"))...))
	changed := s.upgradeFlags("app", strings.Replace(w.manifest("v1"), "size: 1", "size: 2", 1))
	assert.Equal(t, []string{"CouldNotTell:w"}, names(aggregated.findings(3, changed...)))
	assert.Zero(t, sent.Load())
}

func TestCheckFetchesOnlyTheRevisionsInUse(t *testing.T) {
	s := newSite(t, shared.Turn(t))
	s.fill(3, 10)
	fetched := &recordCount{}

	assert.Empty(t, s.through(fetched.intercept).findings(0))

	assert.EqualValues(t, 3, fetched.Load())
}

func TestCheckReadsStandardInputAndRefusesBadInput(t *testing.T) {
	s := newSite(t, shared.Turn(t))
	s.must(helm3{}.deploy(s, "app", claim("lost")))
	self, err := os.Executable()
	s.must(err)
	piped := func(manifest string) binary.Result {
		env := []string{asRunner + "=1", "KUBECONFIG=" + s.Kubeconfig}
		const script = `printf %s "$1" | "$2" check --release "$3" -f -`
		return binary.Exec(t, env, "/bin/sh", "-c", script, "sh", manifest, self, s.namespace+"/app").Wait()
	}

	skip := "--skip DeletesData:PersistentVolumeClaim/" + s.namespace + "/lost"
	assert.Contains(t, piped(other).Expect(t, 3).Stdout, skip)
	assert.Contains(t, piped("").Expect(t, 2).Stderr, "no object")
	assert.NotContains(t, piped("password: "+password).Expect(t, 2).Stderr, password)
	assert.Equal(t, []string{"NoSuchRelease:typo"}, names(s.findings(3, s.upgradeFlags("typo", other)...)))
	for _, args := range [][]string{
		{"check", "--release=a/b"}, {"check", "-f=-"}, {"check", "--release=b", "-f=-"}, {"check", "--skip=Everything"},
		{"check", "--release=a/b", "-f=missing.yaml"}, {"retire"}, {"retire", "example.com"}, {"retire", "a/b/c"},
	} {
		s.run(args...).Expect(t, 2)
	}
}

func TestCheckNamesAnUnknownFieldOfANewObjectAndAnUnservedHook(t *testing.T) {
	s := newSite(t, shared.Turn(t))
	s.must(helm4{}.deploy(s, "app", data))
	unknown := strings.Replace(other, "stringData", "strungData", 1)
	const hook = "{apiVersion: example.org/v1, kind: Gadget, metadata: {name: g, annotations: {helm.sh/hook: test}}}"

	found := s.findings(3, s.upgradeFlags("app", documents(unknown, hook))...)

	assert.Equal(t, []string{"Refused:other", "UnservedKind:g"}, names(found))
	assert.Error(t, helm4{}.deploy(s, "app", unknown))
}

func TestCheckWithholdsWhatAdmissionSays(t *testing.T) {
	s := newSite(t, shared.Turn(t))
	s.must(helm3{}.deploy(s, "app", data))
	denied := s.through(func(reply http.ResponseWriter, r *http.Request, next http.Handler) {
		if r.Method != http.MethodPatch {
			next.ServeHTTP(reply, r)
			return
		}
		reply.Header().Set("Content-Type", "application/json")
		reply.WriteHeader(http.StatusForbidden)
		fmt.Fprintf(reply, `{"apiVersion":"v1","kind":"Status","status":"Failure","code":403,"message":%q}`,
			`admission webhook "guard" denied the request: `+password)
	})

	assert.Contains(t, denied.findings(3, s.upgradeFlags("app", data)...)["Refused:data"].Reason, "withheld")
}

func TestCheckPassesTheUpgradeThatLetsGoOfAnothersObject(t *testing.T) {
	s := newSite(t, shared.Turn(t))
	s.must(helm3{}.deploy(s, "app", data))
	s.annotate("ConfigMap", "data", "meta.helm.sh/release-name", "new")
	assert.Equal(t, []string{"OwnedElsewhere:data"}, names(s.findings(3, s.upgradeFlags("app", other)...)))

	s.annotate("ConfigMap", "data", "helm.sh/resource-policy", "keep")
	assert.Empty(t, s.findings(0, s.upgradeFlags("app", other)...))
}

func TestATenantThatIsNotFoundIsNotFine(t *testing.T) {
	s := newSite(t, shared.Turn(t))
	assert.Contains(t, s.findings(3, "--in=tenants", "--tenants=typo"), "CouldNotTell:typo")
	s.job(3, "retire", "example.org/v1", "--dry-run", "--exit-code", "--in=tenants", "--tenants=typo")
	s.job(3, "storage-versions", "--dry-run", "--exit-code", "--in=tenants", "--tenants=typo")
}
