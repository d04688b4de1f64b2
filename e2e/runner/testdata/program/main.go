// Command program is the real one without any migration after 37, so that the tests' scripts can keep their numbers.
package main

import (
	"github.com/cozystack/cozymigrate/migrations"
	"github.com/cozystack/cozymigrate/runner/cli"
)

func main() {
	set := migrations.Sets()[0]
	set.Migrations = set.Migrations[:3]
	cli.Main(cli.Program{Sets: []cli.Set{set}})
}
