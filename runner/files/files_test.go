package files_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/cozystack/cozymigrate/runner"
	"github.com/cozystack/cozymigrate/runner/files"
	"github.com/cozystack/cozymigrate/runner/runnertest"
)

const flux = "helm.toolkit.fluxcd.io/v2"

var shared = runnertest.Shared{
	Options: runnertest.Options{Flux: true},
	Setup: func(c *runnertest.Cluster) {
		c.Apply(definition("Widget", "Namespaced") + "\n---\n" + definition("Gadget", "Cluster") +
			"\n---\n{apiVersion: v1, kind: Namespace, metadata: {name: other}}")
	},
}

func definition(kind, scope string) string {
	return fmt.Sprintf(`{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition,
  metadata: {name: %[1]ss.example.com}, spec: {group: example.com, scope: %[3]s, names: {kind: %[2]s, plural: %[1]ss},
  versions: [{name: v1, served: true, storage: true,
    schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]}}`,
		strings.ToLower(kind), kind, scope)
}

func load(t *testing.T, text string) runner.Migration {
	t.Helper()
	migrations, err := files.Load(fstest.MapFS{"1-test.yaml": {Data: []byte(text)}})
	require.NoError(t, err)
	return migrations[0]
}

// object is a manifest for "namespace/name" or "name", with further metadata and further fields.
func object(apiVersion, kind, name, metadata, rest string) string {
	if namespace, short, namespaced := strings.Cut(name, "/"); namespaced {
		name = short + ", namespace: " + namespace
	}
	return fmt.Sprintf("\n---\n{apiVersion: %s, kind: %s, metadata: {name: %s, %s}, %s}", apiVersion, kind, name,
		metadata, rest)
}

func configMap(name, labels, data string) string {
	return object("v1", "ConfigMap", name, "labels: {"+labels+"}", "data: {"+data+"}")
}

func data(c *runnertest.Cluster, name string) any {
	return c.Get("v1", "ConfigMap", name).Object["data"]
}

func TestAFileMakesTheSameChangesAsGo(t *testing.T) {
	c := shared.Turn(t)
	c.Apply(configMap("default/small", "app: redis", "size: small") +
		configMap("other/small", "app: redis", "size: small") +
		configMap("default/large", "app: redis", "size: large") + configMap("default/unlabelled", "", "size: small"))
	inGo := runner.Migration{From: 1, Name: "go"}
	inGo.Plan = func(_ context.Context, env *runner.Env) ([]runner.Change, error) {
		edit := runner.JQ(`(.data.size | select(. == "small")) = "medium"`, nil)
		each := func(_ context.Context, o *runner.Object) runner.Change { return o.Edit(edit) }
		configMaps := corev1.SchemeGroupVersion.WithResource("configmaps")
		return []runner.Change{env.ForEach(configMaps, "", "app=redis", each)}, nil
	}
	m := load(t,
		`steps: [{resource: cm, labels: app=redis, where: .data.size == "small", edit: .data.size = "medium"}]`)

	want := c.Plan(inGo)
	require.Len(t, want.Changes, 2)
	assert.Equal(t, want, c.Plan(m))
	assert.Equal(t, want, c.Run(m))
	assert.Equal(t, map[string]any{"size": "medium"}, data(c, "other/small"))
	assert.Equal(t, map[string]any{"size": "small"}, data(c, "default/unlabelled"))
}

func TestEachStepSeesThoseBeforeItAndSurvivesACrash(t *testing.T) {
	c := shared.Turn(t)
	c.Apply(configMap("default/old-a", "app: shop", "size: small"))
	m := load(t, `
steps:
  - create: {apiVersion: v1, kind: ConfigMap, metadata: {name: sizes}, data: {small: t1}}
  - resource: configmaps
    labels: app=shop
    where: .metadata.name | startswith("old-")
    copy: .metadata.name |= sub("^old-"; "new-")
  - resource: configmaps
    name: new-a
    with: {sizes: {resource: configmaps, namespace: $NAMESPACE, name: sizes}}
    edit: .data.size |= ($sizes[0].data[.] // .)
  - {resource: configmaps, namespace: default, name: new-a, wait: .data.size == "t1"}
  - {resource: configmaps, name: old-a, delete: true}`)

	planned := c.Plan(m)
	assert.Equal(t, []string{
		"ConfigMap/cozy-system/sizes: create", "ConfigMap/default/new-a: create as a copy of ConfigMap/default/old-a",
		"ConfigMap/default/new-a: set .data.size", "ConfigMap/default/old-a: delete",
	}, planned.Changes)
	assert.Equal(t, planned, c.Sweep(m))
	assert.Equal(t, map[string]any{"size": "t1"}, data(c, "default/new-a"))
	assert.Nil(t, c.Get("v1", "ConfigMap", "default/old-a"))
}

