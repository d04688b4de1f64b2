// Command platform is the migration runner of a platform other than Cozystack.
package main

import (
	"github.com/cozystack/cozymigrate/examples/platform/migrations"
	"github.com/cozystack/cozymigrate/runner/cli"
)

func main() {
	cli.Main(
		cli.Program{
			Name:       "acme-migrate",
			Namespace:  "acme-system",
			ConfigMap:  "acme-version",
			Migrations: migrations.All(),
		},
	)
}
