package compat_test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/cozystack/cozymigrate/e2e/internal/binary"
	"github.com/cozystack/cozymigrate/e2e/internal/platform"
	"github.com/cozystack/cozymigrate/internal/testbed"
)

const storedRun = "testdata/half-finished-history.json"

// site is a counter at 35, a script 38, and an app for which 36 has a change and 37 is pending.
type site struct {
	*testbed.Cluster
	t       *testing.T
	ns, dir string
}

func newSite(t *testing.T, c *testbed.Cluster, namespace string) *site {
	s := &site{c, t, namespace, t.TempDir()}
	platform.SetVersion(t, c, s.ns, "35")
	platform.Release(t, c, "Kubernetes", "tenant", "asleep", "values: {storageClass: fast}")
	t.Cleanup(func() { _ = os.WriteFile(filepath.Join(s.dir, "open"), nil, 0o600) })
	script := "#!/bin/sh\necho at the gate; until [ -e open ]; do sleep 0.05; done; echo ran >> ran\n"
	require.NoError(t, os.WriteFile(filepath.Join(s.dir, "38"), []byte(script), 0o700))
	return s
}

func (s *site) start(program string, args ...string) *binary.Process {
	return binary.Exec(s.t, []string{"KUBECONFIG=" + s.Kubeconfig}, program,
		append(args, "-n", s.ns, "--scripts", s.dir)...)
}

func decoded[T any](s *site, program string, args ...string) (result T) {
	s.t.Helper()
	s.start(program, append(args, "-o", "json")...).Wait().Expect(s.t, 0).Decode(s.t, &result)
	return result
}

// killHalfWay kills a run in its script, which has stamped the counter already.
func (s *site) killHalfWay(program string) {
	run := s.start(program, "up")
	run.AwaitLog(s.t, "at the gate")
	platform.SetVersion(s.t, s.Cluster, s.ns, "39")
	run.Kill()
	s.Delete(s.t, "coordination.k8s.io/v1", "Lease", s.ns+"/"+platform.Counter+"-lock")
}

func (s *site) history() string {
	object, err := s.Client.CoreV1().ConfigMaps(s.ns).Get(s.t.Context(), platform.Counter+"-history", metav1.GetOptions{})
	require.NoError(s.t, err)
	return object.Data["history.json"]
}

// takeOver requires that a build sees all that killHalfWay left, and finishes it.
func (s *site) takeOver(program string) {
	t := s.t
	status := decoded[binary.Status](s, program, "status")
	assert.Equal(t, 38, status.Version)
	assert.Equal(t, 1, status.PendingCount)
	assert.Equal(t, "tenant/asleep", status.Migrations[2].Pending[0].Cluster)
	assert.Equal(t, "interrupted", status.Migrations[3].State)

	require.NoError(t, os.WriteFile(filepath.Join(s.dir, "open"), nil, 0o600))
	assert.Equal(t, 39, decoded[binary.Report](s, program, "up").Version)
	assert.FileExists(t, filepath.Join(s.dir, "ran"))
	s.expectRemembered(program, 1)
}

func (s *site) expectRemembered(program string, pending int) {
	s.t.Helper()
	status := decoded[binary.Status](s, program, "status")
	assert.Equal(s.t, []any{39, pending, "", "done"},
		[]any{status.Version, status.PendingCount, status.Obstacle, status.Migrations[3].State})
	notes := decoded[binary.History](s, program, "history").Notes
	require.Len(s.t, notes, 1)
	assert.Contains(s.t, notes[0].Action, "fast")
}

// finish removes the cause of the pending work, and has a build find that out.
func (s *site) finish(program string) {
	s.Delete(s.t, platform.FluxAPI, "HelmRelease", "tenant/asleep")
	decoded[binary.Report](s, program, "up", "--strict")
	s.expectRemembered(program, 0)
}

func TestEachBuildTakesOverTheOthersHalfFinishedRun(t *testing.T) {
	c := testbed.Start(t, testbed.Options{})
	c.InstallFlux(t)
	current, err := binary.Path()
	require.NoError(t, err)

	if binary.HasReleased() {
		released := binary.Released(t)
		for name, builds := range map[string][2]string{"upgrade": {released, current}, "rollback": {current, released}} {
			t.Run(name, func(t *testing.T) {
				s, first, second := newSite(t, c, name), builds[0], builds[1]
				s.killHalfWay(first)
				if *update && first == released {
					require.NoError(t, os.WriteFile(storedRun, []byte(s.history()+"\n"), 0o600))
				}
				s.takeOver(second)
				s.expectRemembered(first, 1)
				s.finish(first)
				s.expectRemembered(second, 0)
			})
		}
	}

	stored, err := os.ReadFile(storedRun)
	require.NoError(t, err)
	t.Run("from what the release stored", func(t *testing.T) {
		s := newSite(t, c, "stored")
		platform.Release(t, c, "Kubernetes", "tenant", "asleep", "values: {}")
		platform.SetVersion(t, c, s.ns, "39")
		c.Applyf(t, `{apiVersion: v1, kind: ConfigMap, metadata: {name: %s-history, namespace: %s},
  data: {history.json: %q}}`,
			platform.Counter, s.ns, stored)
		s.takeOver(current)
		s.finish(current)
	})
	t.Run("this build stores the same fields", func(t *testing.T) {
		s := newSite(t, c, "fields")
		s.killHalfWay(current)
		assert.Equal(t, shape(t, string(stored)), shape(t, s.history()))
	})
}

// shape maps the path of each field in some JSON to its number, or else its type.
func shape(t *testing.T, data string) map[string]string {
	var document any
	require.NoError(t, json.Unmarshal([]byte(data), &document))
	fields := map[string]string{}
	var walk func(path string, value any)
	walk = func(path string, value any) {
		switch value := value.(type) {
		case map[string]any:
			for key, inner := range value {
				walk(path+"."+key, inner)
			}
		case []any:
			for _, inner := range value {
				walk(path+"[]", inner)
			}
		case float64:
			fields[path] = fmt.Sprint(value)
		default:
			fields[path] = fmt.Sprintf("%T", value)
		}
	}
	walk("", document)
	// These depend on what a migration has to say about the object.
	for path := range fields {
		if strings.Contains(path, ".pending[].") && !strings.HasSuffix(path, ".cluster") ||
			strings.Contains(path, ".warnings") {
			delete(fields, path)
		}
	}
	return fields
}
