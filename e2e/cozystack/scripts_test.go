package cozystack_test

import (
	"encoding/json"
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cozystack/cozymigrate/e2e/internal/binary"
	"github.com/cozystack/cozymigrate/e2e/internal/cozystack"
	"github.com/cozystack/cozymigrate/e2e/internal/platform"
)

func TestLegacyEtcdWithoutItsScriptStopsEverything(t *testing.T) {
	s := newSite(t)
	s.addLegacyEtcd()
	before := s.objects()

	plan := binary.Run(t, s.Kubeconfig, "plan", builtin)
	assert.Contains(t, plan.Stdout, "script 50")
	assert.Contains(t, plan.Stdout, "RedisFailover", "the plan shows the rest too")

	up := binary.Run(t, s.Kubeconfig, "up", builtin).Expect(t, 1)
	assert.Contains(t, up.Stderr, "EtcdCluster/tenant-0/etcd")
	assert.Contains(t, up.Stderr, "--migrations")
	assert.Equal(t, before, s.objects())

	binary.OK(t, s.Kubeconfig, "up", builtin, "--target=50")
	binary.OK(t, s.Kubeconfig, s.withFolder("up", 56)...)
	assert.Equal(t, "50", s.ran())
	s.assertStatus(56, nil)
}

func TestPortsReplaceTheirScriptsAndTheOthersRun(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		legacyEtcd bool
		want       string
	}{{false, "32 33 56 57"}, {true, "32 33 50 56 57"}} {
		t.Run(c.want, func(t *testing.T) {
			s := newSite(t)
			if c.legacyEtcd {
				s.addLegacyEtcd()
			}
			platform.SetVersion(t, s.Cluster, platform.Namespace, "32")
			up := binary.JSON[binary.Report](t, s.Kubeconfig, s.withFolder("up", 58)...)
			assert.Equal(t, c.want, s.ran())
			assert.Subset(t, done(up), []int{34, 49, 51, 55})
			s.assertStatus(58, nil)
			counter := s.Get(t, "v1", "ConfigMap", platform.Namespace+"/"+platform.Counter)
			assert.Equal(t, "true", counter.GetLabels()["platform.cozystack.io/no-delete"])
		})
	}
}

// The script may have removed the old objects, so their absence does not show that it has finished.
func TestAFailedScript50RunsAgainEvenWithNoLegacyEtcdLeft(t *testing.T) {
	s := newSite(t)
	s.addLegacyEtcd()
	s.script(50, "exit 1")
	binary.Run(t, s.Kubeconfig, s.withFolder("up", 56)...).Expect(t, 1)
	assert.Equal(t, "50", s.version())

	s.Delete(t, "etcd.aenix.io/v1alpha1", "EtcdCluster", "tenant-0/etcd")
	s.script(50, "stamp 51")
	binary.OK(t, s.Kubeconfig, s.withFolder("up", 56)...)
	assert.Equal(t, "50 50", s.ran())
	s.assertStatus(56, nil)
}

func TestAScriptThatRanCountsAsItsPort(t *testing.T) {
	s := newSite(t)
	s.script(39, "exit 0") // This is how Cozystack's script asks for a retry.
	binary.OK(t, s.Kubeconfig, "up", "--builtin=none", "--scripts-stamp", "--migrations", s.folder, "--target=41")
	assert.Equal(t, "34 35 36 37 38 39 40", s.ran())

	up := binary.JSON[binary.Report](t, s.Kubeconfig, s.withFolder("up", 43)...)
	assert.ElementsMatch(t, []int{39, 41, 42}, done(up), "the port finishes what its script left")
	assert.Empty(t, s.ran())
	s.assertStatus(43, map[int]string{34: "done", 39: "done", 40: "done", 43: "due"})
}

func TestEitherRunnerGoesOnWhereTheOtherStopped(t *testing.T) {
	s := newSite(t)
	s.shellRunner(38)
	assert.Equal(t, "34 35 36 37", s.ran())
	s.assertStatus(38, map[int]string{37: "ran-earlier", 38: "due"})

	up := binary.JSON[binary.Report](t, s.Kubeconfig, s.withFolder("up", 43)...)
	assert.Equal(t, []int{38, 39, 40, 41, 42}, done(up))

	s.shellRunner(46)
	assert.Equal(t, "43 44 45", s.ran())
	s.assertStatus(46, map[int]string{37: "ran-earlier", 42: "done", 43: "ran-elsewhere", 46: "due"})

	up = binary.JSON[binary.Report](t, s.Kubeconfig, s.withFolder("up", 56)...)
	assert.Equal(t, []int{46, 47, 48, 49, 51, 52, 53, 54, 55}, done(up))
	assert.Empty(t, s.ran())
	s.assertStatus(56, map[int]string{42: "done", 45: "ran-elsewhere", 46: "done"})
}

