// Package migrations holds the set storage-classes, one numbered file for each migration, and lists the built-in sets.
package migrations

import (
	"github.com/cozystack/cozymigrate/migrations/cozystack"
	"github.com/cozystack/cozymigrate/runner"
	"github.com/cozystack/cozymigrate/runner/cli"
)

// All returns the migrations of the set storage-classes, in order.
func All() []runner.Migration {
	return []runner.Migration{
		storageVersions(),
		dropStorageClassValue(),
		rebindTenantClaims(),
	}
}

// Sets returns what --builtin chooses from. The first is the default.
func Sets() []cli.Set {
	return []cli.Set{
		{Name: "storage-classes", Migrations: All(), Guard: refuseReleasedCozystack},
		{Name: "cozystack", Migrations: cozystack.All(), ScriptsStamp: true},
	}
}
