package cozystack

import (
	"context"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/cozystack/cozymigrate/runner"
)

const tenantFluxChart = "cozystack-kubernetes-application-kubevirt-kubernetes-fluxcd"

func detachTenantFlux() runner.Migration {
	return runner.Migration{
		From:        55,
		Name:        "detach-tenant-flux",
		Description: "The Flux add-on leaves the Kubernetes chart, and deleting its releases would uninstall tenants' Flux.",
		Plan: func(ctx context.Context, env *runner.Env) ([]runner.Change, error) {
			return selection{resource: helmReleases}.forEach(ctx, env, nextStepToDetach)
		},
	}
}

// nextStepToDetach gives each plan one step, chosen by the state of the release. Flux puts its finalizer back even on
// a suspended release, and the next plan then goes back a step.
func nextStepToDetach(_ context.Context, release *runner.Object) runner.Change {
	chart, _, _ := unstructured.NestedString(release.Object, "spec", "chartRef", "name") // The CRD allows only a string.
	if chart != tenantFluxChart && chart != tenantFluxChart+"-operator" {
		return runner.Change{}
	}
	var change runner.Change
	switch {
	case requireSuspended(&release.Unstructured) != nil:
		change = release.Edit(suspend)
	case len(release.GetFinalizers()) > 0:
		change = release.Edit(requireSuspended, removeFinalizers)
	default:
		change = release.Delete(requireSuspended, requireNoFinalizers)
	}
	change.Warnings = nil // The usual advice is to change the chart too, which is what this upgrade does.
	return change
}

func suspend(u *unstructured.Unstructured) error {
	return unstructured.SetNestedField(u.Object, true, "spec", "suspend")
}

func removeFinalizers(u *unstructured.Unstructured) error {
	u.SetFinalizers(nil)
	return nil
}

func requireSuspended(u *unstructured.Unstructured) error {
	if suspended, _, _ := unstructured.NestedBool(u.Object, "spec", "suspend"); suspended {
		return nil
	}
	return &runner.Pending{
		Reason: "something has resumed it, so Flux could uninstall it", Remedy: "stop whatever does that, then run again",
		Code: runner.CodeChanging,
	}
}

func requireNoFinalizers(u *unstructured.Unstructured) error {
	if len(u.GetFinalizers()) == 0 {
		return nil
	}
	return &runner.Pending{
		Reason: "a finalizer has come back, so Flux could uninstall it", Remedy: "run again", Code: runner.CodeChanging,
	}
}
