package runner_test

import (
	"fmt"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/cozystack/cozymigrate/e2e/internal/binary"
	"github.com/cozystack/cozymigrate/internal/testbed"
)

func TestScriptsRunInOneSequenceWithGoMigrations(t *testing.T) {
	s := newSite(t, "34")
	require.NoError(t, os.Mkdir(filepath.Join(s.dir, "lib"), 0o700))
	require.NoError(t, os.WriteFile(filepath.Join(s.dir, "lib", "say.sh"),
		[]byte(`say() { echo "hello from $1"; }`), 0o600))
	path, err := binary.Path()
	require.NoError(t, err)
	s.script(34, `. "$(dirname "$0")/lib/say.sh"; say 34; echo $NAMESPACE $CURRENT_VERSION $TARGET_VERSION > env`)
	s.script(38, path+` status -o yaml | grep ^version > seen`) // As kubectl, it has only the environment to go by.

	plan := binary.JSON[binary.Report](t, s.Kubeconfig, s.args([]string{"plan"})...)
	assert.Equal(t, []string{"a plan cannot see inside a script"}, plan.Migrations[0].Changes[0].Warnings)
	assert.Equal(t, []int{34}, plan.Migrations[1].DependsOn)
	assert.Empty(t, s.read("ran"))

	result := binary.Start(t, os.DevNull, s.args([]string{"up", "--kubeconfig", s.Kubeconfig})...).Wait().Expect(t, 0)
	assert.Contains(t, result.Stderr, "hello from 34")
	assert.Equal(t, []string{s.ns, "34", "39"}, s.read("env"))
	assert.Equal(t, []string{"version:", "38"}, s.read("seen"))
	assert.Equal(t, "39", s.version())
	assert.Len(t, s.history().Runs, 5)
}

// stampDuring sets the counter while a script waits at the gate, as its own kubectl apply would.
func (s *site) stampDuring(version string, args ...string) *binary.Process {
	run := s.start(args...)
	run.AwaitLog(s.t, "at the gate")
	s.setVersion(version)
	return run
}

func TestAScriptThatStampsTheCounter(t *testing.T) {
	for name, c := range map[string]struct {
		exit       int
		args       []string
		stamp, end string
	}{
		"and succeeds":      {0, []string{"up"}, "39", "39"},
		"too far":           {0, []string{"up"}, "99", "39"},
		"and fails":         {1, []string{"up"}, "39", "38"},
		"under run command": {0, []string{"run", "38"}, "39", "38"},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t, "38")
			s.script(38, fmt.Sprint(gate, "; exit ", c.exit))
			run := s.stampDuring(c.stamp, c.args...)
			s.open()
			run.Wait().Expect(t, c.exit)
			assert.Equal(t, c.end, s.version())
		})
	}
}

func TestAScriptKilledAfterStampingRunsAgain(t *testing.T) {
	s := newSite(t, "38")
	s.script(38, gate)
	s.stampDuring("39", "up").Kill()
	s.expireLock()
	assert.Equal(t, 38, s.status().Version)
	assert.Equal(t, "interrupted", s.states()["script-38"], "a killed run does not look as if it were running")

	s.open()
	s.run(0, "up")
	assert.Equal(t, []string{"38", "38"}, s.read("ran"))
	assert.Equal(t, "39", s.version())
}

func TestACounterMovedByHandAfterAKillIsNotLowered(t *testing.T) {
	s := newSite(t, "38")
	s.script(38, gate)
	s.stampDuring("45", "up").Kill()
	s.expireLock()
	assert.Contains(t, s.run(1, "up").Stderr, "stamp N")
	assert.Equal(t, "45", s.version())

	s.run(0, "stamp", "45")
	assert.Equal(t, 45, s.status().Version)
}

