// Package fleet runs one migration in every tenant cluster.
package fleet

import (
	"context"
	"errors"

	"github.com/cozystack/cozymigrate/runner/internal/apply"
)

// Run is apply.Run for a migration with InTenants. The job's Env is the management cluster.
func Run(context.Context, apply.Job, Options) (apply.Result, error) {
	return apply.Result{}, errors.New("migrations cannot run in tenants yet")
}
