// The program is the real one with a further migration, which needs so little that a stand-in can be its tenant.
package main

import (
	"context"

	corev1 "k8s.io/api/core/v1"

	"github.com/cozystack/cozymigrate/migrations"
	"github.com/cozystack/cozymigrate/runner"
	"github.com/cozystack/cozymigrate/runner/cli"
)

func main() {
	cli.Main(cli.Program{Migrations: append(migrations.All()[:3:3], runner.Migration{
		From: 38, Name: "resize", InTenants: true, Deferrable: true, Plan: resize,
		// With a Recover, each tenant is stored as being written to before it is, which is the dearer case.
		Recover: func(context.Context, *runner.Env) ([]runner.Change, error) { return nil, nil },
	})})
}

// resize holds the whole list in memory, as a careless migration would.
func resize(ctx context.Context, env *runner.Env) ([]runner.Change, error) {
	objects, err := env.List(ctx, corev1.SchemeGroupVersion.WithResource("configmaps"), "default", "")
	var changes []runner.Change
	for _, object := range objects {
		if object.GetName() == "settings" {
			changes = append(changes, object.Edit(runner.JQ(`.data.size = "medium"`, nil)))
		}
	}
	return changes, err
}
