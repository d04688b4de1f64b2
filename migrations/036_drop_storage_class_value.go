package migrations

import (
	"context"
	"errors"

	"github.com/cozystack/cozymigrate/runner"
	"github.com/cozystack/cozymigrate/runner/flux"
)

func dropStorageClassValue() runner.Migration {
	apps := flux.Releases{Selector: "apps.cozystack.io/application.kind=Kubernetes"}
	crd := runner.Subject{Kind: "CustomResourceDefinition", Name: "helmreleases.helm.toolkit.fluxcd.io"}

	return runner.Migration{
		From: 36, Name: "drop-storage-class-value", Deferrable: true, Recheck: true,
		Description: "The Kubernetes chart no longer has a top-level storageClass.",
		Plan: func(ctx context.Context, env *runner.Env) ([]runner.Change, error) {
			changes, err := flux.RemoveValue(ctx, env, apps, "storageClass")
			if errors.Is(err, runner.ErrNotInstalled) {
				return []runner.Change{runner.Skip(crd, "not installed, so there is no HelmRelease")}, nil
			}
			return changes, err
		},
	}
}
