package cozystack

import (
	"context"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/cozystack/cozymigrate/runner"
)

var dashboardResources = []string{
	"breadcrumbs", "breadcrumbsinside", "cfomappings", "customcolumnsoverrides", "customformsoverrides",
	"customformsprefills", "factories", "marketplacepanels", "navigations", "sidebars", "tableurimappings",
}

func deleteDashboardCRDs() runner.Migration {
	crds := schema.GroupVersionResource{
		Group: "apiextensions.k8s.io", Version: "v1", Resource: "customresourcedefinitions",
	}
	return runner.Migration{
		From: 40, Name: "delete-dashboard-crds",
		Description: "The old dashboard is gone, and Helm would leave its CRDs behind.",
		// CRDs are large, so these are read by name. That also lets RBAC name them.
		Plan: func(ctx context.Context, env *runner.Env) ([]runner.Change, error) {
			var changes []runner.Change
			for _, resource := range dashboardResources {
				crd, err := env.Get(ctx, crds, "", resource+".dashboard.cozystack.io")
				if err != nil {
					return nil, err
				}
				changes = append(changes, crd.Delete())
			}
			return []runner.Change{runner.Parallel(changes...)}, nil
		},
	}
}