func TestTheShellRunnerGoesOnAfterAFailure(t *testing.T) {
	s := newSite(t)
	proxy := s.Proxy(t, refusing("nodeGroups"))
	binary.Run(t, proxy.Kubeconfig, s.withFolder("up", 56)...).Expect(t, 1)
	assert.Equal(t, "47", s.version(), "41 may finish late, and 47 may not")

	s.shellRunner(56)
	assert.Equal(t, "47 48 49 50 51 52 53 54 55", s.ran())
	status := binary.JSON[binary.Status](t, s.Kubeconfig, s.withFolder("status", 56)...)
	assert.Equal(t, 1, status.PendingCount, "no script has done what 41 left")

	assert.Equal(t, []int{41}, done(binary.JSON[binary.Report](t, s.Kubeconfig, s.withFolder("up", 56)...)))
	s.assertStatus(56, map[int]string{41: "done", 47: "ran-elsewhere"})
}

func TestTheShellRunnerGoesOnAfterAKillInAScript(t *testing.T) {
	s := newSite(t)
	s.addLegacyEtcd()
	s.script(50, "echo adopting; sleep 600")
	run := binary.Start(t, s.Kubeconfig, s.withFolder("up", 56)...)
	run.AwaitLog(t, "adopting")
	run.Kill()
	s.freeLock()

	s.script(50, "stamp 51")
	s.shellRunner(56)
	assert.Equal(t, "50 50 51 52 53 54 55", s.ran())
	s.assertStatus(56, nil)

	assert.Empty(t, done(binary.JSON[binary.Report](t, s.Kubeconfig, s.withFolder("up", 56)...)))
	assert.Empty(t, s.ran())
	s.assertStatus(56, nil)
}

func TestCozystacksOwnJobRunsTheImage(t *testing.T) {
	s := newSite(t)
	s.addLegacyEtcd()
	s.script(50, `[ "$ETCD_ADOPT_SKIP_BACKUP" = 1 ]; stamp 51`)

	dockerfile := cozystack.Read(t, "examples/cozystack/Dockerfile")
	line := regexp.MustCompile(`(?m)^ENTRYPOINT (.*)$`).FindStringSubmatch(dockerfile)
	require.NotNil(t, line)
	var entrypoint []string
	require.NoError(t, json.Unmarshal([]byte(strings.Replace(line[1], "=/migrations", "="+s.folder, 1)), &entrypoint))
	require.Equal(t, "cozymigrate", entrypoint[0])
	program, err := binary.Path()
	require.NoError(t, err)

	binary.Exec(t, append(s.jobEnv(54), "ETCD_ADOPT_SKIP_BACKUP=1"), program, entrypoint[1:]...).Wait().Expect(t, 0)
	assert.Equal(t, "50", s.ran())
	s.assertStatus(54, map[int]string{52: "done", 54: "due"})
}

// assertStatus checks that status shows a version, nothing wrong, and the given states.
func (s *site) assertStatus(version int, states map[int]string) {
	s.t.Helper()
	assert.Equal(s.t, fmt.Sprint(version), s.version())
	status := binary.JSON[binary.Status](s.t, s.Kubeconfig, s.withFolder("status", 58)...)
	assert.Equal(s.t, version, status.Version)
	assert.Zero(s.t, status.PendingCount)
	assert.Empty(s.t, status.Obstacle)
	require.Len(s.t, status.Migrations, 26)
	for _, m := range status.Migrations {
		switch {
		case states[m.From] != "":
			assert.Equal(s.t, states[m.From], m.State, m.From)
		case m.From >= version:
			assert.Equal(s.t, "due", m.State, m.From)
		default:
			assert.Contains(s.t, []string{"done", "skipped", "ran-earlier", "ran-elsewhere"}, m.State, m.From)
		}
	}
}
