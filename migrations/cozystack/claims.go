package cozystack

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/cozystack/cozymigrate/runner"
)

// claimOwner is an object whose PVCs can be told only by their names.
type claimOwner struct {
	// pattern is the part of a PVC's name that points to the owner.
	pattern string
	// labels are what its PVCs must have.
	labels map[string]string
}

// labelClaims gives each PVC the labels of its owner. The owners are listed by namespace.
//
// One owner's name can contain another's, so the longest pattern that matches wins. A PVC with the wrong label would be
// deleted with the wrong app.
func labelClaims(
	env *runner.Env, owners map[string][]claimOwner, matches func(name, pattern string) bool,
) []runner.Change {
	if len(owners) == 0 {
		return nil
	}
	label := func(_ context.Context, claim *runner.Object) runner.Change {
		var best claimOwner
		for _, owner := range owners[claim.GetNamespace()] {
			if len(owner.pattern) > len(best.pattern) && matches(claim.GetName(), owner.pattern) {
				best = owner
			}
		}
		if len(best.labels) == 0 {
			return runner.Change{}
		}
		return claim.Edit(setLabels(best.labels))
	}
	return []runner.Change{env.ForEach(corev1.SchemeGroupVersion.WithResource("persistentvolumeclaims"), "", "", label)}
}

func setLabels(labels map[string]string) runner.Edit {
	return func(u *unstructured.Unstructured) error {
		for key, value := range labels {
			if err := unstructured.SetNestedField(u.Object, value, "metadata", "labels", key); err != nil {
				return err
			}
		}
		return nil
	}
}
