package cli

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/cozystack/cozymigrate/runner"
	"github.com/cozystack/cozymigrate/runner/internal/engine"
	"github.com/cozystack/cozymigrate/runner/internal/rebind"
	"github.com/cozystack/cozymigrate/runner/volumes"
)

func (a *app) rebindCommand() *cobra.Command {
	var opts volumes.Rebinding
	var to, selector string
	cmd := &cobra.Command{
		Use: "rebind --from CLASS --to CLASS", Short: "Move claims to another class of the same provisioner, on any cluster", Args: cobra.NoArgs,
		Long: "Move claims to another class of the same provisioner, on any cluster. No data is moved.\n\nHere --namespace narrows the claims; without it, all namespaces are taken.",
		PreRunE: func(cmd *cobra.Command, _ []string) (err error) {
			if opts.From == "" || to == "" || opts.From == to {
				return usagef("--from and --to must name two different classes")
			}
			if cmd.Flags().Changed("namespace") {
				opts.Namespace = a.Namespace
			}
			if opts.Selector, err = labels.Parse(selector); err != nil {
				return usagef("--selector: %w", err)
			}
			return nil
		},
		RunE: a.action(func(ctx context.Context, e *engine.Engine, _ []string) error {
			if err := sameProvisioner(ctx, e.Env, opts.From, to); err != nil {
				return err
			}
			opts.Target = func(context.Context, *corev1.PersistentVolume) (string, error) { return to, nil }
			run := func(ctx context.Context) error {
				return a.job(ctx, e, runner.Migration{Name: "rebind", Plan: opts.Plan})
			}
			if a.dryRun {
				return run(ctx)
			}
			return rebind.Lock(e.Unlimited, a.log).Hold(ctx, run)
		}),
	}
	flags := cmd.Flags()
	flags.StringVar(&opts.From, "from", "", "class that the claims have")
	flags.StringVar(&to, "to", "", "class that they get")
	flags.StringVarP(&selector, "selector", "l", "", "take only claims with these labels")
	opts.Flags(flags)
	a.workFlags(flags)
	return cmd
}

// sameProvisioner refuses outright what would be pending for every claim. A missing class is for each claim to judge.
func sameProvisioner(ctx context.Context, env *runner.Env, from, to string) error {
	var provisioners []string
	for _, name := range []string{from, to} {
		class, err := env.Client.StorageV1().StorageClasses().Get(ctx, name, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			env.Log.Warn("there is no StorageClass " + name)
			return nil
		}
		if err != nil {
			return fmt.Errorf("StorageClass/%s: %w", name, err)
		}
		provisioners = append(provisioners, class.Provisioner)
	}
	if provisioners[0] != provisioners[1] {
		return fmt.Errorf("StorageClass/%s has provisioner %s, but %s has %s; rebind moves no data, so give --to a class of the same provisioner",
			to, provisioners[1], from, provisioners[0])
	}
	return nil
}
