package migrations

import (
	"context"

	"github.com/cozystack/cozymigrate/internal/storageversion"
	"github.com/cozystack/cozymigrate/runner"
)

// storageVersions rewrites objects stored in an old API version, so that the version can be dropped.
func storageVersions() runner.Migration {
	return runner.Migration{
		From: 35, Name: "storage-versions", Deferrable: true,
		Plan: func(ctx context.Context, env *runner.Env) ([]runner.Change, error) {
			return storageversion.OptionsFrom(ctx).Plan(ctx, env)
		},
	}
}
