package migrations

import (
	"context"
	"time"

	appsv1 "k8s.io/api/apps/v1"

	"github.com/cozystack/cozymigrate/runner"
)

// deleteOldDashboard deletes a Deployment that no chart renders any more, unless something has adopted it.
func deleteOldDashboard() runner.Migration {
	deployments := appsv1.SchemeGroupVersion.WithResource("deployments")
	orphaned := runner.Require(`.metadata.ownerReferences == null`, nil,
		runner.Pending{Reason: "it has an owner", Remedy: "delete it through its owner"})

	return runner.Migration{
		From: 3, Name: "delete-old-dashboard", Deferrable: true,
		Plan: func(ctx context.Context, env *runner.Env) ([]runner.Change, error) {
			dashboard, err := env.Get(ctx, deployments, env.Namespace, "dashboard")
			if dashboard == nil {
				return nil, err
			}
			return []runner.Change{
				dashboard.Delete(orphaned),
				env.Wait(deployments, env.Namespace, "dashboard", `. == null`, nil, time.Minute),
			}, nil
		},
	}
}