func TestAScriptsChildrenStopWithTheRun(t *testing.T) {
	for name, stop := range map[string]func(*site, *binary.Process){
		"SIGTERM":  func(_ *site, run *binary.Process) { run.Signal(syscall.SIGTERM) },
		"SIGKILL":  func(_ *site, run *binary.Process) { run.Kill() },
		"deadline": func(*site, *binary.Process) {},
		"lock lost": func(s *site, _ *binary.Process) {
			s.Patch(s.t, "coordination.k8s.io/v1", "Lease", s.ns+"/cozystack-version-lock",
				`{"spec":{"holderIdentity":"another"}}`)
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t, "38")
			s.script(38, `(trap "" TERM; exec sleep 600) & echo $! > child; `+gate)
			args := []string{"up"}
			if name == "deadline" {
				args = append(args, "--timeout=8s")
			}
			run := s.start(args...)
			run.AwaitLog(t, "at the gate")
			stop(s, run)
			assert.NotZero(t, run.Wait().Code)
			testbed.Eventually(t, "the child to die", func() error {
				if command, _ := os.ReadFile("/proc/" + s.read("child")[0] + "/cmdline"); len(command) > 0 {
					return fmt.Errorf("%q runs", command)
				}
				return nil
			})
			assert.Equal(t, "38", s.version())
		})
	}
}

func TestScriptsThatAreRefused(t *testing.T) {
	s := newSite(t, "36")
	s.script(36, "")
	assert.Contains(t, s.run(2, "up").Stderr, "--no-builtin")
	s.run(0, "up", "--no-builtin")
	assert.Equal(t, "37", s.version())

	require.NoError(t, os.Mkdir(filepath.Join(s.dir, "37"), 0o700))
	assert.Contains(t, s.run(2, "up").Stderr, "script 37 must be a file")
}

func TestAScriptCanSayNotYet(t *testing.T) {
	s := newSite(t, "38")
	s.script(38, "[ -e open ] || exit 75")
	assert.Contains(t, s.run(0, "up").Stdout, "not yet")
	assert.Equal(t, "39", s.version())
	s.open()
	s.run(0, "up", "--strict")
	assert.Equal(t, []string{"38", "38"}, s.read("ran"))

	s.script(39, "")
	assert.Contains(t, s.run(0, "up", "--scripts-stamp").Stdout, "without stamping")
	assert.Equal(t, "pending", s.states()["script-39"])
	require.NoError(t, os.Remove(filepath.Join(s.dir, "open")))
	s.script(39, gate)
	run := s.stampDuring("40", "up", "--strict")
	s.open()
	run.Wait().Expect(t, 0)
	assert.Equal(t, "40", s.version())
	assert.Equal(t, "done", s.states()["script-39"])

	s.script(39, "echo another")
	assert.Equal(t, "changed", s.states()["script-39"])
}

func TestAScriptNeedNotBeExecutable(t *testing.T) {
	s := newSite(t, "38")
	for name, contents := range map[string]string{
		"38": "#!/bin/sh\necho 38 >> ran", "39": "#!/usr/bin/env sh\necho 39 >> ran", "40": "echo 40 >> ran",
	} {
		require.NoError(t, os.WriteFile(filepath.Join(s.dir, name), []byte(contents), 0o644))
	}
	s.run(0, "up")
	assert.Equal(t, []string{"38", "39", "40"}, s.read("ran"))
}

func TestScriptsUseTheRunnersServerAndUser(t *testing.T) {
	s := newSite(t, "38")
	program, err := binary.Path()
	require.NoError(t, err)
	s.script(38, program+" history")
	s.Applyf(t, `
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: jo, namespace: %s}
roleRef: {kind: ClusterRole, name: cluster-admin, apiGroup: rbac.authorization.k8s.io}
subjects: [{kind: User, name: jo}]`, s.ns)
	var mu sync.Mutex
	users := map[string]int{}
	s.proxy.Intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		mu.Lock()
		users[r.Header.Get("Impersonate-User")]++
		mu.Unlock()
		next.ServeHTTP(w, r)
	})
	// The kubeconfig's own server refuses every connection.
	config, err := clientcmd.LoadFromFile(s.proxy.Kubeconfig)
	require.NoError(t, err)
	for _, cluster := range config.Clusters {
		cluster.Server = "https://127.0.0.1:0"
	}
	kubeconfig := filepath.Join(t.TempDir(), "kubeconfig")
	require.NoError(t, clientcmd.WriteToFile(*config, kubeconfig))

	result := binary.OK(t, kubeconfig, s.args([]string{"up", "--server", s.proxy.Config.Host, "--as=jo"})...)
	assert.Contains(t, result.Stderr, "script-38  running")
	assert.Equal(t, []string{"jo"}, slices.Collect(maps.Keys(users)))
}
