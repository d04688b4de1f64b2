package charts

import (
	"encoding/json"
	"fmt"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	batchv1 "k8s.io/api/batch/v1"
)

func (s site) cozymigrate(t *testing.T, args ...string) string {
	t.Helper()
	out, err := exec.CommandContext(t.Context(), s.node.Program(), args...).Output()
	require.NoError(t, err)
	return string(out)
}

func hookArgs(t *testing.T, values string) []string {
	t.Helper()
	return one[batchv1.Job](t, render(t, "cozymigrate", values), "Job").Spec.Template.Spec.Containers[0].Args
}

func defaultTargetIsTheBinarys(t *testing.T, s site) {
	var build struct{ Target int }
	require.NoError(t, json.Unmarshal([]byte(s.cozymigrate(t, "version", "-o", "json")), &build))
	assert.Contains(t, hookArgs(t, ""), fmt.Sprintf("--target=%d", build.Target))
}

func everyFlagHasAValue(t *testing.T, s site) {
	args := hookArgs(t, `
migrations:
  {strict: true, dryRun: true, builtin: false, tenants: [a/b, c], tenantTimeout: 90s, fallbackClass: "@default", scripts: "/my: scripts"}
storageVersions: {groups: [core], externalMigrator: true}`)
	assert.Subset(t, args, []string{"--tenants=a/b,c", "--fallback-class=@default", "--scripts=/my: scripts"})

	// A pod needs no kubeconfig.
	reachable := []string{"--help", "--kubeconfig", "--context"}
	for _, arg := range args[1:] {
		flag, _, _ := strings.Cut(arg, "=")
		reachable = append(reachable, flag)
	}
	var flags []string
	for _, match := range regexp.MustCompile(`(?m)^ +(?:-\w, )?(--[a-z-]+)`).FindAllStringSubmatch(s.cozymigrate(t, "up", "--help"), -1) {
		flags = append(flags, match[1])
	}
	assert.ElementsMatch(t, flags, reachable)
}
