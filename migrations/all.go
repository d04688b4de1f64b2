// Package migrations holds Cozystack's migrations, one numbered file each.
package migrations

import "github.com/cozystack/cozymigrate/runner"

// All returns the migrations in order.
func All() []runner.Migration {
	return []runner.Migration{
		storageVersions(),
		dropStorageClassValue(),
		rebindTenantClaims(),
	}
}
