package flux_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cozystack/cozymigrate/runner"
	"github.com/cozystack/cozymigrate/runner/flux"
	"github.com/cozystack/cozymigrate/runner/runnertest"
)

func editing(releases flux.Releases, expression string) runner.Migration {
	return runner.Migration{
		Name: "edit", Deferrable: true,
		Plan: func(ctx context.Context, env *runner.Env) ([]runner.Change, error) {
			return flux.EditValues(ctx, env, releases, expression, runner.Vars{"new": "medium"})
		},
	}
}

func release(name, spec string) string {
	return `
---
{apiVersion: helm.toolkit.fluxcd.io/v2, kind: HelmRelease, metadata: {name: ` + name + `, namespace: default},
  spec: {interval: 1m, chartRef: {kind: HelmChart, name: app}, ` + spec + `}}`
}

func configMap(name, data string) string {
	return "\n---\n{apiVersion: v1, kind: ConfigMap, metadata: {name: " + name + ", namespace: default}, " +
		"data: {" + data + "}}"
}

func TestEditValues(t *testing.T) {
	c := runnertest.Start(t, runnertest.Options{Flux: true})
	c.Apply(configMap("own", `values.yaml: "# mine\nsize: small\n"`) +
		configMap("shared", `values.yaml: "size: small\n"`) + configMap("single", `size: small, old: x`) +
		release("a", `values: {size: small, id: 1234567890123456789}, valuesFrom: [{kind: ConfigMap, name: own},
  {kind: ConfigMap, name: single, valuesKey: old, targetPath: legacy.old}]`) +
		release("b", `values: {size: small}, valuesFrom: [{kind: ConfigMap, name: shared}]`) +
		release("c",
			`values: {size: small}, valuesFrom: [{kind: ConfigMap, name: single, valuesKey: size, targetPath: size}]`) +
		release("unselected", `valuesFrom: [{kind: ConfigMap, name: shared}]`))
	small, err := runner.Compile(`.spec.values.size == "small"`)
	require.NoError(t, err)
	spec := func(name string) map[string]any {
		return c.Get("helm.toolkit.fluxcd.io/v2", "HelmRelease", "default/"+name).Object["spec"].(map[string]any)
	}

	assert.ErrorContains(t, c.Plan(editing(flux.Releases{}, `.size += "x"`)).Err, "would change its own result again")
	assert.ErrorContains(t, c.Plan(editing(flux.Releases{}, `.size = (`)).Err, "yq expression")

	m := editing(flux.Releases{Where: small.Holds}, `with(select(.size == "small"); .size = $new) | del(.legacy)`)
	planned, result := c.Plan(m), c.Run(m)
	require.NoError(t, result.Err)
	assert.Equal(t, planned, result)
	assert.Equal(t, map[string]any{"size": "medium", "id": int64(1234567890123456789)}, spec("a")["values"])
	assert.Len(t, spec("a")["valuesFrom"], 1)
	assert.Equal(t, map[string]any{"values.yaml": "# mine\nsize: \"medium\"\n"},
		c.Get("v1", "ConfigMap", "default/own").Object["data"])

	require.Len(t, result.Pending, 2)
	assert.Contains(t, result.Pending[0], "set through targetPath")
	assert.Contains(t, result.Pending[1], "HelmRelease/default/unselected")
	assert.Equal(t, map[string]any{"size": "small"}, spec("b")["values"], "it stays selected while its source is pending")
}
