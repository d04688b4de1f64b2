// Package values_test runs migration 36 against the real HelmRelease CRD.
package values_test

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"helm.sh/helm/v3/pkg/chart"
	"helm.sh/helm/v3/pkg/release"
	"helm.sh/helm/v3/pkg/storage"
	"helm.sh/helm/v3/pkg/storage/driver"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/yaml"

	"github.com/cozystack/cozymigrate/e2e/internal/binary"
	"github.com/cozystack/cozymigrate/e2e/internal/platform"
	"github.com/cozystack/cozymigrate/internal/testbed"
)

const ns = "tenant"

var (
	shared = testbed.Shared[*testbed.Cluster]{Start: func(t testbed.T) *testbed.Cluster {
		c := testbed.Start(t, testbed.Options{})
		c.InstallFlux(t)
		platform.SetVersion(t, c, platform.Namespace, "36")
		c.Namespace(t, ns)
		return c
	}}
)

type site struct {
	*testbed.Cluster
	t     *testing.T
	proxy *testbed.Proxy
}

func newSite(t *testing.T) *site {
	c := shared.Turn(t) // the migration covers the whole cluster
	restore := c.Snapshot(t)
	t.Cleanup(func() { restore(t) })
	return &site{c, t, c.Proxy(t, nil)}
}

func (s *site) app(name, spec string) { platform.Release(s.t, s.Cluster, "Kubernetes", ns, name, spec) }

func (s *site) secret(name, key, document string) {
	s.Applyf(s.t, `{apiVersion: v1, kind: Secret, metadata: {name: %s, namespace: %s}, data: {%s: %q}}`,
		name, ns, key, base64.StdEncoding.EncodeToString([]byte(document)))
}

func (s *site) document(name, key string) string {
	secret, err := s.Client.CoreV1().Secrets(ns).Get(s.t.Context(), name, metav1.GetOptions{})
	require.NoError(s.t, err)
	return string(secret.Data[key])
}

func (s *site) expectSpec(name, field, want string) {
	s.t.Helper()
	app := s.Get(s.t, platform.FluxAPI, "HelmRelease", ns+"/"+name)
	value, _, err := unstructured.NestedFieldNoCopy(app.Object, "spec", field)
	require.NoError(s.t, err)
	got, err := yaml.Marshal(value)
	require.NoError(s.t, err)
	assert.YAMLEq(s.t, want, string(got))
}

// record stores a revision of a Helm release, as Helm itself does.
func (s *site) record(name string, revision int, status release.Status, c chart.Chart, given map[string]any) {
	c.Metadata = &chart.Metadata{Name: "kubernetes", Version: fmt.Sprint(revision, ".0.0")}
	records := storage.Init(driver.NewSecrets(s.Client.CoreV1().Secrets(ns)))
	require.NoError(s.t, records.Create(&release.Release{
		Name: name, Version: revision, Info: &release.Info{Status: status}, Chart: &c, Config: given,
	}))
}

func (s *site) run(command string) binary.Migration {
	s.t.Helper()
	result := binary.OK(s.t, s.proxy.Kubeconfig, command, "--target=37", "-o", "json")
	assert.NotContains(s.t, result.Output(), "hunter2")
	assert.NotContains(s.t, fmt.Sprint(s.Raw(s.t, "configmaps/"+platform.Namespace), s.Raw(s.t, "events/")), "hunter2")
	var report binary.Report
	result.Decode(s.t, &report)
	return report.Migrations[0]
}

