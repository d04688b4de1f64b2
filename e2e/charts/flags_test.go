package charts

import (
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	batchv1 "k8s.io/api/batch/v1"

	"github.com/cozystack/cozymigrate/e2e/internal/binary"
)

func (s site) cozymigrate(t *testing.T, args ...string) string {
	t.Helper()
	out, err := exec.CommandContext(t.Context(), s.node.Program(), args...).CombinedOutput()
	require.NoError(t, err, "%s", out)
	return string(out)
}

func hookArgs(t *testing.T, values string) []string {
	t.Helper()
	return one[batchv1.Job](t, render(t, "cozymigrate", values), "Job").Spec.Template.Spec.Containers[0].Args
}

// flagsOf lists the names of the flags among a container's arguments.
func flagsOf(args []string) (flags []string) {
	for _, arg := range args[1:] {
		flag, _, _ := strings.Cut(arg, "=")
		flags = append(flags, flag)
	}
	return flags
}

func everyFlagHasAValue(t *testing.T, s site) {
	args := hookArgs(t, `
migrations:
  {targetVersion: 40, strict: true, dryRun: true, exitCode: true, builtin: none, missingCounter: migrate,
   scripts: "/my: scripts", scriptsStamp: true, inUse: restart, declared: move, fallbackClass: "@default",
   tenants: [a/b, c], tenantTimeout: 90s, tenantSource: cluster-api, maxFailures: 0}
counter: {protect: false}
storageVersions: {groups: [core], externalMigrator: true}`)
	assert.Subset(t, args, []string{
		"--target=40", "--builtin=none", "--tenants=a/b,c", "--fallback-class=@default", "--scripts=/my: scripts",
		"--scripts-stamp=true",
		"--max-failures=0", "--protect-counter=false",
	})
	reachable := slices.Concat(flagsOf(args), flagsOf(hookArgs(t, "migrations: {builtin: false, folder: /mine}")))
	// A pod has one cluster and one identity.
	reachable = append(reachable, "--help", "--kubeconfig", "--context", "--server", "--as")

	var flags []string
	help := s.cozymigrate(t, "up", "--help")
	for _, match := range regexp.MustCompile(`(?m)^ +(?:-\w, )?(--[a-z-]+)`).FindAllStringSubmatch(help, -1) {
		flags = append(flags, match[1])
	}
	assert.Subset(t, reachable, flags, "a flag has no value")
	s.cozymigrate(t, append(args, "--help")...) // It fails on a flag that the binary lacks.
}

// A platform's own binary has none of the flags of our built-in migrations.
func anotherPlatformsBinaryStarts(t *testing.T, s site) {
	root, err := binary.Root()
	require.NoError(t, err)
	program := filepath.Join(t.TempDir(), "platform")
	out, err := exec.CommandContext(t.Context(), "go", "build", "-C", root, "-o", program, "./examples/platform").
		CombinedOutput()
	require.NoError(t, err, "%s", out)

	s.Cluster.Delete(t, "v1", "ConfigMap", s.Namespace+"/cozystack-version")
	binary.Exec(t, []string{"KUBECONFIG=" + s.Cluster.Kubeconfig}, program, hookArgs(t, s.values(""))...).
		Wait().Expect(t, 0)
	assert.Equal(t, "4", s.version(t), "the target is that binary's own")
}
