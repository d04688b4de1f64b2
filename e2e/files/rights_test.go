package files

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"sigs.k8s.io/yaml"

	"github.com/cozystack/cozymigrate/e2e/internal/binary"
	"github.com/cozystack/cozymigrate/e2e/internal/helm"
	"github.com/cozystack/cozymigrate/e2e/internal/node"
	"github.com/cozystack/cozymigrate/internal/testbed"
)

type rules struct{ ExtraRules, NamespaceRules []rbacv1.PolicyRule }

func printedRules(t *testing.T, dir string) (printed rules) {
	require.NoError(t,
		yaml.UnmarshalStrict([]byte(offline(t, "rbac", "--migrations", dir).Expect(t, 0).Stdout), &printed))
	return printed
}

func TestTheExampleUpgradesThroughItsHookUnderThePrintedRules(t *testing.T) {
	s := newSite(t, "notes")
	runner := node.Run(t, s.Cluster)
	root, err := binary.Root()
	require.NoError(t, err)
	example := filepath.Join(root, "examples", "notes")

	var values struct{ Cozymigrate struct{ RBAC rules } }
	text, err := os.ReadFile(filepath.Join(example, "v2", "values.yaml"))
	require.NoError(t, err)
	require.NoError(t, yaml.Unmarshal(text, &values))
	require.Equal(t, printedRules(t, filepath.Join(example, "v2", "migrations")), values.Cozymigrate.RBAC)

	release := helm.Release{Cluster: s.Cluster, Namespace: "notes", Name: "notes", Chart: filepath.Join(example, "v1")}
	release.Deploy(t, "replicas: 0")
	s.Patch(t, "v1", "ConfigMap", "notes/notes-settings", `{"data": {"title": "Recipes"}}`)
	s.Apply(t, `{apiVersion: v1, kind: ConfigMap, metadata: {name: pancakes, namespace: notes,
  labels: {notebook: breakfast}}}`)

	// This is what `helm dependency build` does.
	release.Chart = t.TempDir()
	require.NoError(t, os.CopyFS(release.Chart, os.DirFS(filepath.Join(example, "v2"))))
	ours := helm.Release{Chart: "cozymigrate"}.Path(t)
	require.NoError(t, os.CopyFS(filepath.Join(release.Chart, "charts", "cozymigrate"), os.DirFS(ours)))
	if err := release.TryDeploy(t, "{replicas: 0, cozymigrate: {migrations: {retries: 0}}}"); err != nil {
		t.Fatalf("%v\n%s", err, runner.Logs(runner.Pods(t, "notes", "notes-cozymigrate-hook")...))
	}

	assert.Equal(t, map[string]any{"siteTitle": "Recipes"}, s.data("notes-settings"))
	assert.Equal(t, map[string]string{"notes.example.com/notebook": "breakfast"},
		s.Get(t, "v1", "ConfigMap", "notes/pancakes").GetLabels())
	assert.Equal(t, map[string]any{"version": "3"}, s.data("notes-notes-version"))
}

// recordKeeping is what the chart grants to every run, but for the names of the ConfigMaps.
var recordKeeping = []rbacv1.PolicyRule{
	{APIGroups: []string{""}, Resources: []string{"configmaps", "events"}, Verbs: []string{"get", "create", "update"}},
	{APIGroups: []string{"coordination.k8s.io"}, Resources: []string{"leases"},
		Verbs: []string{"get", "create", "update"}},
}

// underPrintedRules returns a kubeconfig for a new account that may do only what `rbac` prints, and keep records.
func (s site) underPrintedRules(account string) string {
	printed := printedRules(s.t, s.dir)
	cluster, _ := json.Marshal(printed.ExtraRules)
	local, _ := json.Marshal(append(printed.NamespaceRules, recordKeeping...))
	s.Applyf(s.t, `
{apiVersion: v1, kind: ServiceAccount, metadata: {name: %[1]s, namespace: %[2]s}}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: %[1]s}, rules: %[3]s}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: %[1]s},
  roleRef: {kind: ClusterRole, name: %[1]s}, subjects: [{kind: ServiceAccount, name: %[1]s, namespace: %[2]s}]}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: %[1]s, namespace: %[2]s}, rules: %[4]s}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: %[1]s, namespace: %[2]s},
  roleRef: {kind: Role, name: %[1]s}, subjects: [{kind: ServiceAccount, name: %[1]s, namespace: %[2]s}]}`,
		account, s.namespace, cluster, local)
	config := s.As(s.t, s.namespace, account)
	testbed.Eventually(s.t, "the roles to be in force", func() error {
		_, err := kubernetes.NewForConfigOrDie(config).CoreV1().ConfigMaps(s.namespace).
			Get(s.t.Context(), "cozystack-version", metav1.GetOptions{})
		return err
	})
	return testbed.KubeconfigFile(s.t, config)
}

