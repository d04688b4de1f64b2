package migrations_test

import (
	"fmt"

	"github.com/cozystack/cozymigrate/migrations"
)

// A platform's own program can offer the built-in sets, by giving them to cli.Main.
func ExampleSets() {
	for _, set := range migrations.Sets() {
		fmt.Println(set.Name, "starts at", set.Migrations[0].From)
	}
	// Output:
	// storage-classes starts at 35
	// cozystack starts at 34
}
