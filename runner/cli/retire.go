package cli

import (
	"context"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/cozystack/cozymigrate/runner"
	"github.com/cozystack/cozymigrate/runner/internal/engine"
	"github.com/cozystack/cozymigrate/runner/internal/retire"
)

func (a *app) retireCommand() *cobra.Command {
	var options retire.Options
	cmd := &cobra.Command{
		Use:   "retire GROUP/VERSION",
		Short: "Make an API version safe to drop, or repair a cluster after the drop",
		Long: `Remove every reference to an API version: from stored objects and storedVersions, from
managedFields, from ownerReferences, and from every revision of every Helm release. It works on any cluster,
before or after the drop.

With --dry-run --exit-code, it exits 0 only if the version can be dropped now.`,
		Example: "  " + a.Name + " retire example.com/v1alpha1\n" +
			"  " + a.Name + " retire example.com/v1alpha1 --dry-run --exit-code",
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) != 1 {
				return usagef("name one API version, such as example.com/v1alpha1")
			}
			group, version, _ := strings.Cut(args[0], "/")
			if len(validation.IsDNS1123Subdomain(group))+len(validation.IsDNS1035Label(version)) > 0 {
				return usagef("%q is not GROUP/VERSION, such as example.com/v1alpha1", args[0])
			}
			options.Version = schema.GroupVersion{Group: group, Version: version}
			return nil
		},
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: a.action(func(ctx context.Context, e *engine.Engine, _ []string) error {
			return a.job(ctx, e, runner.Migration{Name: "retire", Plan: options.Plan, InTenants: a.inTenants()})
		}),
	}
	a.workFlags(cmd.Flags())
	a.inFlags(cmd)
	return cmd
}
