// Package migrations holds the examples of docs/writing-migrations.md.
package migrations

import "github.com/cozystack/cozymigrate/runner"

// All returns the migrations in order.
func All() []runner.Migration {
	return []runner.Migration{
		renameSizeKey(),
		moveCRDs(),
		deleteOldDashboard(),
	}
}
