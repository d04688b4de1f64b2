// Package apply carries out one migration in one cluster: it plans, applies the changes and plans again, until
// nothing but pending work is left. It knows nothing of the counter, the lock or the history.
package apply

import (
	"context"
	"errors"

	"golang.org/x/sync/semaphore"

	"github.com/cozystack/cozymigrate/runner"
	"github.com/cozystack/cozymigrate/runner/internal/preview"
)

// ErrDeadline is the cause to give a context whose time is up. Any other cause is an interruption.
var ErrDeadline = errors.New("the deadline came (--timeout)")

// Unnumbered is the From of a job outside the sequence of migrations.
const Unnumbered = -1

// Job is one migration in one cluster.
type Job struct {
	Migration runner.Migration
	// Env is the cluster. With Env.DryRun, changes are previewed and not applied, and Store is only read.
	Env *runner.Env
	// Cluster names a tenant on every item. It is empty for the cluster that the runner is connected to.
	Cluster string
	// Scope says how much of the migration to do.
	Scope Scope
	// Store is the migration's own. It is nil for a job that has no history.
	Store Store
	// Blockers are the pending items of the migrations that this one comes after. Nothing is done to their
	// subjects, and nothing at all if one of them names no object.
	Blockers []Item
	// Afresh makes edits again even if a source has undone them before. The others stay watched.
	Afresh bool
	// Blind says, in a dry run, that earlier changes were not previewed. A plan that then fails is only unknown.
	Blind bool
	// Picture, in a dry run, is what Env's clients are wrapped in. Tenants' clients share it.
	Picture *preview.Picture
	// BeforeWrite, if set, is called before the job stores or writes anything for a change other than a wait. It may
	// be called many times and concurrently, and its error ends the job. A dry run does not call it.
	BeforeWrite func(context.Context) error
	// Slots, if set, bounds the changes in flight over all the jobs that share it.
	Slots *semaphore.Weighted
}

// Scope is a part of a migration's work.
type Scope int

// The scopes. Each begins by restoring the fields that a killed run left held.
const (
	// Everything calls Plan.
	Everything Scope = iota
	// Recovery calls Recover, if the migration has one.
	Recovery
	// Rechecking calls Plan, applies nothing new, and reports the edits of earlier runs that were undone.
	Rechecking
)

// Store keeps what one migration must not forget. It is safe for concurrent use, and what a call writes is in the
// cluster when the call returns.
type Store interface {
	// Note adds Recorded changes to the history. It stores them all, or returns an error.
	Note(ctx context.Context, notes []Item) error
	// Load decodes the JSON under a key, and leaves into alone if there is none.
	Load(key string, into any) error
	// Save stores a value as JSON under a key. A nil value removes the key.
	Save(ctx context.Context, key string, value any) error
	// Keys lists the keys that start with a prefix.
	Keys(prefix string) []string
}

// The keys of a Store that this package uses. Each is followed by the name of a cluster.
const (
	// UnsettledKey holds what a job began and has to finish: a migration with such a key needs Recovery there.
	UnsettledKey = "unsettled/"
	// WatchedKey holds the edits that a source can undo: a migration with such a key needs Rechecking there.
	WatchedKey = "watched/"
)
