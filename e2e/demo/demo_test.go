package main

import (
	"context"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/cozystack/cozymigrate/e2e/internal/platform"
	"github.com/cozystack/cozymigrate/internal/testbed"
)

func TestTheCozystackStory(t *testing.T) {
	var out strings.Builder
	defer func() { t.Log(out.String()) }()
	upgradeCozystack(t, &out)

	story, readings, _ := strings.Cut(out.String(), "==> Read back")
	assert.Contains(t, story, "vm-default-images-ubuntu", "the plan names objects")
	assert.Regexp(t, `counter +before +34\n +after +56`, readings)
	assert.Regexp(t, `before +"seaweedfs-system"\n +after +"seaweedfs-db"`, readings)
	assert.NotContains(t, readings, "still", "each reading shows a change")
}

// This story has three charts, the image and all three migrations, under the chart's own RBAC.
func TestTheStorageClassStory(t *testing.T) {
	var out strings.Builder
	defer func() { t.Log(out.String()) }()
	w := moveStorageClasses(t, &out)

	assert.Equal(t, facts{
		"counter":                platform.Target,
		"widgets in etcd":        "50 as v1",
		"widgets storedVersions": "v1",
		"alpha inline values":    `{"host":"alpha.example.com"}`,
		"beta values Secret":     "host: beta.example.com # by hand",
		"alpha classes":          "fast, kubevirt, replicated (default)",
		"beta classes":           "fast, kubevirt, replicated (default)",
		"alpha PVC cache":        "fast, Bound to pv-default-cache",
		"alpha PVC uploads":      "replicated, Bound to pv-default-uploads",
		"beta PVC backups":       "replicated, Bound to pv-default-backups",
		"beta PVC database":      "kubevirt, Bound to pv-default-database",
	}, w.observe(t))
	for _, tenant := range w.tenants() {
		classes, err := tenant.Client.StorageV1().StorageClasses().List(t.Context(), metav1.ListOptions{})
		require.NoError(t, err)
		for _, class := range classes.Items {
			assert.Equal(t, platform.Provisioner, class.Provisioner, class.Name)
		}
	}

	_, status, _ := strings.Cut(out.String(), "==> cozymigrate status")
	status, readings, _ := strings.Cut(status, "==>")
	assert.Contains(t, status, "default/database", "status names the mounted claim")
	assert.Regexp(t, `counter +before +35\n +after +`+platform.Target, readings)
	assert.NotContains(t, strings.ToLower(out.String()), "forbidden", "the chart's RBAC lacks something")
}

func TestInterruptCleansUp(t *testing.T) {
	tmp := t.TempDir()
	t.Setenv("TMPDIR", tmp)
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()

	var cluster *testbed.Cluster
	err := perform(ctx, func(t testbed.T) {
		cluster = testbed.Start(t, testbed.Options{})
		interrupt()
		cluster.InstallFlux(t)
	})
	require.ErrorIs(t, err, errInterrupted)
	_, err = cluster.Client.Discovery().ServerVersion()
	assert.ErrorContains(t, err, "connection refused")
	left, err := os.ReadDir(tmp)
	require.NoError(t, err)
	assert.Empty(t, left)
}
