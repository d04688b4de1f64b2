package cozystack

import (
	"context"

	appsv1 "k8s.io/api/apps/v1"

	"github.com/cozystack/cozymigrate/runner"
)

func deleteTenantsShard() runner.Migration {
	const shard = "sharding.fluxcd.io/key=tenants"
	return runner.Migration{
		From: 44, Name: "delete-tenants-shard",
		Description: "Flux's shard flux-tenants is a leftover once no HelmRelease is assigned to it.",
		Plan: func(ctx context.Context, env *runner.Env) ([]runner.Change, error) {
			deployment, err := env.Get(
				ctx,
				appsv1.SchemeGroupVersion.WithResource("deployments"),
				"cozy-fluxcd",
				"flux-tenants",
			)
			if deployment == nil {
				return nil, err
			}
			assigned, err := selection{resource: helmReleases, labels: shard}.first(ctx, env)
			if err != nil {
				return nil, err
			}
			if assigned != nil {
				why := "it still serves the HelmReleases labelled " + shard + ", such as " + assigned.Subject().String()
				return []runner.Change{runner.Skip(deployment.Subject(), why)}, nil
			}
			return []runner.Change{deployment.Delete()}, nil
		},
	}
}
