// Command program is the real one without any migration after 37, so that the tests' scripts can keep their numbers.
// It also has the set "trial", whose one migration does what --trial says.
package main

import (
	"context"
	"crypto/sha512"
	"fmt"

	"github.com/spf13/pflag"

	"github.com/cozystack/cozymigrate/migrations"
	"github.com/cozystack/cozymigrate/runner"
	"github.com/cozystack/cozymigrate/runner/cli"
)

func main() {
	set := migrations.Sets()[0]
	set.Migrations = set.Migrations[:3]
	cli.Main(cli.Program{Sets: []cli.Set{set, {Name: "trial", Migrations: []runner.Migration{trial()}}}})
}

// trial has the name of the storage check, and is nothing like it.
func trial() runner.Migration {
	var what string
	return runner.Migration{
		From: 1, Name: "storage-versions", Deferrable: true,
		Flags: func(flags *pflag.FlagSet) { flags.StringVar(&what, "trial", "", "down, hang, crash or notes") },
		Plan: func(ctx context.Context, _ *runner.Env) ([]runner.Change, error) {
			change := runner.Change{
				Subject: runner.Subject{Kind: "Deployment", Name: "web"}, Action: "try it", Once: true,
				Apply: func(context.Context) error { return nil },
			}
			switch what {
			case "down":
				change.Apply = func(context.Context) error {
					return &runner.Pending{Reason: "it is at 0", Remedy: "scale it up", Code: runner.CodeLeftDown}
				}
			case "hang":
				<-ctx.Done()
				return nil, context.Cause(ctx)
			case "crash":
				go panic("in a goroutine of the migration's own")
				select {}
			case "notes":
				return recorded(change, 8000), nil
			}
			return []runner.Change{change}, nil
		},
	}
}

// recorded makes changes whose notes hardly compress.
func recorded(change runner.Change, count int) (changes []runner.Change) {
	change.Recorded, change.Independent = true, true
	for i := range count {
		first := sha512.Sum512(fmt.Append(nil, i))
		change.Subject.Name, change.Action = fmt.Sprint(
			"web-",
			i,
		), fmt.Sprintf(
			"remove %x%x",
			first,
			sha512.Sum512(first[:]),
		)
		changes = append(changes, change)
	}
	return changes
}
