package charts

import (
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cozystack/cozymigrate/e2e/internal/binary"
	"github.com/cozystack/cozymigrate/e2e/internal/platform"
	"github.com/cozystack/cozymigrate/internal/testbed"
)

func manual(t *testing.T, page string) string {
	t.Helper()
	content, err := os.ReadFile("../../docs/" + page)
	require.NoError(t, err)
	return string(content)
}

// typeHelmCommand runs a page's first `helm upgrade` in a shell, from the checkout's root.
func typeHelmCommand(t *testing.T, c *testbed.Cluster, page string) {
	t.Helper()
	command := regexp.MustCompile(`(?m)^helm upgrade (.*\\\n)*.*`).FindString(manual(t, page))
	require.NotEmpty(t, command)
	helm, err := testbed.Helm4()
	require.NoError(t, err)
	cmd := exec.CommandContext(t.Context(), "sh", "-c", `"$0"`+strings.TrimPrefix(command, "helm"), helm)
	cmd.Env = []string{"HOME=" + t.TempDir(), "KUBECONFIG=" + c.Kubeconfig}
	cmd.Dir, err = binary.Root()
	require.NoError(t, err)
	out, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s\n%s", command, out)
}

// It needs a cluster without the namespace cozy-system, and leaves no release behind.
func installAsTheManualSays(t *testing.T, s site) {
	typeHelmCommand(t, s.Cluster, "install.md")
	s.Namespace = platform.Namespace
	assert.Equal(t, platform.Target, s.version(t))
	assert.Contains(t, manual(t, "install.md"), `create job "migrate-$(date +%s)" --from=cronjob/cozymigrate`)
	assert.NotNil(t, s.Cluster.Get(t, "batch/v1", "CronJob", "cozy-system/cozymigrate"))
	s.Uninstall(t)
	s.Cluster.Delete(t, "v1", "ConfigMap", "cozy-system/cozystack-version-history")
	for _, name := range []string{statusCRD, requestCRD, stateCRD} {
		s.Cluster.Delete(t, "apiextensions.k8s.io/v1", "CustomResourceDefinition", name)
		testbed.Eventually(t, name+" to go", func() error {
			if s.crd(t, name) != nil {
				return os.ErrExist
			}
			return nil
		})
	}
}

func tenantStorageAsTheManualSays(t *testing.T, infra *testbed.Cluster) {
	platform.Release(t, infra, "Kubernetes", "tenant-alpha", "kubernetes-alpha", "")
	typeHelmCommand(t, infra, "tenant-storage.md")
	release := infra.Get(t, platform.FluxAPI, "HelmRelease", "tenant-alpha/kubernetes-alpha-storage-classes")
	require.NotNil(t, release)
	assert.Equal(t, "kubernetes-alpha", release.GetLabels()["cozystack.io/target-cluster-name"])
}
