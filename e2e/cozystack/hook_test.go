package cozystack_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	batchv1 "k8s.io/api/batch/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/cozystack/cozymigrate/e2e/internal/binary"
	"github.com/cozystack/cozymigrate/e2e/internal/cozystack"
	"github.com/cozystack/cozymigrate/e2e/internal/node"
	"github.com/cozystack/cozymigrate/e2e/internal/platform"
	"github.com/cozystack/cozymigrate/internal/testbed"
)

// TestTheSwap has one cluster, which each case leaves ready for the next.
func TestTheSwap(t *testing.T) {
	t.Parallel()
	c := testbed.Start(t, testbed.Options{Controllers: true})
	c.Namespace(t, platform.Namespace)
	swapped := cozystack.SwappedChart(t, c)
	jobs := func() []batchv1.Job {
		list, err := c.Client.BatchV1().Jobs(platform.Namespace).
			List(t.Context(), metav1.ListOptions{FieldSelector: "metadata.name=platform-cozymigrate-hook"})
		require.NoError(t, err)
		return list.Items
	}

	t.Run("a fresh install needs no pod", func(t *testing.T) {
		waiting := swapped
		waiting.Wait = true
		waiting.Deploy(t, "")
		assert.Equal(t, "56", platform.Version(t, c, platform.Namespace))
		assert.Empty(t, jobs())
		assert.Nil(t, c.Get(t, "apiextensions.k8s.io/v1", "CustomResourceDefinition", "storagestates.migration.k8s.io"))
		swapped.Uninstall(t)
	})

	t.Run("a cluster with none of the kinds has nothing to do", func(t *testing.T) {
		platform.SetVersion(t, c, platform.Namespace, "34")
		assert.Equal(t, []int{42}, done(binary.JSON[binary.Report](t, c.Kubeconfig, "up", builtin, "--strict")))
		c.Delete(t, "v1", "ConfigMap", platform.Namespace+"/"+platform.Counter)
		c.Delete(t, "v1", "ConfigMap", platform.Namespace+"/"+platform.Counter+"-history")
	})

	t.Run("an upgrade from 34 needs only the chart's own rights", func(t *testing.T) {
		runner := node.Run(t, c)
		cozystack.Install(t, c)
		cozystack.AddTenants(t, c, 1)
		cozystack.OldChart(t, c).Deploy(t, "")

		err := swapped.TryDeploy(t, `cozymigrate: {rbac: {clusterRole: ""}, migrations: {retries: 0}, `+
			cozystack.MountScripts(t, c)+"}")
		var logs strings.Builder
		runner.Dump(&logs)
		require.NoError(t, err, logs.String())
		assert.NotContains(t, strings.ToLower(logs.String()), "forbidden")
		assert.Equal(t, "56", platform.Version(t, c, platform.Namespace))

		changes := 0
		for _, run := range binary.JSON[binary.History](t, c.Kubeconfig, "history").Runs {
			changes += run.Counts.Done
			assert.Zero(t, run.Counts.Pending, run.Name)
		}
		assert.Equal(t, cozystack.SystemChanges+cozystack.ChangesPerTenant, changes)

		require.Len(t, jobs(), 1)
		hook := jobs()[0]
		assert.Equal(t, "pre-install,pre-upgrade", hook.Annotations["helm.sh/hook"])
		assert.Nil(t, hook.Spec.ActiveDeadlineSeconds, "script 50 takes as long as it takes")
		assert.Subset(t, hook.Spec.Template.Spec.Containers[0].Args, []string{"--timeout=0s", "--storage-versions=off"})
		assert.NotEmpty(t, hook.Spec.Template.Spec.Containers[0].Command, "the image's entrypoint has arguments")
	})
}
