package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/cozystack/cozymigrate/internal/build"
	"github.com/cozystack/cozymigrate/runner"
	"github.com/cozystack/cozymigrate/runner/internal/engine"
)

func (a *app) upCommand() *cobra.Command {
	var check string
	cmd := &cobra.Command{
		Use: "up", Short: "Migrate to the target and retry pending work", Args: cobra.NoArgs,
		PreRunE: func(*cobra.Command, []string) error {
			if a.storage.All = check == "all"; a.storage.All && a.storage.ExternalMigrator {
				return usagef("--storage-versions=all needs the objects that --external-migrator leaves to another controller; drop one")
			}
			return nil
		},
		RunE: a.action(func(ctx context.Context, e *engine.Engine, _ []string) error {
			if check == "off" {
				return a.report(e.Up(ctx, nil))
			}
			return a.report(e.Up(ctx, &runner.Migration{Name: "storage-versions", Plan: a.storage.Plan, Deferrable: true}))
		}),
	}
	a.migrationFlags(cmd.Flags())
	choice(cmd, cmd.Flags(), &check, "storage-versions", "", "also migrate storage versions, even with the counter at its target", "off", "needed", "all")
	return cmd
}

func (a *app) planCommand() *cobra.Command {
	cmd := a.upCommand()
	cmd.Use, cmd.Short = "plan", "Show what up would do and what would stay pending"
	cmd.Flags().Lookup("dry-run").Hidden = true
	cmd.PersistentPreRun = func(*cobra.Command, []string) { a.dryRun = true }
	return cmd
}

func (a *app) runCommand() *cobra.Command {
	cmd := a.numberCommand("run N", "Run migration N again, and leave the counter alone", (*engine.Engine).Rerun)
	a.migrationFlags(cmd.Flags())
	return cmd
}

func (a *app) stampCommand() *cobra.Command {
	cmd := a.numberCommand("stamp N", "Set the counter to N by hand, and note that in the history", (*engine.Engine).Stamp)
	a.sequenceFlags(cmd.Flags())
	a.dryRunFlag(cmd.Flags())
	return cmd
}

func (a *app) numberCommand(use, short string, do func(*engine.Engine, context.Context, int) (*engine.Report, error)) *cobra.Command {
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

func (a *app) migrationFlags(flags *pflag.FlagSet) {
	a.sequenceFlags(flags)
	a.workFlags(flags)
	a.storage.Flags(flags)
	for _, m := range a.Migrations {
		if m.Flags != nil {
			own := pflag.NewFlagSet(m.Name, pflag.ContinueOnError)
			m.Flags(own)
			own.VisitAll(func(flag *pflag.Flag) {
				if first := flags.Lookup(flag.Name); first != nil {
					first.Value = sharedValue{first.Value, flag.Value}
				} else {
					flags.AddFlag(flag)
				}
			})
		}
	}
}

// sharedValue is a flag that was declared twice.
type sharedValue struct {
	pflag.Value
	other pflag.Value
}

func (v sharedValue) Set(s string) error { return errors.Join(v.Value.Set(s), v.other.Set(s)) }

func (a *app) statusCommand() *cobra.Command {
	return readCommand(a, "status", "Show the version, each migration's state, pending work and the lock holder", (*engine.Engine).Status, (*screen).status)
}

func (a *app) historyCommand() *cobra.Command {
	return readCommand(a, "history", "Show past runs, and the values that they removed", (*engine.Engine).History, (*screen).history)
}

func readCommand[T any](a *app, use, short string, read func(*engine.Engine, context.Context) (T, error), draw func(*screen, T)) *cobra.Command {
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
	a.sequenceFlags(cmd.Flags())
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
		RunE: func(*cobra.Command, []string) error {
			info := versionInfo{Version: build.Version(), Go: runtime.Version(), Platform: runtime.GOOS + "/" + runtime.GOARCH}
			for _, m := range a.Migrations {
				info.Target = max(info.Target, m.From+1)
			}
			return show(a, info, func(s *screen, v versionInfo) {
				fmt.Fprintf(s, "%s %s (target %d, %s, %s)\n", a.Name, v.Version, v.Target, v.Go, v.Platform)
			})
		},
	}
}

// report prints what a command did, even if it then failed, and passes its error on.
func (a *app) report(report *engine.Report, err error) error {
	if report == nil {
		return err
	}
	return cmp.Or(err, show(a, report, (*screen).report))
}

// result is report for a job run by Engine.Alone.
func (a *app) result(result engine.Result, err error) error {
	return cmp.Or(err, show(a, result, func(s *screen, r engine.Result) { s.results(a.dryRun, r) }))
}
