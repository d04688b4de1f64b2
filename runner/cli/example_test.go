package cli_test

import (
	"context"
	"os"

	"github.com/spf13/cobra"

	"github.com/cozystack/cozymigrate/runner"
	"github.com/cozystack/cozymigrate/runner/cli"
)

var program = cli.Program{
	Name: "migrate", Namespace: "acme-system", ConfigMap: "acme-version",
	Migrations: []runner.Migration{{
		From: 1, Name: "nothing-yet",
		Plan: func(context.Context, *runner.Env) ([]runner.Change, error) { return nil, nil },
	}},
}

// A platform's runner is its list of migrations, and the place of its counter.
func ExampleMain() {
	cli.Main(program)
}

// A platform that has a command line of its own gets `acme migrate up`, `acme migrate plan` and the rest.
func ExampleCommand() {
	root := &cobra.Command{Use: "acme"}
	root.AddCommand(cli.Command(program))
	os.Exit(cli.Execute(root))
}
