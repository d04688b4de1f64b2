package runner_test

import (
	"context"
	"errors"
	"fmt"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/cozystack/cozymigrate/runner"
)

// This migration labels every Certificate, on clusters that have cert-manager.
func ExampleMigration() {
	label := runner.JQ(`.metadata.labels["example.com/team"] //= $team`, runner.Vars{"team": "platform"})

	migration := runner.Migration{
		From: 7, Name: "label-certificates", Deferrable: true,
		Plan: func(ctx context.Context, env *runner.Env) ([]runner.Change, error) {
			certificates, err := env.Find(ctx, "certificates.cert-manager.io")
			if errors.Is(err, runner.ErrNotInstalled) {
				return nil, nil
			}
			if err != nil {
				return nil, err
			}
			edit := func(_ context.Context, object *runner.Object) runner.Change { return object.Edit(label) }
			return []runner.Change{env.ForEach(certificates.GroupVersionResource, "", "", edit)}, nil
		},
	}
	fmt.Println(migration.Name, "takes the counter to", migration.From+1)
	// Output: label-certificates takes the counter to 8
}

func ExampleJQ() {
	object := &unstructured.Unstructured{Object: map[string]any{
		"apiVersion": "v1", "kind": "ConfigMap", "data": map[string]any{"colour": "red"},
	}}
	rename := runner.JQ(`if .data[$old] then .data[$new] = .data[$old] | del(.data[$old]) end`,
		runner.Vars{"old": "colour", "new": "color"})

	fmt.Println(rename(object), object.Object["data"])
	// Output: <nil> map[color:red]
}

func ExampleCompile() {
	query, err := runner.Compile(`$sizes | map(select(. > 10)) | length`, "sizes")
	if err != nil {
		panic(err)
	}
	var large int
	err = query.With("sizes", []int{5, 20, 50}).Ask(context.Background(), nil, &large)
	fmt.Println(large, err)
	// Output: 2 <nil>
}

// This plan stops a Deployment, changes its image, and starts it again, even if the run is killed on the way.
func ExampleObject_ScaleToZero() {
	deployments := appsv1.SchemeGroupVersion.WithResource("deployments")

	_ = func(ctx context.Context, env *runner.Env) ([]runner.Change, error) {
		app, err := env.Get(ctx, deployments, "shop", "db")
		upgrade := app.Edit(runner.JQ(`.spec.template.spec.containers[0].image = "db:2"`, nil))
		if err != nil || upgrade.Apply == nil {
			return []runner.Change{upgrade}, err
		}
		stopped := env.Wait(deployments, "shop", "db", `(.status.replicas // 0) == 0`, nil, time.Minute)
		return []runner.Change{app.ScaleToZero(stopped, upgrade)}, nil
	}
}
