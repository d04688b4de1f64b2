package cozystack_test

import (
	"fmt"

	"github.com/cozystack/cozymigrate/migrations/cozystack"
)

// Most of these migrations must finish before the new charts are applied. The others can leave work pending.
func ExampleAll() {
	for _, migration := range cozystack.All() {
		if migration.Deferrable {
			fmt.Println(migration.From, "can finish late")
		}
	}
	// Output:
	// 39 can finish late
	// 41 can finish late
	// 46 can finish late
}
