// Package runner_test covers the counter, the lock, scripts and the commands, through the real program.
package runner_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/cozystack/cozymigrate/e2e/internal/binary"
	"github.com/cozystack/cozymigrate/e2e/internal/platform"
	"github.com/cozystack/cozymigrate/internal/testbed"
)

var (
	// The cluster has no CRD at all, so the built-in migrations find nothing to do.
	shared = testbed.Shared[*testbed.Cluster]{Start: func(t testbed.T) *testbed.Cluster {
		return testbed.Start(t, testbed.Options{})
	}}
	namespaces atomic.Int64
)

func init() { binary.Package = "./e2e/runner/testdata/program" }

// site is a counter in a namespace of its own, and a folder of scripts.
type site struct {
	*testbed.Cluster
	t       *testing.T
	ns, dir string
	proxy   *testbed.Proxy
}

// newSite makes a counter at some version, or none for "".
func newSite(t *testing.T, version string) *site {
	c := shared.Get(t)
	t.Parallel()
	return siteIn(t, c, version)
}

func siteIn(t *testing.T, c *testbed.Cluster, version string) *site {
	s := &site{c, t, fmt.Sprint("ns", namespaces.Add(1)), t.TempDir(), c.Proxy(t, nil)}
	if c.Namespace(t, s.ns); version != "" {
		s.setVersion(version)
	}
	return s
}

func (s *site) setVersion(version string) { platform.SetVersion(s.t, s.Cluster, s.ns, version) }
func (s *site) version() string           { return platform.Version(s.t, s.Cluster, s.ns) }

func (s *site) args(args []string) []string {
	return append(args, "-n", s.ns, "--scripts", s.dir)
}

func (s *site) start(args ...string) *binary.Process {
	return binary.Start(s.t, s.proxy.Kubeconfig, s.args(args)...)
}

func (s *site) run(code int, args ...string) binary.Result {
	s.t.Helper()
	return s.start(args...).Wait().Expect(s.t, code)
}

func (s *site) status() binary.Status {
	return binary.JSON[binary.Status](s.t, s.Kubeconfig, s.args([]string{"status"})...)
}

func (s *site) history() binary.History {
	return binary.JSON[binary.History](s.t, s.Kubeconfig, s.args([]string{"history"})...)
}

// states maps each migration's name to its state.
func (s *site) states() map[string]string {
	states := map[string]string{}
	for _, m := range s.status().Migrations {
		states[m.Name] = m.State
	}
	return states
}

// script writes migration n. It first appends its number to the file "ran", in its own folder.
func (s *site) script(n int, body string) {
	require.NoError(s.t, os.WriteFile(filepath.Join(s.dir, fmt.Sprint(n)),
		fmt.Appendf(nil, "#!/bin/sh\nset -e\necho %d >> ran\n%s\n", n, body), 0o700))
}

// gate is the body of a script that says "at the gate", and waits there for open.
const gate = "echo at the gate; until [ -e open ]; do sleep 0.05; done"

func (s *site) open() { require.NoError(s.t, os.WriteFile(filepath.Join(s.dir, "open"), nil, 0o600)) }

func (s *site) read(name string) []string {
	data, err := os.ReadFile(filepath.Join(s.dir, name))
	if !os.IsNotExist(err) {
		require.NoError(s.t, err)
	}
	return strings.Fields(string(data))
}

// expireLock spares the wait for a killed runner's Lease.
func (s *site) expireLock() {
	s.Patch(s.t, "coordination.k8s.io/v1", "Lease", s.ns+"/cozystack-version-lock",
		`{"spec":{"leaseDurationSeconds":1,"renewTime":"2020-01-01T00:00:00.000000Z"}}`)
}
