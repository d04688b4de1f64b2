package cli

import (
	"context"
	"net"

	"github.com/spf13/cobra"

	"github.com/cozystack/cozymigrate/runner"
	"github.com/cozystack/cozymigrate/runner/internal/engine"
)

const storageVersions = "storage-versions"

func (a *app) storageVersionsCommand() *cobra.Command {
	var watch bool
	var listen string
	cmd := &cobra.Command{
		Use:   storageVersions + " [resource ...]",
		Short: "Rewrite objects in their current storage version, on any cluster",
		Long: `Rewrite objects in their current storage version, so that old versions and encryption keys can be dropped.

With no arguments: every CRD that needs it, and every open StorageVersionMigration.
Resources that are named, as for kubectl, are rewritten from the start, whatever their state.`,
		Example: "  " + a.Name + " storage-versions --dry-run\n  " +
			a.Name + " storage-versions secrets deployments.apps\n  " +
			a.Name + " storage-versions --all",
		Args: func(cmd *cobra.Command, resources []string) error {
			_, _, badAddress := net.SplitHostPort(listen)
			switch {
			case len(resources) > 0 && (a.storage.All || watch):
				return usagef("name resources or pass --all or --watch, not both")
			case watch && (a.dryRun || a.strict || a.storage.ExternalMigrator):
				return usagef("--watch rules out --dry-run, --strict and --external-migrator")
			case watch && a.inTenants():
				return usagef("--watch rules out --in=tenants")
			case !watch && cmd.Flags().Changed("listen"):
				return usagef("--listen needs --watch")
			case badAddress != nil:
				return usagef("--listen must be [host]:port, not %q", listen)
			}
			return nil
		},
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: a.action(func(ctx context.Context, e *engine.Engine, resources []string) error {
			if watch {
				return newWatcher(e, a.storage).serve(ctx, listen)
			}
			a.storage.Resources, a.storage.GroupsMustExist = resources, a.strict
			return a.job(ctx, e, runner.Migration{Name: storageVersions, Plan: a.storage.Plan, InTenants: a.inTenants()})
		}),
	}
	flags := cmd.Flags()
	flags.BoolVar(&a.storage.All, "all", false,
		"also rewrite every resource, built-in ones too, whose StorageState is behind")
	flags.BoolVar(&watch, "watch", false, "keep doing --all as a controller, electing a leader in --namespace")
	flags.StringVar(&listen, "listen", ":8080", "address of /healthz, /readyz and /metrics under --watch")
	a.workFlags(flags)
	a.storage.Flags(flags)
	a.inFlags(cmd)
	return cmd
}
