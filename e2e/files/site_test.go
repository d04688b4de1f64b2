// Package files tests YAML migrations through the real binary and the chart.
package files

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/cozystack/cozymigrate/e2e/internal/binary"
	"github.com/cozystack/cozymigrate/e2e/internal/platform"
	"github.com/cozystack/cozymigrate/internal/testbed"
)

var shared = testbed.Shared[*testbed.Cluster]{Start: func(t testbed.T) *testbed.Cluster {
	cluster := testbed.Start(t, testbed.Options{Controllers: true})
	cluster.InstallFlux(t)
	return cluster
}}

// site is a namespace of the shared cluster, with a counter at 1 and a folder of migrations.
type site struct {
	*testbed.Cluster
	t              *testing.T
	namespace, dir string
}

func newSite(t *testing.T, namespace string) site {
	s := site{Cluster: shared.Get(t), t: t, namespace: namespace, dir: t.TempDir()}
	t.Parallel()
	platform.SetVersion(t, s.Cluster, namespace, "1")
	return s
}

func write(t testing.TB, dir, name, text string) {
	t.Helper()
	require.NoError(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o700))
	require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
}

// args adds the flags that name the site's counter and folder.
func (s site) args(args ...string) []string {
	args = append(args, "--namespace", s.namespace, "--builtin=none", "--migrations", s.dir)
	if args[0] == "up" || args[0] == "plan" {
		args = append(args, "--storage-versions=off")
	}
	return args
}

func (s site) run(args ...string) binary.Result {
	s.t.Helper()
	return binary.Run(s.t, s.Kubeconfig, s.args(args...)...)
}

// addConfigMaps takes the data of each, as flow YAML, by its name.
func (s site) addConfigMaps(data map[string]string) {
	var manifests []string
	for name, entries := range data {
		manifests = append(manifests, fmt.Sprintf(
			"{apiVersion: v1, kind: ConfigMap, metadata: {name: %s, namespace: %s, labels: {site: %[2]s}}, data: {%s}}",
			name, s.namespace, entries))
	}
	s.Apply(s.t, strings.Join(manifests, "\n---\n"))
}

// data is nil if the ConfigMap does not exist.
func (s site) data(name string) any {
	if object := s.Get(s.t, "v1", "ConfigMap", s.namespace+"/"+name); object != nil {
		return object.Object["data"]
	}
	return nil
}
