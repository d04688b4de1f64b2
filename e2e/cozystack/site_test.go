// Package cozystack_test takes a model of released Cozystack through its upgrades, with the real program.
package cozystack_test

import (
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1 "k8s.io/client-go/applyconfigurations/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/cozystack/cozymigrate/e2e/internal/binary"
	"github.com/cozystack/cozymigrate/e2e/internal/cozystack"
	"github.com/cozystack/cozymigrate/e2e/internal/platform"
	"github.com/cozystack/cozymigrate/internal/testbed"
)

const builtin = "--builtin=cozystack"

// TestMain lets the scripts call the test binary where Cozystack's call `kubectl apply`.
func TestMain(m *testing.M) {
	if len(os.Args) != 3 || os.Args[1] != "apply-counter" {
		os.Exit(m.Run())
	}
	if err := applyCounter(os.Args[2]); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func applyCounter(version string) error {
	config, err := clientcmd.BuildConfigFromFlags("", os.Getenv("KUBECONFIG"))
	if err != nil {
		return err
	}
	counter := corev1.ConfigMap(platform.Counter, os.Getenv("NAMESPACE")).WithData(map[string]string{"version": version})
	_, err = kubernetes.NewForConfigOrDie(config).CoreV1().ConfigMaps(*counter.Namespace).
		Apply(context.Background(), counter, metav1.ApplyOptions{FieldManager: "kubectl", Force: true})
	return err
}

var shared = testbed.Shared[*testbed.Cluster]{Start: func(t testbed.T) *testbed.Cluster {
	c := testbed.Start(t, testbed.Options{})
	cozystack.Install(t, c)
	cozystack.AddTenants(t, c, 1)
	return c
}}

// site is a cluster at version 34 with one tenant, and a folder that stands in for Cozystack's scripts 32 to 57.
// Each of those only notes that it ran, and stamps the counter.
type site struct {
	*testbed.Cluster
	t      *testing.T
	folder string
}

func newSite(t *testing.T) *site {
	s := &site{Cluster: shared.Turn(t), t: t, folder: t.TempDir()}
	restore := s.Snapshot(t)
	t.Cleanup(func() { restore(t) })

	self, err := os.Executable()
	require.NoError(t, err)
	require.NoError(t, os.Mkdir(filepath.Join(s.folder, "lib"), 0o700))
	s.write("lib/stamp.sh", fmt.Sprintf(`stamp() { '%s' apply-counter "$1"; }`, self))
	for from := 32; from <= 57; from++ {
		s.script(from, fmt.Sprint("stamp ", from+1))
	}
	return s
}

func (s *site) write(name, text string) {
	require.NoError(s.t, os.WriteFile(filepath.Join(s.folder, name), []byte(text+"\n"), 0o700))
}

func (s *site) script(from int, body string) {
	s.write(strconv.Itoa(from),
		fmt.Sprintf("#!/bin/sh\nset -e\ncd \"$(dirname \"$0\")\"\n. lib/stamp.sh\necho %d >> lib/ran\n%s", from, body))
}

// ran lists the scripts that have run since the last call.
func (s *site) ran() string {
	path := filepath.Join(s.folder, "lib", "ran")
	data, err := os.ReadFile(path)
	if !os.IsNotExist(err) {
		require.NoError(s.t, err)
		require.NoError(s.t, os.Remove(path))
	}
	return strings.Join(strings.Fields(string(data)), " ")
}

// jobEnv is the environment that Cozystack's Job gives its runner.
func (s *site) jobEnv(target int) []string {
	return []string{
		"KUBECONFIG=" + s.Kubeconfig, "NAMESPACE=" + platform.Namespace,
		"CURRENT_VERSION=" + s.version(), fmt.Sprint("TARGET_VERSION=", target),
	}
}

// shellRunner runs the scripts from the counter to the target, and knows nothing of the history.
func (s *site) shellRunner(target int) {
	s.t.Helper()
	const loop = `n=$CURRENT_VERSION; while [ $n -lt $TARGET_VERSION ]; do "$0/$n"; n=$((n + 1)); done`
	binary.Exec(s.t, s.jobEnv(target), "/bin/sh", "-ec", loop, s.folder).Wait().Expect(s.t, 0)
}

// withFolder gives the arguments of a command that has the set and the scripts.
func (s *site) withFolder(command string, target int) []string {
	return []string{command, builtin, "--migrations", s.folder, fmt.Sprint("--target=", target)}
}

func (s *site) version() string { return platform.Version(s.t, s.Cluster, platform.Namespace) }

func (s *site) addLegacyEtcd() {
	s.Apply(s.t, `{apiVersion: etcd.aenix.io/v1alpha1, kind: EtcdCluster, metadata: {name: etcd, namespace: tenant-0}}`)
}

// objects returns what etcd holds, without the runner's own records.
func (s *site) objects() map[string]string {
	objects := s.Contents(s.t)
	maps.DeleteFunc(objects, func(key, _ string) bool { return isRecord(key) })
	return objects
}

// isRecord tells the path or key of the runner's history, lock, status and Events. The counter is none of these.
func isRecord(path string) bool {
	for _, part := range []string{platform.Counter + "-", "/events", "/leases", "/migrationstatuses"} {
		if strings.Contains(path, part) {
			return true
		}
	}
	return false
}

// done lists the migrations that changed something, or would.
func done(report binary.Report) (from []int) {
	for _, m := range report.Migrations {
		if m.Counts.Done+m.Counts.Planned > 0 {
			from = append(from, m.From)
		}
	}
	return from
}
