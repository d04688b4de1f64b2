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
	return c.up(c.t.Context(), c.prepare(builtIn(migrations), flags), true)
}

// RunAll is Run for a sequence of migrations, from the first to the last.
func (c *Cluster) RunAll(migrations []runner.Migration, flags ...string) Result {
	c.t.Helper()
	return c.up(c.t.Context(), c.prepare(builtIn(migrations), flags), false)
}

func builtIn(migrations []runner.Migration) engine.Catalog {
	return engine.Catalog{Sets: []engine.Set{{Migrations: migrations}}}
}

// prepare parses the flags, and sets the counter to where the migrations begin.
func (c *Cluster) prepare(catalog engine.Catalog, flags []string) engine.Settings {
	c.t.Helper()
	testbed.Must(c.t, catalog.Validate(""))
	migrations := catalog.Folder
	for _, set := range catalog.Sets {
		migrations = slices.Concat(migrations, set.Migrations)
	}
	var numbers []int
	for _, m := range migrations {
		numbers = append(numbers, m.From)
	}
	for _, script := range catalog.Scripts {
		numbers = append(numbers, script.From)
	}
	if len(numbers) == 0 {
		c.t.Fatalf("there is no migration to run")
	}
	c.site.bed.Applyf(c.t,
		`{apiVersion: v1, kind: ConfigMap, metadata: {name: %s, namespace: %s}, data: {version: "%d"}}`,
		counter, namespace, slices.Min(numbers))

	settings := engine.Settings{
		Config: c.site.proxy.Config, Namespace: namespace, ConfigMap: counter, Catalog: catalog,
		Choice:      engine.Choice{Target: new(slices.Max(numbers) + 1)},
		Concurrency: 32, Log: slog.New(slog.DiscardHandler),
	}
	declarations := []func(*pflag.FlagSet){settings.Tenants.Flags}
	for _, m := range migrations {
		if m.Flags != nil {
			declarations = append(declarations, m.Flags)
		}
	}
	testbed.Must(c.t, parseFlags(declarations, flags))
	return settings
}

// parseFlags gives each flag's value to all who have declared it, as the commands do.
func parseFlags(declarations []func(*pflag.FlagSet), args []string) error {
	all, sets := pflag.NewFlagSet("runnertest", pflag.ContinueOnError), map[string][]*pflag.FlagSet{}
	for _, declare := range declarations {
		own := pflag.NewFlagSet("", pflag.ContinueOnError)
		declare(own)
		own.VisitAll(func(flag *pflag.Flag) { sets[flag.Name] = append(sets[flag.Name], own) })
		all.AddFlagSet(own)
	}
	return all.ParseAll(args, func(flag *pflag.Flag, value string) error {
		for _, own := range sets[flag.Name] {
			if err := own.Set(flag.Name, value); err != nil {
				return err
			}
		}
		return nil
	})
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
