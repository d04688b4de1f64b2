package migrations

import (
	"context"

	"github.com/cozystack/cozymigrate/migrations/internal/dropvalue"
	"github.com/cozystack/cozymigrate/migrations/internal/flux"
	"github.com/cozystack/cozymigrate/runner"
)

// dropStorageClassValue removes the top-level storageClass, which the Kubernetes chart no longer has,
// from the values of every Kubernetes app.
func dropStorageClassValue() runner.Migration {
	return runner.Migration{
		From: 36, Name: "drop-storage-class-value", Deferrable: true,
		Plan: func(ctx context.Context, env *runner.Env) ([]runner.Change, error) {
			return flux.PlanTenants(ctx, env, func(releases []*flux.Release) ([]runner.Change, error) {
				return dropvalue.Plan(ctx, env, releases, "storageClass"), nil
			})
		},
	}
}
