package runnertest_test

import (
	"context"
	"crypto/rand"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/cozystack/cozymigrate/runner"
	"github.com/cozystack/cozymigrate/runner/runnertest"
)

var (
	configMaps = corev1.SchemeGroupVersion.WithResource("configmaps")
	widgets    = schema.GroupVersionResource{Group: "example.com", Version: "v1", Resource: "widgets"}
)

// witness keeps the failures that a sweep reports.
type witness struct {
	testing.TB
	failures string
}

func (w *witness) Errorf(format string, args ...any) { w.failures += fmt.Sprintf(format, args...) }

var shared = runnertest.Shared{Setup: func(c *runnertest.Cluster) { c.ApplyFiles("testdata/crds") }}

// watched gives a test the shared cluster, and keeps the failures of its sweeps for it to look at.
func watched(t *testing.T) (*runnertest.Cluster, *witness) {
	w := &witness{TB: t}
	return shared.Turn(t).ReportingTo(w), w
}

const old = `{apiVersion: v1, kind: ConfigMap, metadata: {name: old, namespace: default}}`

func rename(deleteFirst bool) runner.Migration {
	return migration(func(ctx context.Context, env *runner.Env) ([]runner.Change, error) {
		old, err := env.Get(ctx, configMaps, "default", "old")
		if old == nil {
			return nil, err
		}
		create := env.Create(ctx, configMaps,
			`{apiVersion: v1, kind: ConfigMap, metadata: {name: new, namespace: default}}`)
		if deleteFirst {
			return []runner.Change{old.Delete(), create}, nil
		}
		return []runner.Change{create, old.Delete()}, nil
	})
}

func TestASweepCatchesAMigrationThatDeletesFirst(t *testing.T) {
	c, w := watched(t)
	c.Apply(old)
	c.Sweep(rename(true))
	assert.Contains(t, w.failures, `"kill after DELETE /api/v1/namespaces/default/configmaps/old #1"`)
	assert.Contains(t, w.failures, "configmaps/default/new\n  is        absent")

	w.failures = ""
	c.Apply(old)
	changes := c.Sweep(rename(false)).Changes
	assert.Equal(t, []string{"ConfigMap/default/new: create", "ConfigMap/default/old: delete"}, changes)
	assert.Empty(t, w.failures)
}

func TestASweepWaitsForControllers(t *testing.T) {
	t.Parallel()
	c := runnertest.Start(t, runnertest.Options{Controllers: true})
	c.Apply(`{apiVersion: v1, kind: ConfigMap, metadata: {name: parent, namespace: default}}`)
	c.Apply(fmt.Sprintf(`{apiVersion: v1, kind: ConfigMap, metadata: {name: child, namespace: default,
  ownerReferences: [{apiVersion: v1, kind: ConfigMap, name: parent, uid: %q}]}}`,
		c.Get("v1", "ConfigMap", "default/parent").GetUID()))

	c.Apply(`
apiVersion: apps/v1
kind: Deployment
metadata: {name: web, namespace: default}
spec:
  replicas: 0
  selector: {matchLabels: {app: web}}
  template: {metadata: {labels: {app: web}}, spec: {containers: [{name: web, image: web}]}}`)

	// The collector deletes the child, and the pods get random names.
	c.Sweep(migration(func(ctx context.Context, env *runner.Env) ([]runner.Change, error) {
		parent, err := env.Get(ctx, configMaps, "default", "parent")
		if err != nil {
			return nil, err
		}
		web, err := env.Get(ctx, appsv1.SchemeGroupVersion.WithResource("deployments"), "default", "web")
		return []runner.Change{parent.Delete(), web.Edit(runner.JQ(".spec.replicas = 2", nil))}, err
	}))
	assert.Nil(t, c.Get("v1", "ConfigMap", "default/child"))
}

func migration(plan func(context.Context, *runner.Env) ([]runner.Change, error)) runner.Migration {
	return runner.Migration{Name: "test", Plan: plan}
}

// creating is a migration that creates one core object.
func creating(resource string, manifest func() string) runner.Migration {
	return migration(func(ctx context.Context, env *runner.Env) ([]runner.Change, error) {
		return []runner.Change{env.Create(ctx, corev1.SchemeGroupVersion.WithResource(resource), manifest())}, nil
	})
}

func TestASweepFailsWhenNoFaultStruck(t *testing.T) {
	c, w := watched(t)
	c.Sweep(migration(func(context.Context, *runner.Env) ([]runner.Change, error) { return nil, nil }))
	assert.Contains(t, w.failures, "no fault struck")
}

func TestOnlyALastingFaultCatchesASwallowedError(t *testing.T) {
	c, w := watched(t)
	c.Sweep(migration(func(_ context.Context, env *runner.Env) ([]runner.Change, error) {
		return []runner.Change{{Action: "create", Once: true, Apply: func(ctx context.Context) error {
			marker := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "marker"}}
			_, _ = env.Client.CoreV1().ConfigMaps("default").Create(ctx, marker, metav1.CreateOptions{})
			return nil
		}}}, nil
	}))
	assert.Contains(t, w.failures, `"lasting 500 for POST /api/v1/namespaces/default/configmaps #1"`)
}

func TestANewServiceMayGetAnyAddress(t *testing.T) {
	shared.Turn(t).Sweep(creating("services", func() string {
		return `{apiVersion: v1, kind: Service, metadata: {name: web, namespace: default},
  spec: {type: NodePort, ports: [{port: 80}]}}`
	}))
}

func TestAFixedAddressIsFreeAgainForEachFault(t *testing.T) {
	shared.Turn(t).Sweep(creating("services", func() string {
		return `{apiVersion: v1, kind: Service, metadata: {name: web, namespace: default},
  spec: {type: NodePort, clusterIP: 10.96.0.10, ports: [{port: 80, nodePort: 30080}]}}`
	}))
}

func TestASweepOverlooksOnlyWhatItIsToldTo(t *testing.T) {
	c, w := watched(t)
	random := func(name string) runner.Migration {
		return creating("configmaps", func() string {
			return fmt.Sprintf(`{apiVersion: v1, kind: ConfigMap, metadata: {name: %s, namespace: default},
  data: {password: %q}}`, name, rand.Text())
		})
	}
	c.Ignore("Secret", ".data.password")
	c.Ignore("ConfigMap", ".data.other", ".data.password[].deeper")
	c.Sweep(random("first"))
	assert.Contains(t, w.failures, "configmaps/default/first\n")

	w.failures = ""
	c.Ignore("ConfigMap", ".data.password")
	c.Sweep(random("second"))
	assert.Empty(t, w.failures)
}

func TestEachTurnFindsTheClusterAsSetupLeftIt(t *testing.T) {
	for _, name := range []string{"first", "second"} {
		t.Run(name, func(t *testing.T) {
			c := shared.Turn(t)
			assert.Nil(t, c.Get("example.com/v1", "Widget", "default/left"))
			assert.Nil(t, c.Get("apiextensions.k8s.io/v1", "CustomResourceDefinition", "gadgets.example.org"))
			c.Apply(`{apiVersion: example.com/v1, kind: Widget, metadata: {name: left, namespace: default}}`)
			c.ApplyFiles("testdata/gadgets.yaml")
			require.NotNil(t, c.Get("example.com/v1", "Widget", "default/left"))
			assert.Nil(t, c.Get("example.org/v1", "Gadget", "default/none"))
		})
	}
}