func TestTheKeyGoesFromEveryPlaceThatFluxReads(t *testing.T) {
	s := newSite(t)
	s.app("inline", `values: {storageClass: replicated, id: 1234567890123456789, unset: null, `+
		`nodeGroups: {md0: {storageClass: local}}}, valuesFrom: [{kind: Secret, name: cozystack-values}]`)
	s.app("sources", `valuesFrom: [{kind: Secret, name: hand-made}, `+
		`{kind: ConfigMap, name: json, valuesKey: a.json}, {kind: ConfigMap, name: json, valuesKey: b.yaml}, `+
		`{kind: Secret, name: single, valuesKey: class, targetPath: storageClass}, `+
		`{kind: Secret, name: single, valuesKey: class, targetPath: storageClassName}, `+
		`{kind: Secret, name: absent, optional: true}, {kind: Secret, name: odd}]`)
	s.app("second-reader", `valuesFrom: [{kind: Secret, name: hand-made}]`)
	platform.Release(t, s.Cluster, "Postgres", ns, "db", `values: {storageClass: local}`)
	const before = "# mine\r\npassword:   hunter2\r\n\r\n"
	const after = "note: >\r\n  folded\r\n  text\r\nbase: &b {id: 1234567890123456789}\r\nmd0:\r\n    <<: *b\r\n"
	s.secret("hand-made", "values.yaml", before+"storageClass: fast # old\r\n"+after)
	s.secret("cozystack-values", "values.yaml", "storageClass: shared\n")
	s.secret("single", "class", "local")
	s.secret("odd", "values.yaml", "storageClass: {password: hunter2}\n")
	s.Apply(t, `
apiVersion: v1
kind: ConfigMap
metadata: {name: json, namespace: tenant,
  labels: {kustomize.toolkit.fluxcd.io/name: apps, kustomize.toolkit.fluxcd.io/namespace: flux-system}}
data: {a.json: '{"a": 1,  "storageClass": "nvme"}', b.yaml: "storageClass: hdd\nb: 2\n", unread: "storageClass: x"}`)

	plan := s.run("plan")
	assert.Equal(t, binary.Counts{Planned: 5, Skipped: 1}, plan.Counts)
	assert.Equal(t, `remove storageClass: "replicated" from spec.values`, plan.Change("inline").Action)
	assert.Contains(t, fmt.Sprint(plan.Change("json").Warnings), "from Git, which will put the key back")

	assert.Equal(t, binary.Counts{Done: 5, Skipped: 1}, s.run("up").Counts)
	s.expectSpec("inline", "values", `{id: 1234567890123456789, unset: null, nodeGroups: {md0: {storageClass: local}}}`)
	s.expectSpec("db", "values", `{storageClass: local}`)
	s.expectSpec("sources", "valuesFrom", `[{kind: Secret, name: hand-made},
  {kind: ConfigMap, name: json, valuesKey: a.json}, {kind: ConfigMap, name: json, valuesKey: b.yaml},
  {kind: Secret, name: single, valuesKey: class, targetPath: storageClassName},
  {kind: Secret, name: absent, optional: true}, {kind: Secret, name: odd}]`)
	assert.Equal(t, before+after, s.document("hand-made", "values.yaml"))
	assert.Equal(t, "storageClass: shared\n", s.document("cozystack-values", "values.yaml"))
	assert.Equal(t, map[string]any{"a.json": `{"a": 1}`, "b.yaml": "b: 2\n", "unread": "storageClass: x"},
		s.Get(t, "v1", "ConfigMap", ns+"/json").Object["data"])

	history := binary.OK(t, s.Kubeconfig, "history").Stdout
	for _, kept := range []string{`"replicated"`, `"fast"`, `"nvme"`, `"hdd"`, "Secret/single key class", "from Git"} {
		assert.Contains(t, history, kept)
	}
}

