// Package runner is what a migration is written against.
//
// A migration only reads, and returns changes. The runner prints them or carries them out, then plans again,
// until nothing but pending work is left. Resuming after a crash is the same loop, so a plan must follow from
// the cluster alone.
package runner

import (
	"context"

	"github.com/spf13/pflag"
)

// Migration takes the counter from From to From+1.
type Migration struct {
	From int
	// Name identifies the migration in the history, so it must never change.
	Name string
	// Description says in a line why the migration exists.
	Description string

	// Plan says what is left to do. Requests made with its context cannot write.
	Plan func(context.Context, *Env) ([]Change, error)
	// Recover, if set, plans how to bring back what an earlier run took down. Every `up` does that before anything
	// else, whatever the counter and the flags say, for as long as the migration is unfinished.
	Recover func(context.Context, *Env) ([]Change, error)

	// Deferrable declares it safe to finish after later migrations, so the counter may pass its pending work.
	// Otherwise pending work fails the run.
	Deferrable bool
	// After lists earlier migrations that this one builds on. It is pending wherever one of those is.
	After []int
	// Recheck makes later runs look again at the objects whose edit a Source can undo. An edit that was undone is
	// pending, and is not repeated. Only a deferrable migration can ask for this.
	Recheck bool
	// InTenants calls Plan and Recover once for each tenant cluster, with that cluster as the Env.
	InTenants bool
	// SkipTenant, if set, gives the reason to leave a tenant alone, or "". Only Recover is called for such a tenant.
	SkipTenant func(*Tenant) (reason string)

	// Flags, if set, adds the migration's own flags to the commands that plan or run it.
	// Migrations may declare the same flag, and each then gets its value.
	Flags func(*pflag.FlagSet)

	// Replaces names the script that this migration is a port of, such as "41". That script is then left out of
	// the sequence, and a cluster that ran it counts as having run the port.
	Replaces string
	// NeedsScript, if set, gives the reason why the port does not cover a cluster, or "" if it does.
	// Where it does not, the script that it replaces runs instead.
	NeedsScript func(context.Context, *Env) (reason string, err error)
	// Checksum identifies the contents of a migration that comes from a file, so that `status` can tell when one
	// has changed since it ran.
	Checksum string
}
