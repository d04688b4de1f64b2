package yamlfile

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

var clusters = schema.GroupResource{Group: "cluster.x-k8s.io", Resource: "clusters"}

func briefly(prefix string, rules []rbacv1.PolicyRule) (lines []string) {
	for _, r := range rules {
		resource := schema.GroupResource{Group: r.APIGroups[0], Resource: r.Resources[0]}
		words := fmt.Sprintln(prefix, strings.Join(r.Verbs, ","), resource, strings.Join(r.ResourceNames, ","))
		lines = append(lines, strings.TrimSpace(words))
	}
	return lines
}

// That these rules are enough is shown on a real server, in e2e/files. This shows that they grant no more.
func TestRulesGrantOnlyWhatTheStepsUse(t *testing.T) {
	const dryRuns = "get apiservices.apiregistration.k8s.io; "
	for steps, want := range map[string]string{
		`{resource: deploy, edit: .spec.paused = true}`:        "get,list,patch deployments.apps",
		`{resource: Pod, edit: .status.reason = "x"}`:          "get,list,patch pods; patch pods/status",
		`{resource: po, edit: .spec.status = "x"}`:             "get,list,patch pods",
		`{resource: ns, name: a, delete: true}`:                "delete,get namespaces a",
		`{resource: cm, name: a, wait: .a}`:                    "list configmaps; get configmaps a",
		`{resource: "*.example.com", labels: a, delete: true}`: dryRuns + "delete,get,list *.example.com",
		`{resource: widgets.v1.example.com, edit: .}`:          dryRuns + "get,list,patch widgets.example.com",

		`{resource: cm, namespace: x, name: a, edit: .}, {resource: cm, namespace: x, name: b, edit: .}`: "" +
			"get,patch configmaps a,b",
		`{resource: cm, namespace: $NAMESPACE, name: a, edit: .}, {resource: cm, wait: .a}`: "" +
			"get,list configmaps; here patch configmaps a",
		`{resource: cm, namespace: $NAMESPACE, with: {a: {resource: pvc}, b: {resource: pv}}, wait: .a}`: "" +
			"list persistentvolumes; here get,list configmaps; here list persistentvolumeclaims",
		`{resource: cm, namespace: $NAMESPACE, name: a, copy: .metadata.name = "b"}`:      "here create,get configmaps",
		`{resource: cm, namespace: $NAMESPACE, name: a, copy: .metadata.namespace = "b"}`: "create,get configmaps",

		`{resource: cm, copy: .kind = "Secret"}`:                        "list configmaps; create,get secrets",
		`{create: {apiVersion: v1, kind: Secret, metadata: {name: a}}}`: "here create secrets; here get secrets a",
		`{resource: hr, namespace: $NAMESPACE, values: del(.a)}`: dryRuns +
			"here get,patch configmaps; here get,patch secrets; " +
			"here get,list,patch helmreleases.helm.toolkit.fluxcd.io",
	} {
		rules, err := mustLoad(t, "1-a.yaml", "steps: ["+steps+"]").Rules(clusters)
		require.NoError(t, err)
		got := append(briefly("", rules.Cluster), briefly("here", rules.Namespace)...)
		assert.Equal(t, want, strings.Join(got, "; "), steps)
		assert.Empty(t, rules.Doubts, steps)
	}
}

func TestAMigrationInTenantsNeedsOnlyToFindThem(t *testing.T) {
	rules, err := mustLoad(t, "1-a.yaml", "in: tenants\nsteps: [{resource: widgets, edit: .}]").Rules(clusters)
	require.NoError(t, err)
	assert.Equal(t, []string{"get secrets", "list clusters.cluster.x-k8s.io"}, briefly("", rules.Cluster))
}

func TestRulesSayWhereTheyGuess(t *testing.T) {
	_, err := mustLoad(t, "1-a.yaml", "steps: [{resource: widgets, edit: .}]").Rules(clusters)
	assert.ErrorContains(t, err, `1-a.yaml:1: only a cluster could tell the API group of "widgets"`)

	for step, says := range map[string]string{
		`{resource: Gateway.example.com, edit: .}`:                          "gateways is taken to be the plural",
		`{resource: cm, copy: '.kind = (.data.kind | ascii_upcase)'}`:       "may be of another kind",
		`{resource: roles, edit: .}`:                                        "`escalate`",
		`{create: {apiVersion: a.io/v1, kind: Goose, metadata: {name: a}}}`: "gooses is taken to be the plural",
	} {
		rules, err := mustLoad(t, "1-a.yaml", "steps: ["+step+"]").Rules(clusters)
		require.NoError(t, err)
		assert.Contains(t, rules.Doubts.Error(), says)
	}
}
