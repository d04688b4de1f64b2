// Command cozymigrate runs Cozystack's migrations.
package main

import (
	"github.com/cozystack/cozymigrate/migrations"
	"github.com/cozystack/cozymigrate/runner/cli"
)

func main() {
	cli.Main(cli.Program{Sets: migrations.Sets()})
}
