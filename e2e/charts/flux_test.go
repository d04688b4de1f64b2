package charts

import (
	"os"
	"testing"

	"github.com/fluxcd/pkg/apis/kustomize"
	"github.com/google/cel-go/cel"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"sigs.k8s.io/yaml"

	"github.com/cozystack/cozymigrate/e2e/internal/helm"
)

func example(t *testing.T, name string) []byte {
	t.Helper()
	content, err := os.ReadFile("../../docs/examples/" + name)
	require.NoError(t, err)
	return content
}

// No helm-controller runs here. The API server validates the HelmRelease, and the Helm SDK does what it asks.
func fluxExamples(t *testing.T, s site) {
	s.Cluster.Apply(t, string(example(t, "flux-helmrelease.yaml")))
	helm.Reconcile(t, s.Cluster, "cozy-system/cozymigrate", s.Cluster)
	assert.Equal(t, "38", s.version(t))
	assert.Contains(t, s.hookJob(t).Spec.Template.Spec.Containers[0].Args, "--timeout=480s")
	assert.Equal(t, "current", s.health(t))

	// The built-in migrations run without their rights.
	s.setVersion(t, "36")
	require.Error(t, s.TryDeploy(t,
		"migrations: {retries: 0, builtin: false, extraArgs: [--no-builtin=false]}\nstorageVersions: {groups: [policy]}"))
	assert.Contains(t, s.hookEnding(t).Message, "helmreleases")
	assert.Equal(t, "failed", s.health(t))
}

// health evaluates the example's expressions on the live MigrationStatus, in Flux's order.
func (s site) health(t *testing.T) string {
	t.Helper()
	var kustomization struct {
		Spec struct{ HealthCheckExprs []kustomize.CustomHealthCheck }
	}
	require.NoError(t, yaml.Unmarshal(example(t, "flux-health-check.yaml"), &kustomization))
	check := kustomization.Spec.HealthCheckExprs[0]
	status := s.Cluster.Get(t, check.APIVersion, check.Kind, "cozystack-version")
	require.NotNil(t, status)

	env, err := cel.NewEnv(cel.Variable("status", cel.DynType))
	require.NoError(t, err)
	for _, state := range []struct{ name, expression string }{
		{"inProgress", check.InProgress}, {"failed", check.Failed}, {"current", check.Current},
	} {
		ast, issues := env.Compile(state.expression)
		require.NoError(t, issues.Err())
		program, err := env.Program(ast)
		require.NoError(t, err)
		result, _, err := program.Eval(status.Object)
		require.NoError(t, err)
		if result.Value() == true {
			return state.name
		}
	}
	return "unknown"
}
