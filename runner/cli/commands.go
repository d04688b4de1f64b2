package cli

import (
	"context"
	"runtime"
	"slices"

	"github.com/spf13/cobra"

	"github.com/cozystack/cozymigrate/internal/build"
	"github.com/cozystack/cozymigrate/runner"
	"github.com/cozystack/cozymigrate/runner/internal/engine"
)

func (a *app) upCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "up", Short: "Migrate to the target and retry pending work", Args: cobra.NoArgs,
		RunE: a.action(func(ctx context.Context, e *engine.Engine, _ []string) error { return a.report(e.Up(ctx)) }),
	}
	var check string
	choice{
		name: storageVersions, usage: "also migrate storage versions, even with the counter at its target",
		words: []string{"off", "needed", "all"},
	}.addTo(cmd, cmd.Flags(), &check)
	declared := a.migrationFlags(cmd)
	cmd.PreRunE = func(*cobra.Command, []string) error {
		if a.storage.All = check == "all"; a.storage.All && a.storage.ExternalMigrator {
			return usagef("--storage-versions=all needs the objects that --external-migrator leaves to another " +
				"controller; drop one")
		}
		if check != "off" {
			a.check = a.storageCheck(declared)
		}
		return nil
	}
	return cmd
}

// storageCheck is the job of --storage-versions. A migration does the same work if it has the same name and was made
// with package storage, whose flags give it away. The name alone may be anybody's.
func (a *app) storageCheck(declared []declaredFlags) *engine.Check {
	return &engine.Check{
		Migration: runner.Migration{Name: storageVersions, Plan: a.storage.Plan},
		Twin: func(m runner.Migration) bool {
			return m.Name == storageVersions && slices.ContainsFunc(declared, func(d declaredFlags) bool {
				return d.From == m.From && d.Name == m.Name && d.flags.Lookup("external-migrator") != nil
			})
		},
	}
}

func (a *app) planCommand() *cobra.Command {
	cmd := a.upCommand()
	cmd.Use, cmd.Short = "plan", "Show what up would do and what would stay pending"
	cmd.Flags().Lookup("dry-run").Hidden = true
	prepare := cmd.PreRunE
	cmd.PreRunE = func(cmd *cobra.Command, args []string) error {
		a.dryRun = true
		return prepare(cmd, args)
	}
	return cmd
}

func (a *app) runCommand() *cobra.Command {
	cmd := a.numberCommand("run N", "Run migration N again, and leave the counter alone", (*engine.Engine).Rerun)
	a.migrationFlags(cmd)
	return cmd
}

func (a *app) stampCommand() *cobra.Command {
	cmd := a.numberCommand(
		"stamp N",
		"Set the counter to N by hand, and note that in the history",
		(*engine.Engine).Stamp,
	)
	a.sequenceFlags(cmd)
	a.dryRunFlags(cmd.Flags())
	return cmd
}

func (a *app) numberCommand(
	use, short string, do func(*engine.Engine, context.Context, int) (*engine.Report, error),
) *cobra.Command {
	var n int
	return &cobra.Command{
		Use: use, Short: short, Args: cobra.ExactArgs(1),
		PreRunE: func(_ *cobra.Command, args []string) (err error) {
			n, err = parseVersion("N", args[0])
			return err
		},
		RunE: a.action(func(ctx context.Context, e *engine.Engine, _ []string) error { return a.report(do(e, ctx, n)) }),
	}
}

func (a *app) statusCommand() *cobra.Command {
	return readCommand(a, "status", "Show the version, each migration's state, pending work and the lock holder",
		(*engine.Engine).Status, (*screen).status)
}

func (a *app) historyCommand() *cobra.Command {
	return readCommand(a, "history", "Show past runs, and the values that they removed",
		(*engine.Engine).History, (*screen).history)
}

func readCommand[T any](
	a *app, use, short string, read func(*engine.Engine, context.Context) (T, error), draw func(*screen, T),
) *cobra.Command {
	cmd := &cobra.Command{
		Use: use, Short: short, Args: cobra.NoArgs,
		RunE: a.action(func(ctx context.Context, e *engine.Engine, _ []string) error {
			result, err := read(e, ctx)
			if err != nil {
				return err
			}
			return show(a, result, draw)
		}),
	}
	a.sequenceFlags(cmd)
	return cmd
}

type versionInfo struct {
	Version  string `json:"version"`
	Target   int    `json:"target"`
	Go       string `json:"go"`
	Platform string `json:"platform"`
}

func (a *app) versionCommand() *cobra.Command {
	return &cobra.Command{
		Use: "version", Short: "Show the build and its default target", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			a.stdout = cmd.OutOrStdout()
			catalog, _, err := a.catalog()
			if err != nil {
				return err
			}
			info := versionInfo{
				Version: build.Version(), Target: catalog.DefaultTarget(),
				Go: runtime.Version(), Platform: runtime.GOOS + "/" + runtime.GOARCH,
			}
			return show(a, info, func(s *screen, v versionInfo) {
				s.line(plain, "%s %s (target %d, %s, %s)", a.Name, v.Version, v.Target, v.Go, v.Platform)
			})
		},
	}
}
