package cli

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/cozystack/cozymigrate/internal/kube"
	"github.com/cozystack/cozymigrate/runner"
	"github.com/cozystack/cozymigrate/runner/internal/engine"
	"github.com/cozystack/cozymigrate/runner/volumes"
)

func (a *app) rebindCommand() *cobra.Command {
	const summary = "Move PVCs to another StorageClass of the same provisioner, on any cluster"
	var rebinding volumes.Rebinding
	var to, selector string
	rebinding.Target = func(context.Context, *corev1.PersistentVolume) (string, error) { return to, nil }
	cmd := &cobra.Command{
		Use: "rebind --from CLASS --to CLASS", Short: summary, Args: cobra.NoArgs,
		Long: summary + ". No data is moved.\n\n" +
			"Here --namespace narrows the PVCs; without it, all namespaces are taken.",
		PreRunE: func(cmd *cobra.Command, _ []string) (err error) {
			if rebinding.From == "" || to == "" || rebinding.From == to {
				return usagef("--from and --to must name two different classes")
			}
			if cmd.Flags().Changed("namespace") {
				rebinding.Namespace = a.Namespace
			}
			if rebinding.Selector, err = labels.Parse(selector); err != nil {
				return usagef("--selector: %w", err)
			}
			return nil
		},
		RunE: a.action(func(ctx context.Context, e *engine.Engine, _ []string) error {
			if err := sameProvisioner(ctx, e.Env, rebinding.From, to); err != nil {
				return err
			}
			return a.job(ctx, e, runner.Migration{Name: "rebind", Plan: rebinding.Plan})
		}),
	}
	flags := cmd.Flags()
	flags.StringVar(&rebinding.From, "from", "", "StorageClass that the PVCs have")
	flags.StringVar(&to, "to", "", "StorageClass that they get")
	flags.StringVarP(&selector, "selector", "l", "", "take only PVCs with these labels")
	rebinding.Flags(flags)
	a.workFlags(flags)
	return cmd
}

// sameProvisioner refuses outright what would be pending for every claim. A missing class is left to each claim's
// checks.
func sameProvisioner(ctx context.Context, env *runner.Env, from, to string) error {
	var provisioners []string
	for _, name := range []string{from, to} {
		class, err := kube.Get(ctx, env.Client.StorageV1().StorageClasses().Get, name)
		if err != nil {
			return fmt.Errorf("StorageClass/%s: %w", name, err)
		}
		if class == nil {
			env.Log.Warn("there is no such StorageClass", "name", name)
			return nil
		}
		provisioners = append(provisioners, class.Provisioner)
	}
	if provisioners[0] != provisioners[1] {
		return fmt.Errorf("StorageClass/%s has provisioner %s, but %s has %s; "+
			"rebind moves no data, so give --to a class of the same provisioner",
			to, provisioners[1], from, provisioners[0])
	}
	return nil
}
