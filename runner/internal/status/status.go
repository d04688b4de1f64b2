// Package status says where a platform stands, and publishes that as a MigrationStatus and as Events.
package status

import (
	"github.com/cozystack/cozymigrate/runner/internal/apply"
	"github.com/cozystack/cozymigrate/runner/internal/history"
)

// The states of a migration that are not the outcome of its latest run.
const (
	// Due is for a migration that the counter has not passed.
	Due apply.Outcome = "due"
	// NotNeeded is for one that comes before a fresh install.
	NotNeeded apply.Outcome = "not-needed"
	// RanEarlier is for one that the counter had passed when the history began.
	RanEarlier apply.Outcome = "ran-earlier"
	// RanElsewhere is for one that another runner has taken the counter past since.
	RanElsewhere apply.Outcome = "ran-elsewhere"
	// NeverRun is for one that `stamp` passed, or whose number ran as another migration.
	NeverRun apply.Outcome = "never-run"
	// Changed is for one whose file is not the one that ran.
	Changed apply.Outcome = "changed"
)

// Status is where a platform stands.
type Status struct {
	// Installed is false if there is no counter; Version is then zero.
	Installed bool `json:"installed"`
	Version   int  `json:"version"`
	Target    int  `json:"target"`
	// Builtin is the set of built-in migrations, if the program has named sets.
	Builtin      string      `json:"builtin,omitempty"`
	LockHolder   string      `json:"lockHolder,omitempty"`
	PendingCount int         `json:"pendingCount"`
	UrgentCount  int         `json:"urgentCount,omitempty"`
	Migrations   []Migration `json:"migrations"`
	// Obstacle is why `up` would refuse to start.
	Obstacle string `json:"obstacle,omitempty"`

	// Unreadable says that the counter holds no version.
	Unreadable bool `json:"-"`
	// WithoutHistory says that the history could not be read, so that nothing is known of pending work.
	WithoutHistory bool `json:"-"`
}

// Migration is the state of a migration that this build has, or of one that another build left unfinished.
type Migration struct {
	history.Record
	Detail string `json:"detail,omitempty"`
	// Abandoned says that no run with this target would try the migration again, so its failure harms nothing.
	Abandoned bool `json:"-"`
	// AllPending is Pending before it was cut to a length that suits JSON, so that tenants can be grouped.
	AllPending []apply.Item `json:"-"`
}