func TestAnUnmetRequirementHoldsBackLaterStepsButNoOtherObject(t *testing.T) {
	c := shared.Turn(t)
	widget := func(name string) string { return object("example.com/v1", "Widget", name, "", "") }
	c.Apply(configMap("default/a", "app: shop", "x: a") + configMap("other/b", "app: shop", "x: b") +
		widget("default/w"))
	m := load(t, `
deferrable: true
steps:
  - resource: configmaps
    labels: app=shop
    with:
      widgets: {resource: widgets}
      all: {resource: widgets, namespace: "*"}
      none: {resource: nope.x.io, optional: true}
    require: {that: '$widgets | length > 0', why: it has no widget, fix: add one}
    edit: .data.seen = ([$widgets[].metadata.name, ($none | tojson), ($all | length | tojson)] | join(" "))
  - {resource: configmaps, name: a, delete: true}`)

	result := c.Run(m)
	require.NoError(t, result.Err)
	assert.Equal(t, map[string]any{"x": "a", "seen": "w [] 1"}, data(c, "default/a"))
	assert.Equal(t, []string{
		"ConfigMap/other/b: it has no widget; add one",
		"configmaps: it comes after ConfigMap/other/b, which is pending; resolve that first",
	}, result.Pending)

	c.Apply(widget("other/v"))
	assert.Empty(t, c.Run(m).Pending)
	assert.Equal(t, map[string]any{"x": "b", "seen": "v [] 2"}, data(c, "other/b"))
	assert.Nil(t, c.Get("v1", "ConfigMap", "default/a"))
}

func TestAStepThatCouldNeverFinishIsRefusedBeforeItWrites(t *testing.T) {
	c := shared.Turn(t)
	c.Apply(configMap("default/a", "app: shop", `"n": "1"`))
	before := c.Get("v1", "ConfigMap", "default/a")
	for step, says := range map[string]string{
		`edit: .data.n += "0"`:                          ":1: the edit would change its own result again, at .data.n",
		`edit: del(.data.n), require: {that: .data.n}`:  "and not meet `require`",
		`edit: '.data = {m: (.data.n | ascii_upcase)}'`: "would fail on the edit's own result",
		`edit: .data.n`:                                 "must give the edited object",
		`copy: .metadata.name += "-copy"`:               "the step would select its own copy",
		`copy: .metadata.namespace = "other"`:           "the step would select its own copy",
	} {
		m := load(t, "steps: [{resource: configmaps, labels: app=shop, "+step+"}]")
		assert.ErrorContains(t, c.Plan(m).Err, says)
		result := c.Run(m)
		assert.ErrorContains(t, result.Err, says)
		assert.Empty(t, result.Changes)
	}
	assert.Equal(t, before, c.Get("v1", "ConfigMap", "default/a"))

	assert.ErrorContains(t, c.Run(load(t, `steps:
  - {resource: cm, name: a, where: .data.n == "2", edit: .data.n = "3"}
  - {resource: configmaps, name: a, where: .data.n == "1", edit: .data.n = "2"}`)).Err,
		"1-test.yaml:3: a resumed run would start at the first step, and change this edit's result at .data.n")
	paused := c.Plan(load(t, `steps:
  - {resource: cm, name: a, edit: .data.paused = "yes"}
  - {resource: cm, name: a, edit: .data.n = "2"}
  - {resource: cm, name: a, edit: del(.data.paused)}`))
	require.NoError(t, paused.Err)
	assert.Len(t, paused.Changes, 3)

	// The same edit is sound once it takes the object out of the selection.
	result := c.Run(load(t, `steps: [{resource: cm, labels: app=shop, edit: .data.n += "0" | del(.metadata.labels)}]`))
	require.NoError(t, result.Err)
	assert.Equal(t, map[string]any{"n": "10"}, data(c, "default/a"))
}

func TestResourcesAreFoundByDiscovery(t *testing.T) {
	c := shared.Turn(t)
	c.Apply(object("example.com/v1", "Widget", "default/w", "", "") + object("example.com/v1", "Gadget", "g", "", ""))
	plan := func(selection string) runner.Migration {
		return load(t, "steps: [{"+selection+", edit: .seen = true}]")
	}

	assert.Equal(t, []string{"Gadget/g: set .seen", "Widget/default/w: set .seen"},
		c.Plan(plan(`resource: "*.example.com"`)).Changes)
	assert.Equal(t, []string{"Widget/default/w: set .seen"},
		c.Plan(plan(`resource: "*.example.com", namespace: default`)).Changes)
	assert.Equal(t, []string{"Gadget/g: set .seen"}, c.Plan(plan(`resource: Gadget.v1.example.com, name: g`)).Changes)
	assert.Equal(t, runnertest.Result{}, c.Run(plan(`resource: widgets, namespace: default, name: w, labels: absent`)))
	assert.Equal(t, runnertest.Result{}, c.Run(plan(`resource: sprockets.example.com, optional: true`)))

	assert.ErrorContains(t, c.Run(plan(`resource: sprockets.example.com`)).Err,
		"1-test.yaml:1: sprockets.example.com is not installed; correct the name, or add `optional: true`")
	assert.ErrorContains(t, c.Run(plan(`resource: widgets.v9.example.com, optional: true`)).Err, "does not serve v9")
	assert.ErrorContains(t, c.Run(plan(`resource: gadgets, namespace: default`)).Err, "are not in namespaces")
}

