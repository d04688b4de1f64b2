// Command program has the migrations that the benchmarks of the verbs run.
package main

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/cozystack/cozymigrate/migrations"
	"github.com/cozystack/cozymigrate/runner"
	"github.com/cozystack/cozymigrate/runner/cli"
)

func main() {
	widgets := schema.GroupVersionResource{Group: "bench.example.com", Version: "v1", Resource: "widgets"}
	secrets := corev1.SchemeGroupVersion.WithResource("secrets")
	cli.Main(cli.Program{Migrations: []runner.Migration{
		editAll(34, "edit-widgets", widgets, `.metadata.labels.editor = "cozymigrate"`),
		editAll(35, "edit-secrets", secrets, `if .data.old then .data.new = .data.old | del(.data.old) end`),
		migrations.All()[1],
	}})
}

func editAll(from int, name string, resource schema.GroupVersionResource, expression string) runner.Migration {
	edit := runner.JQ(expression, nil)
	change := func(_ context.Context, object *runner.Object) runner.Change { return object.Edit(edit) }
	return runner.Migration{
		From: from, Name: name,
		Plan: func(_ context.Context, env *runner.Env) ([]runner.Change, error) {
			return []runner.Change{env.ForEach(resource, "", "", change)}, nil
		},
	}
}
