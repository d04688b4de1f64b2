package runnertest_test

import (
	"context"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"

	"github.com/cozystack/cozymigrate/runner"
	"github.com/cozystack/cozymigrate/runner/runnertest"
)

var configMaps = corev1.SchemeGroupVersion.WithResource("configmaps")

// witness keeps the failures that a sweep reports.
type witness struct {
	testing.TB
	failures string
}

func (w *witness) Errorf(format string, args ...any) { w.failures += fmt.Sprintf(format, args...) }

func TestASweepCatchesAMigrationThatDeletesFirst(t *testing.T) {
	rename := func(deleteFirst bool) runner.Migration {
		return runner.Migration{Name: "rename", Plan: func(ctx context.Context, env *runner.Env) ([]runner.Change, error) {
			old, err := env.Get(ctx, configMaps, "default", "old")
			if old == nil {
				return nil, err
			}
			create := env.Create(ctx, configMaps, `{apiVersion: v1, kind: ConfigMap, metadata: {name: new, namespace: default}}`)
			if deleteFirst {
				return []runner.Change{old.Delete(), create}, nil
			}
			return []runner.Change{create, old.Delete()}, nil
		}}
	}
	w := &witness{TB: t}
	c := runnertest.Start(w, runnertest.Options{})
	const old = `{apiVersion: v1, kind: ConfigMap, metadata: {name: old, namespace: default}}`

	c.Apply(old)
	c.Sweep(rename(true))
	assert.Contains(t, w.failures, `"kill after DELETE /api/v1/namespaces/default/configmaps/old #1"`)
	assert.Contains(t, w.failures, "configmaps/default/new\n  is        absent")

	w.failures = ""
	c.Apply(old)
	assert.Equal(t, []string{"ConfigMap/default/new: create", "ConfigMap/default/old: delete"}, c.Sweep(rename(false)).Changes)
	assert.Empty(t, w.failures)
}

func TestASweepWaitsForControllers(t *testing.T) {
	c := runnertest.Start(t, runnertest.Options{Controllers: true})
	c.Apply(`{apiVersion: v1, kind: ConfigMap, metadata: {name: parent, namespace: default}}`)
	c.Apply(fmt.Sprintf(`{apiVersion: v1, kind: ConfigMap, metadata: {name: child, namespace: default, ownerReferences: [{apiVersion: v1, kind: ConfigMap, name: parent, uid: %q}]}}`,
		c.Get("v1", "ConfigMap", "default/parent").GetUID()))

	c.Sweep(runner.Migration{Name: "delete-parent", Plan: func(ctx context.Context, env *runner.Env) ([]runner.Change, error) {
		parent, err := env.Get(ctx, configMaps, "default", "parent")
		return []runner.Change{parent.Delete()}, err
	}})
	assert.Nil(t, c.Get("v1", "ConfigMap", "default/child"))
}
