// Package storageversion rewrites stored objects in their current storage version, so that old ones can be dropped.
package storageversion

import (
	"context"
	"slices"

	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/cozystack/cozymigrate/runner"
)

// Options choose what to rewrite. The zero value is every CRD that needs it and every open StorageVersionMigration.
type Options struct {
	// All adds every resource whose StorageState is behind.
	All bool
	// Resources, named as for kubectl, are rewritten whatever their state, and nothing else is.
	Resources []string
	// Retire, if set, chooses only the CRDs whose storedVersions, or whose objects' managedFields, name that version.
	// It is cleared from both, whether it is still served or has been dropped already.
	Retire schema.GroupVersion
	// Groups, if not empty, are the only API groups to rewrite.
	Groups []string
	// GroupsMustExist refuses one of Groups that the cluster lacks. Otherwise, and in a tenant, it is only reported.
	GroupsMustExist bool
	// ExternalMigrator leaves StorageVersionMigrations and StorageStates to another controller.
	ExternalMigrator bool
	// Recurring says that the plan is made over and over. Without StorageStates, All then adds nothing,
	// where a single run would rewrite every resource.
	Recurring bool
	// Count, if set, is told of objects as they are written. Calls may be concurrent.
	Count func(resource string, rewritten, refused int)
	// StillNamed, if set, is called once by a plan that trims versions. It returns a warning for each of them that
	// something else still names, so that it cannot be dropped yet.
	StillNamed func(context.Context, *runner.Env, []schema.GroupVersionKind) (map[schema.GroupVersionKind]string, error)
}

// Flags adds the settings shared by every command that rewrites objects.
func (o *Options) Flags(flags *pflag.FlagSet) { AddFlags(flags, &o.Groups, &o.ExternalMigrator) }

// AddFlags is Options.Flags for settings that are kept elsewhere. Their values are the defaults.
func AddFlags(flags *pflag.FlagSet, groups *[]string, externalMigrator *bool) {
	flags.StringSliceVar(groups, "storage-groups", *groups,
		"rewrite only the objects of these API groups (core is the core group)")
	flags.BoolVar(externalMigrator, "external-migrator", *externalMigrator,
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
