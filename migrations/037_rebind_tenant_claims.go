package migrations

import (
	"context"

	"github.com/cozystack/cozymigrate/migrations/internal/flux"
	"github.com/cozystack/cozymigrate/migrations/internal/tenant"
	"github.com/cozystack/cozymigrate/runner"
)

// rebindTenantClaims moves tenants' claims from the catch-all class kubevirt to the class of their infra volume.
func rebindTenantClaims() runner.Migration {
	rebinding := &tenant.Rebinding{From: "kubevirt"}
	return runner.Migration{
		From: 37, Name: "rebind-tenant-claims", Deferrable: true, Flags: rebinding.Flags,
		Plan: func(ctx context.Context, env *runner.Env) ([]runner.Change, error) {
			return flux.PlanTenants(ctx, env, func(releases []*flux.Release) ([]runner.Change, error) {
				return rebinding.Plan(env, releases), nil
			})
		},
	}
}
