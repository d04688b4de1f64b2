package migrations

import (
	"context"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/cozystack/cozymigrate/runner"
	"github.com/cozystack/cozymigrate/runner/helm"
)

// moveCRDs hands the CRDs of the Helm release backup to the release backup-crds, in the same namespace.
// They then outlive the upgrade, rollback and uninstall of backup.
func moveCRDs() runner.Migration {
	crds := schema.GroupVersionResource{
		Group: "apiextensions.k8s.io", Version: "v1", Resource: "customresourcedefinitions",
	}

	return runner.Migration{
		From: 2, Name: "move-crds",
		Plan: func(ctx context.Context, env *runner.Env) ([]runner.Change, error) {
			managed, err := env.List(ctx, crds, "", "app.kubernetes.io/managed-by=Helm")
			if err != nil {
				return nil, err
			}
			var moves []helm.Move
			for _, crd := range managed {
				if crd.GetAnnotations()["meta.helm.sh/release-name"] == "backup" {
					moves = append(moves, helm.Move{Object: crd, To: helm.Release{Name: "backup-crds"}})
				}
			}
			return []runner.Change{helm.HandOver(ctx, env, crds, moves...)}, nil
		},
	}
}