func TestWhatCannotBeEditedIsPendingAndTheOthersGoOn(t *testing.T) {
	s := newSite(t)
	documents := map[string][2]string{
		"broken":    {"password: [hunter2\nstorageClass: x\n", "not valid YAML"},
		"immutable": {"storageClass: x\n", "immutable"},
		"shared":    {"storageClass: x\n", "HelmRelease/tenant/db"},
		"huge":      {"storageClass: x\na: " + strings.Repeat("x", 600<<10), "larger than 512 KiB"},
		"deep":      {"storageClass: x\na: " + strings.Repeat("[", 150) + strings.Repeat("]", 150), "nested more than 100"},
		"denied":    {"storageClass: x\n", "ValidatingAdmissionPolicy 'tenant'"},
	}
	for name, d := range documents {
		s.secret(name, "values.yaml", d[0])
		s.app("for-"+name, fmt.Sprintf(`values: {storageClass: x}, valuesFrom: [{kind: Secret, name: %s}]`, name))
	}
	s.app("for-missing", `valuesFrom: [{kind: Secret, name: missing}, {kind: Secret, name: "../\e[2J"}]`)
	s.Patch(t, "v1", "Secret", ns+"/immutable", `{"immutable":true}`)
	platform.Release(t, s.Cluster, "Postgres", ns, "db", `valuesFrom: [{kind: Secret, name: shared}]`)
	s.Deny(t, ns, "secrets", "UPDATE", "request.name != 'denied'", func() error {
		_, err := s.Client.CoreV1().Secrets(ns).Patch(t.Context(), "denied", types.MergePatchType, []byte("{}"),
			metav1.PatchOptions{DryRun: []string{"All"}})
		return err
	})

	strict := binary.Run(t, s.Kubeconfig, "up", "--strict").Expect(t, 3)
	assert.NotContains(t, strict.Output(), "\x1b")
	assert.Equal(t, "36", platform.Version(t, s.Cluster, platform.Namespace))
	result := s.run("up")
	assert.Equal(t, "37", platform.Version(t, s.Cluster, platform.Namespace))
	assert.Equal(t, binary.Counts{Pending: 8}, result.Counts)
	assert.Contains(t, result.Change("missing").Reason, "is missing")
	for name, d := range documents {
		assert.Contains(t, result.Change(name).Reason, d[1], name)
		assert.Equal(t, d[0], s.document(name, "values.yaml"), name)
		s.expectSpec("for-"+name, "values", "{}")
	}

	s.secret("broken", "values.yaml", "a: 1\nstorageClass: x\n")
	assert.Equal(t, binary.Counts{Done: 1, Pending: 7}, s.run("up").Counts, "a later run retries")
}

func TestAKeyThatTheDeployedChartDeclaresStays(t *testing.T) {
	s := newSite(t)
	record := func(name string, revision int, status release.Status, c chart.Chart) {
		s.record(name, revision, status, c, nil)
	}
	old := chart.Chart{Values: map[string]any{"storageClass": "replicated"}}
	s.app("old", `values: {storageClass: x}, valuesFrom: [{kind: Secret, name: of-old}]`)
	s.secret("of-old", "values.yaml", "storageClass: x\n")
	record("old", 1, release.StatusDeployed, old)
	record("old", 2, release.StatusFailed, chart.Chart{})
	s.app("schema", `releaseName: renamed, values: {storageClass: x}`)
	record("renamed", 1, release.StatusDeployed,
		chart.Chart{Schema: []byte(`{"properties":{"storageClass":{"type":"string"}}}`)})
	s.app("upgraded", `values: {storageClass: x}`)
	record("upgraded", 1, release.StatusSuperseded, old)
	record("upgraded", 2, release.StatusDeployed, chart.Chart{})
	s.app("damaged", `values: {storageClass: x}`)
	record("damaged", 1, release.StatusDeployed, chart.Chart{})
	s.Patch(t, "v1", "Secret", ns+"/sh.helm.release.v1.damaged.v1", `{"stringData":{"release":"hunter2"}}`)

	result := s.run("up")
	for _, name := range []string{"old", "of-old", "schema"} {
		assert.Contains(t, result.Change(name).Reason, "still in use", name)
	}
	assert.Contains(t, result.Change("damaged").Reason, "damaged")
	assert.Equal(t, binary.Counts{Done: 1, Pending: 4}, result.Counts)
	s.expectSpec("old", "values", "{storageClass: x}")
}

func TestAnEditMadeMeanwhileSurvivesAndItsValueIsKept(t *testing.T) {
	s := newSite(t)
	s.app("app", `values: {storageClass: first}`)
	s.proxy.Intercept(testbed.Before(http.MethodPatch, "/helmreleases/", func() {
		s.Patch(t, platform.FluxAPI, "HelmRelease", ns+"/app", `{"spec":{"values":{"storageClass":"second","late":true}}}`)
	}))
	assert.Equal(t, binary.Counts{Done: 1}, s.run("up").Counts)
	s.expectSpec("app", "values", "{late: true}")
	assert.Contains(t, binary.OK(t, s.Kubeconfig, "history").Stdout, `"second"`)
}

