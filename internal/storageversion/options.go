// Package storageversion rewrites stored objects in their current storage version, so that old ones can be dropped.
package storageversion

import (
	"context"
	"slices"

	"github.com/spf13/pflag"

	"github.com/cozystack/cozymigrate/internal/console"
)

// Options choose what to rewrite. The zero value is every CRD that needs it and every open StorageVersionMigration.
type Options struct {
	// All adds every resource whose StorageState is behind.
	All bool
	// Resources, such as "secrets" or "widgets.example.com", are rewritten whatever their state, and nothing else is.
	Resources []string
	// Groups, if not empty, are the only API groups to rewrite.
	Groups []string
	// ExternalMigrator leaves StorageVersionMigrations and StorageStates to another controller.
	ExternalMigrator bool
	// Console shows a progress bar. It may be nil.
	Console *console.Console
	// Recurring says that the plan is made over and over. Without StorageStates, All then adds nothing,
	// where a single run would rewrite every resource.
	Recurring bool
	// Count, if set, is told of objects as they are written. Calls may be concurrent.
	Count func(resource string, rewritten, refused int)
}

// Flags adds the settings shared by every command that rewrites objects.
func (o *Options) Flags(flags *pflag.FlagSet) {
	flags.StringSliceVar(&o.Groups, "storage-groups", nil,
		"rewrite only the objects of these API groups (core is the core group)")
	flags.BoolVar(&o.ExternalMigrator, "external-migrator", false,
		"leave StorageVersionMigrations and StorageStates to another controller")
}

func (o Options) allows(group string) bool {
	return len(o.Groups) == 0 || slices.Contains(o.Groups, groupName(group))
}

func groupName(group string) string {
	if group == "" {
		return "core"
	}
	return group
}

type optionsKey struct{}

// WithOptions carries a command's settings to a migration.
func WithOptions(ctx context.Context, o Options) context.Context {
	return context.WithValue(ctx, optionsKey{}, o)
}

// OptionsFrom returns what WithOptions was given, or the zero Options.
func OptionsFrom(ctx context.Context) Options {
	o, _ := ctx.Value(optionsKey{}).(Options)
	return o
}
