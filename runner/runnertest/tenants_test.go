package runnertest_test

import (
	"context"
	"testing"

	"github.com/spf13/pflag"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cozystack/cozymigrate/runner"
	"github.com/cozystack/cozymigrate/runner/runnertest"
)

func TestASweepStrikesTheWritesInATenant(t *testing.T) {
	c, w := watched(t)
	tenant := c.StartTenant("team/prod", runnertest.Options{})
	inTenants := func(m runner.Migration) runner.Migration {
		m.InTenants, m.Deferrable = true, true
		return m
	}
	tenant.Apply(old)
	assert.Contains(t, c.Run(inTenants(rename(false)), "--tenants=other").Pending[0], "not among --tenants")
	assert.Len(t, c.Plan(inTenants(rename(false))).Changes, 2)
	assert.Contains(t, c.Sweep(inTenants(rename(false))).Changes, "ConfigMap/default/new in cluster team/prod: create")
	assert.Empty(t, w.failures)
	assert.Nil(t, c.Get("v1", "ConfigMap", "default/new"))
	require.NotNil(t, c.Tenant("team/prod").Get("v1", "ConfigMap", "default/new"))

	tenant.Apply(old)
	c.Sweep(inTenants(migration(func(ctx context.Context, env *runner.Env) ([]runner.Change, error) {
		object, err := env.Get(ctx, configMaps, "default", "old")
		if object == nil {
			return nil, err
		}
		return []runner.Change{object.Delete(), object.Copy(ctx, runner.JQ(`.metadata.name = "newer"`, nil))}, nil
	})))
	assert.Contains(t, w.failures, "configmaps/default/newer in cluster team/prod\n  is        absent")
}

func TestASweepOfAHoldEndsWithTheFieldRestored(t *testing.T) {
	c := shared.Turn(t)
	c.Apply(`{apiVersion: example.com/v1, kind: Widget, metadata: {name: w, namespace: default}, spec: {size: small}}`)
	c.Sweep(migration(func(ctx context.Context, env *runner.Env) ([]runner.Change, error) {
		widget, err := env.Get(ctx, widgets, "default", "w")
		if err != nil {
			return nil, err
		}
		return []runner.Change{widget.Suspend(widget.Edit(runner.JQ(`.spec.size = "medium"`, nil)))}, nil
	}))
	assert.Equal(t, map[string]any{"size": "medium"}, c.Get("example.com/v1", "Widget", "default/w").Object["spec"])
}

func TestMigrationsThatDeclareTheSameFlagEachGetIt(t *testing.T) {
	var sizes [2][]string
	var migrations []runner.Migration
	for i := range sizes {
		m := rename(false)
		m.From, m.Flags = i, func(flags *pflag.FlagSet) { flags.StringSliceVar(&sizes[i], "size", nil, "") }
		migrations = append(migrations, m)
	}
	require.NoError(t, shared.Turn(t).RunAll(migrations, "--size=large").Err)
	assert.Equal(t, [2][]string{{"large"}, {"large"}}, sizes)
}