func TestAKeyThatIsPutBackEachTimeIsPending(t *testing.T) {
	s := newSite(t)
	s.app("app", `values: {storageClass: x}`)
	s.proxy.Intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if testbed.Matches(r, http.MethodGet, "/helmreleases") {
			s.app("app", `values: {storageClass: x}`)
		}
		next.ServeHTTP(w, r)
	})
	result := s.run("up")
	assert.Equal(t, "pending", result.Outcome)
	assert.Contains(t, fmt.Sprint(result.Changes), "field manager testbed has undone that")
}

func TestAKeyThatASourcePutsBackLaterIsPendingAndNotRemovedAgain(t *testing.T) {
	s := newSite(t)
	const fromGit = `{"metadata":{"labels":{"kustomize.toolkit.fluxcd.io/name":"apps"}},` +
		`"spec":{"values":{"storageClass":"x"}}}`
	s.app("app", `values: {a: 1}`)
	s.Patch(t, platform.FluxAPI, "HelmRelease", ns+"/app", fromGit)
	assert.Equal(t, binary.Counts{Done: 1}, s.run("up").Counts)
	app := s.Get(t, platform.FluxAPI, "HelmRelease", ns+"/app")
	assert.Empty(t, app.GetAnnotations(), "no marker is left")

	var tally testbed.Tally
	s.proxy.Intercept(tally.Count)
	binary.OK(t, s.proxy.Kubeconfig, "up", "--target=37")
	assert.Zero(t, tally.Writes.Load(), "a look that finds nothing writes nothing")

	s.Patch(t, platform.FluxAPI, "HelmRelease", ns+"/app", fromGit)
	for range 2 {
		binary.OK(t, s.Kubeconfig, "up", "--target=37", "--strict")
		result := s.run("up")
		assert.Equal(t, binary.Counts{Pending: 1}, result.Counts)
		assert.Contains(t, result.Change("app").Reason, "Flux Kustomization /apps from Git has undone that")
		s.expectSpec("app", "values", "{a: 1, storageClass: x}")
	}

	assert.Contains(t, s.run("up").Change("app").Remedy, "`run 36` makes it again")
	binary.OK(t, s.Kubeconfig, "run", "36")
	s.expectSpec("app", "values", "{a: 1}")
	assert.Zero(t, binary.JSON[binary.Status](t, s.Kubeconfig, "status").PendingCount)
}

func TestPreserveValuesIsNamedForAsLongAsHelmKeepsTheKey(t *testing.T) {
	s := newSite(t)
	s.app("app", `upgrade: {preserveValues: true}, values: {storageClass: x}`)
	s.record("app", 1, release.StatusDeployed, chart.Chart{}, map[string]any{"storageClass": "x"})
	result := s.run("up")
	assert.Equal(t, binary.Counts{Done: 1, Pending: 1}, result.Counts)
	assert.Contains(t, fmt.Sprint(result.Changes[0].Warnings), "preserveValues")
	assert.Contains(t, result.Changes[1].Remedy, "set spec.upgrade.preserveValues to false")

	s.record("app", 2, release.StatusDeployed, chart.Chart{}, nil)
	assert.Zero(t, s.run("up").Counts)
}

func TestAKeyThatBlocksTheUpgradeIsNotWaitedFor(t *testing.T) {
	s := newSite(t)
	for name, message := range map[string]string{
		"old-helm": "- (root): Additional property storageClass is not allowed",
		"new-helm": "- at '': additional properties 'storageClass' not allowed",
		"nested":   "- at '/md0': additional properties 'storageClass' not allowed",
	} {
		s.app(name, `values: {storageClass: x}`)
		s.record(name, 1, release.StatusDeployed, chart.Chart{Values: map[string]any{"storageClass": ""}}, nil)
		s.Patch(t, platform.FluxAPI, "HelmRelease", ns+"/"+name, fmt.Sprintf(`{"status":{"conditions":[{"type":"Ready",
"status":"False","reason":"UpgradeFailed","lastTransitionTime":"2026-01-01T00:00:00Z","message":%q}]}}`,
			message), "status")
	}
	result := s.run("up")
	assert.Equal(t, binary.Counts{Done: 2, Pending: 1}, result.Counts)
	assert.Contains(t, result.Change("nested").Remedy, "remove it by hand")
}
