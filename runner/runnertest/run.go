package runnertest

import (
	"context"
	"log/slog"
	"slices"

	"github.com/spf13/pflag"

	"github.com/cozystack/cozymigrate/internal/testbed"
	"github.com/cozystack/cozymigrate/runner"
	"github.com/cozystack/cozymigrate/runner/internal/apply"
	"github.com/cozystack/cozymigrate/runner/internal/engine"
)

// Result is what a migration did, or would do. For several migrations it has the lines of all, in order.
type Result struct {
	// Changes are lines of the form "Kind/namespace/name: action". In a tenant, " in cluster NAME" precedes the colon.
	Changes []string
	// Pending are lines of the form "Kind/namespace/name: reason; remedy".
	Pending []string
	// Err is why the run failed, and so was not stamped.
	Err error
}

// Plan plans a migration as the plan command does. flags are for the migration's own Flags, and for those of tenants.
func (c *Cluster) Plan(m runner.Migration, flags ...string) Result {
	c.t.Helper()
	return c.PlanAll([]runner.Migration{m}, flags...)
}

// Run runs a migration as the up command does, with the counter set to its From.
func (c *Cluster) Run(m runner.Migration, flags ...string) Result {
	c.t.Helper()
	return c.RunAll([]runner.Migration{m}, flags...)
}

// PlanAll is Plan for a sequence of migrations.
func (c *Cluster) PlanAll(migrations []runner.Migration, flags ...string) Result {
	c.t.Helper()
	return c.up(c.t.Context(), c.prepare(sequence{migrations: migrations}, flags), true)
}

// RunAll is Run for a sequence of migrations, from the first to the last.
func (c *Cluster) RunAll(migrations []runner.Migration, flags ...string) Result {
	c.t.Helper()
	return c.up(c.t.Context(), c.prepare(sequence{migrations: migrations}, flags), false)
}

// sequence is what a test runs.
type sequence struct {
	migrations []runner.Migration
}

// prepare parses the flags, and sets the counter to where the sequence begins.
func (c *Cluster) prepare(s sequence, flags []string) engine.Settings {
	c.t.Helper()
	if len(s.migrations) == 0 {
		c.t.Fatalf("there is no migration to run")
	}
	set := pflag.NewFlagSet("runnertest", pflag.ContinueOnError)
	for _, m := range s.migrations {
		if m.Flags != nil {
			m.Flags(set)
		}
	}
	testbed.Must(c.t, set.Parse(flags))
	catalog := engine.Catalog{Sets: []engine.Set{{Migrations: s.migrations}}}
	testbed.Must(c.t, catalog.Validate(""))
	first := slices.MinFunc(s.migrations, func(a, b runner.Migration) int { return a.From - b.From })
	c.site.bed.Applyf(c.t, `{apiVersion: v1, kind: ConfigMap, metadata: {name: %s, namespace: %s}, data: {version: "%d"}}`,
		counter, namespace, first.From)
	return engine.Settings{
		Config: c.site.proxy.Config, Namespace: namespace, ConfigMap: counter, Catalog: catalog,
		Concurrency: 32, Log: slog.New(slog.DiscardHandler),
	}
}

func (c *Cluster) up(ctx context.Context, settings engine.Settings, dryRun bool) (result Result) {
	c.t.Helper()
	settings.DryRun = dryRun
	e, err := engine.New(settings)
	testbed.Must(c.t, err)

	var report *engine.Report
	if report, result.Err = e.Up(ctx); report == nil {
		return result
	}
	for _, m := range report.Migrations {
		for _, item := range m.Changes {
			switch item.Outcome {
			case apply.Pending:
				result.Pending = append(result.Pending, item.Problem())
			case apply.Planned, apply.Done:
				result.Changes = append(result.Changes, item.Where()+": "+item.Action)
			}
		}
	}
	return result
}
