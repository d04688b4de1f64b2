package helm_test

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"github.com/cozystack/cozymigrate/runner"
	"github.com/cozystack/cozymigrate/runner/helm"
)

// The next chart no longer renders the database's PVCs, and they must not go with it.
func ExampleKeep() {
	pvcs := corev1.SchemeGroupVersion.WithResource("persistentvolumeclaims")
	_ = runner.Migration{
		From: 7, Name: "keep-database",
		Plan: func(ctx context.Context, env *runner.Env) ([]runner.Change, error) {
			claims, err := env.List(ctx, pvcs, "", "app=database")
			if err != nil {
				return nil, err
			}
			return []runner.Change{helm.Keep(ctx, env, pvcs, claims...)}, nil
		},
	}
}

// A Secret moves from the chart that renders it today to the release credentials.
func ExampleHandOver() {
	secrets := corev1.SchemeGroupVersion.WithResource("secrets")
	_ = runner.Migration{
		From: 8, Name: "move-password",
		Plan: func(ctx context.Context, env *runner.Env) ([]runner.Change, error) {
			password, err := env.Get(ctx, secrets, "billing", "password")
			if err != nil {
				return nil, err
			}
			move := helm.Move{Object: password, To: helm.Release{Name: "credentials"}}
			return []runner.Change{helm.HandOver(ctx, env, secrets, move)}, nil
		},
	}
}

func ExampleChart_Declares() {
	chart := helm.Chart{
		Values: []byte(`{"replicas": 2}`),
		Schema: []byte(`{"properties": {"size": {"type": "string"}, "storageClass": false}}`),
	}
	fmt.Println(chart.Declares("replicas"), chart.Declares("size"), chart.Declares("storageClass"))
	// Output: true true false
}
