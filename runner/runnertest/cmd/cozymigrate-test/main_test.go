package main

import (
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cozystack/cozymigrate/internal/testbed"
	"github.com/cozystack/cozymigrate/runner/runnertest"
)

func TestTheExamplePasses(t *testing.T) {
	testbed.SkipIfShort(t)
	t.Parallel()
	const example = "../../../../examples/notes/"
	var out strings.Builder
	code := run(t.Context(), []string{
		"--migrations", example + "v2/migrations", "--before", example + "test/before.yaml", "--after", example +
			"test/after.yaml",
	}, &out, &out)
	assert.Zero(t, code, out.String())
	assert.Contains(t, out.String(), "notes-settings: set .data.siteTitle")
}

// arguments writes a migration and the two files of objects.
func arguments(t *testing.T, migration, before, after string) []string {
	dir := t.TempDir()
	for name, text := range map[string]string{"1-a.yaml": migration, "before.yaml": before, "after.yaml": after} {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
	}
	return []string{"--migrations", dir, "--before", dir + "/before.yaml", "--after", dir + "/after.yaml"}
}

func TestMistakesShowBeforeAServerStarts(t *testing.T) {
	for says, args := range map[string][]string{
		"give --migrations DIR":               nil,
		"1-a.yaml:1: unknown key":             arguments(t, "step: []", "", ""),
		"after.yaml: document 1: each object": arguments(t, "steps: []", "", "kind: Pod"),
		"no migration from version 2":         append(arguments(t, "steps: []", "", ""), "--from=2"),
	} {
		var out strings.Builder
		assert.Equal(t, exitUsage, run(t.Context(), args, &out, &out))
		assert.Contains(t, out.String(), says)
	}
}

var shared runnertest.Shared

// failure returns why a test of a folder fails, or "".
func failure(t *testing.T, migration, before, after string) string {
	cluster := shared.Turn(t)
	tr, err := parse(arguments(t, migration, before, after), io.Discard)
	require.NoError(t, err)
	if err := perform(t.Context(), io.Discard, func(t testing.TB) { tr.runOn(t, cluster, io.Discard) }); err != nil {
		return err.Error()
	}
	return ""
}

const world = `
apiVersion: v1
kind: List
items:
- {apiVersion: v1, kind: Service, metadata: {name: web, labels: {old: a}}, spec: {ports: [{port: 80}]}}
- {apiVersion: v1, kind: Secret, metadata: {name: login, namespace: shop}, stringData: {password: hunter2}}
- apiVersion: batch/v1
  kind: Job
  metadata: {name: once}
  spec: {template: {spec: {restartPolicy: Never, containers: [{name: a, image: a}]}}}
- apiVersion: v1
  kind: PersistentVolumeClaim
  metadata: {name: data}
  spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1024Mi}}}
  status: {phase: Lost}
`

func TestWhatTheServerAddsIsOverlooked(t *testing.T) {
	const migration = `steps:
  - {resource: svc, name: web, edit: '.spec.ports = [{port: 81}] | del(.metadata.labels)', where: .metadata.labels}
  - {resource: pvc, name: data, where: .status.phase == "Lost", copy: .metadata.name = "copy"}
  - {resource: pvc, name: data, delete: true}`
	after := strings.NewReplacer(", labels: {old: a}", "", "80", "81", "name: data", "name: copy",
		"  status: {phase: Lost}", "")
	assert.Empty(t, failure(t, migration, world, after.Replace(world)))
}

func TestEveryKindOfDifferenceFails(t *testing.T) {
	const migration = `steps: [{create: {apiVersion: v1, kind: ConfigMap, metadata: {name: surprise}}}]`
	after := strings.NewReplacer(", labels: {old: a}", "", "80", "81", "hunter2", "hunter3", "once", "twice", "Lost",
		"Bound")
	assert.Equal(t, []string{
		`Service/cozy-system/web: .metadata.labels.old holds "a", but --after has nothing`,
		`Service/cozy-system/web: .spec.ports[0].port holds 80, but --after has 81`,
		`Secret/shop/login: .data.password holds a value (hidden), but --after has a value (hidden)`,
		`Job/cozy-system/twice: it is in --after, but does not exist`,
		`PersistentVolumeClaim/cozy-system/data: .status.phase holds "Lost", but --after has "Bound"`,
		`Job/cozy-system/once: it still exists, but is not in --after`,
		`ConfigMap/cozy-system/surprise: it was created, but is not in --after`,
	}, strings.Split(failure(t, migration, world, after.Replace(world)), "\n"))
}

func TestAMigrationThatCannotBeResumedFails(t *testing.T) {
	// A run that starts again after the second step gives the first another result.
	const migration = `steps:
  - resource: cm
    name: a
    with: {own: {resource: cm, name: a}}
    edit: .data.size = (if $own[0].data.seen then "large" else "small" end)
  - {resource: cm, name: a, edit: .data.seen = "yes"}`
	const before = "{apiVersion: v1, kind: ConfigMap, metadata: {name: a}}"
	const after = "{apiVersion: v1, kind: ConfigMap, metadata: {name: a}, data: {size: small, seen: 'yes'}}"
	var out strings.Builder
	testbed.SkipIfShort(t)
	t.Parallel()
	assert.Equal(t, exitFailed, run(t.Context(), arguments(t, migration, before, after), &out, &out))
	assert.Contains(t, out.String(), `after the fault "kill after PATCH`)
}