// Each verb has an account of its own, so that none can lean on the rights of another.
func TestEachVerbRunsUnderThePrintedRules(t *testing.T) {
	s := newSite(t, "rights")
	s.Namespace(t, "shop")
	old := helm.Release{Cluster: s.Cluster, Namespace: "shop", Name: "old", Chart: t.TempDir()}
	write(t, old.Chart, "Chart.yaml", "{apiVersion: v2, name: old, version: 1.0.0}")
	for _, name := range []string{"kept", "moved", "dropped"} {
		write(t, old.Chart, "templates/"+name+".yaml",
			"{apiVersion: v1, kind: ServiceAccount, metadata: {name: "+name+"}}")
	}
	old.Deploy(t, "")
	s.Apply(t, `
{apiVersion: v1, kind: Service, metadata: {name: web, namespace: shop}, spec: {type: LoadBalancer, ports: [{port: 80}]}}
---
{apiVersion: v1, kind: Secret, metadata: {name: values, namespace: shop},
  stringData: {values.yaml: "old: 1\nother: 2\n"}}
---
{apiVersion: helm.toolkit.fluxcd.io/v2, kind: HelmRelease, metadata: {name: app, namespace: shop},
  spec: {interval: 1m, chartRef: {kind: HelmChart, name: app}, values: {old: 1},
    valuesFrom: [{kind: Secret, name: values}]}}`)

	for i, step := range []string{
		`{resource: svc, namespace: shop, name: web, with: {all: {resource: hr}},
		  edit: '.metadata.labels.a = $all[0].kind'}`,
		`{resource: svc, name: web, edit: '.status.loadBalancer.ingress = [{hostname: "a.example.com"}]'}`,
		`{resource: hr, namespace: shop, name: app, values: del(.old)}`,
		`{resource: secrets, namespace: shop, name: values,
		  copy: .metadata.name = "copy" | .kind = "ConfigMap" | del(.type)}`,
		`{create: {apiVersion: v1, kind: Secret, metadata: {name: mine}}}`,
		`{resource: secrets, namespace: $NAMESPACE, name: mine, delete: true}`,
		`{resource: sa, namespace: shop, name: kept, keep: true}`,
		`{resource: sa, namespace: shop, name: moved, handOver: '"new"'}`,
		`{resource: "*.helm.toolkit.fluxcd.io", namespace: shop, delete: true}`,
	} {
		s.dir = t.TempDir()
		write(t, s.dir, fmt.Sprintf("%d-step-%[1]d.yaml", i+1), "steps: ["+step+"]")
		kubeconfig := s.underPrintedRules(fmt.Sprint("step-", i+1))

		planned := binary.JSON[binary.Report](t, kubeconfig, s.args("plan")...).Migrations[0]
		assert.NotContains(t, fmt.Sprint(planned.Unknown), "whether the server will accept", step)
		done := binary.JSON[binary.Report](t, kubeconfig, s.args("up", "--strict")...).Migrations[0]
		assert.Positive(t, done.Counts.Done, step)
		assert.Equal(t, planned.Counts.Planned, done.Counts.Done, step)
	}

	old.Uninstall(t)
	assert.Nil(t, s.Get(t, "v1", "ServiceAccount", "shop/dropped"))
	assert.NotNil(t, s.Get(t, "v1", "ServiceAccount", "shop/kept"))
	moved := s.Get(t, "v1", "ServiceAccount", "shop/moved")
	require.NotNil(t, moved)
	assert.Equal(t, "new", moved.GetAnnotations()["meta.helm.sh/release-name"])
}
