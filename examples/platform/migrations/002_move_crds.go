package migrations

import (
	"context"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/cozystack/cozymigrate/runner"
)

// moveCRDs hands the CRDs of the Helm release backup to the release backup-crds.
func moveCRDs() runner.Migration {
	crds := schema.GroupVersionResource{Group: "apiextensions.k8s.io", Version: "v1", Resource: "customresourcedefinitions"}
	handOver := func(crd *unstructured.Unstructured) error {
		if annotations := crd.GetAnnotations(); annotations["meta.helm.sh/release-name"] == "backup" {
			annotations["meta.helm.sh/release-name"] = "backup-crds"
			annotations["helm.sh/resource-policy"] = "keep" // or the old release's upgrade would delete it
			crd.SetAnnotations(annotations)
		}
		return nil
	}

	return runner.Migration{
		From: 2, Name: "move-crds",
		Plan: func(ctx context.Context, env *runner.Env) (changes []runner.Change, err error) {
			managed, err := env.List(ctx, crds, "", "app.kubernetes.io/managed-by=Helm")
			for _, crd := range managed {
				changes = append(changes, crd.Edit(handOver))
			}
			return changes, err
		},
	}
}