func TestAWaitIsPendingOnceTheStepIsOutOfTime(t *testing.T) {
	c := shared.Turn(t)
	c.Apply(object("example.com/v1", "Widget", "default/new", "", "") +
		object("example.com/v1", "Widget", "default/ready", "", "status: {conditions: [{type: Ready}]}"))
	waiting := func(step string) runnertest.Result {
		return c.Run(load(t, "deferrable: true\nsteps: [{resource: widgets, timeout: 50ms, "+step+"}]"))
	}

	result := waiting(`wait: 'any(.status.conditions[]; .type == "Ready")'`)
	require.Len(t, result.Pending, 1)
	assert.Contains(t, result.Pending[0],
		`Widget/default/new: any(.status.conditions[]; .type == "Ready") did not hold within 50ms`)
	assert.Len(t, waiting("namespace: default, name: missing, wait: .status").Pending, 1, "it may be yet to appear")
	assert.Equal(t, runnertest.Result{}, waiting("namespace: default, name: missing, wait: . == null"))
}

func TestValuesOfSecretsReachNoPlanAndNoError(t *testing.T) {
	c := shared.Turn(t)
	c.Apply(object("v1", "Secret", "default/login", "", "stringData: {password: hunter2}"))
	for _, step := range []string{
		`edit: .data.copy = .data.password`,
		`edit: .data.password |= (@base64d | . + "x" | @base64)`,
		`edit: .data.password | @base64d | error`,
		`edit: .data.password | @base64d | tonumber`,
		`edit: .data.password | @base64d | halt_error`,
		`edit: .metadata.labels.x = (.data.password | @base64d + "!")`,
		`where: .data.password | @base64d | keys` + "\n  delete: true",
		`copy: .metadata.name = "b" | .metadata.labels.x = (.data.password | @base64d + "!")`,
	} {
		m := load(t, "steps:\n- resource: secrets\n  name: login\n  "+step)
		said := fmt.Sprint(c.Plan(m), c.Run(m))
		assert.Contains(t, said, "Secret/default/", step)
		assert.NotContains(t, said, "hunter2", step)
		assert.NotContains(t, said, "aHVudGVyMg", step)
	}
}

func TestValuesAreEditedWhereverTheyLive(t *testing.T) {
	c := shared.Turn(t)
	release := func(name, spec string) string {
		return object(flux, "HelmRelease", name, "",
			"spec: {interval: 1m, chartRef: {kind: HelmChart, name: app}, "+spec+"}")
	}
	c.Apply(configMap("default/own", "", `values.yaml: "# Mine.\nsize: small\n"`) +
		release("default/a", "values: {size: small}, valuesFrom: [{kind: ConfigMap, name: own}]") +
		release("default/b", "values: {size: small}"))

	result := c.Sweep(load(t,
		`steps: [{resource: hr, name: a, values: 'with(select(.size == "small"); .size = "medium")'}]`))
	assert.Len(t, result.Changes, 2)
	assert.Equal(t, map[string]any{"values.yaml": "# Mine.\nsize: medium\n"}, data(c, "default/own"))
	for name, size := range map[string]string{"default/a": "medium", "default/b": "small"} {
		assert.Equal(t, map[string]any{"size": size},
			c.Get(flux, "HelmRelease", name).Object["spec"].(map[string]any)["values"])
	}
}

func TestHandOverTakesEachFormOfAName(t *testing.T) {
	c := shared.Turn(t)
	c.Apply(configMap("default/a", "app: shop", `to: '"plain"'`) +
		configMap("default/b", "app: shop", `to: '"other/both"'`) +
		configMap("default/c", "app: shop", `to: '{"name": "fields", "namespace": "other"}'`) +
		configMap("default/d", "app: shop", `to: "null"`))

	result := c.Run(load(t,
		"deferrable: true\nsteps: [{resource: cm, labels: app=shop, handOver: .data.to | fromjson}]"))
	assert.ElementsMatch(t, []string{
		"ConfigMap/default/a: hand over to release default/plain",
		"ConfigMap/default/b: hand over to release other/both",
		"ConfigMap/default/c: hand over to release other/fields",
	}, result.Changes)
	require.Len(t, result.Pending, 1)
	assert.Contains(t, result.Pending[0], "ConfigMap/default/d: .data.to | fromjson names no Helm release")
}

func TestInTenants(t *testing.T) {
	c := shared.Turn(t)
	tenant := c.StartTenant("other/shop", runnertest.Options{})
	for _, cluster := range []*runnertest.Cluster{c, tenant} {
		cluster.Apply(configMap("default/a", "", "size: small"))
	}
	result := c.Run(load(t, "in: tenants\nsteps: [{resource: cm, name: a, edit: .data.size = \"medium\"}]"))
	require.NoError(t, result.Err)
	assert.Equal(t, []string{"ConfigMap/default/a in cluster other/shop: set .data.size"}, result.Changes)
	assert.Equal(t, map[string]any{"size": "medium"}, data(tenant, "default/a"))
	assert.Equal(t, map[string]any{"size": "small"}, data(c, "default/a"))
}
