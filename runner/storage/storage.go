// Package storage rewrites stored objects in their current storage version, so that old API versions and encryption
// keys can be dropped.
package storage

import (
	"context"

	"github.com/spf13/pflag"

	"github.com/cozystack/cozymigrate/runner"
	"github.com/cozystack/cozymigrate/runner/internal/retire"
	"github.com/cozystack/cozymigrate/runner/internal/storageversion"
)

// Options choose what to rewrite. The zero value is every CRD that needs it and every open StorageVersionMigration.
type Options struct {
	// Resources, named as for kubectl, are rewritten whatever their state, and nothing else is.
	Resources []string
	// Groups, if not empty, are the only API groups to rewrite. The core group is "core".
	Groups []string
	// ExternalMigrator leaves StorageVersionMigrations and StorageStates to another controller.
	ExternalMigrator bool
}

// Flags lets the operator set Groups and ExternalMigrator. It fits Migration.Flags.
func (o *Options) Flags(flags *pflag.FlagSet) {
	storageversion.AddFlags(flags, &o.Groups, &o.ExternalMigrator)
}

// Plan returns one change for each resource to rewrite, however many objects it has. It fits Migration.Plan.
func (o *Options) Plan(ctx context.Context, env *runner.Env) ([]runner.Change, error) {
	options := storageversion.Options{Resources: o.Resources, Groups: o.Groups, ExternalMigrator: o.ExternalMigrator}
	options.StillNamed = retire.StillNamed
	return options.Plan(ctx, env)
}
