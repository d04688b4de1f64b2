package helm

import (
	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/cozystack/cozymigrate/e2e/internal/platform"
	"github.com/cozystack/cozymigrate/internal/testbed"
)

// Reconcile stands in for helm-controller. It deploys the HelmRelease "namespace/name" of the management cluster
// into the target, with the values and options that it means. Its chartRef has the name of a chart of this project.
func Reconcile(t testbed.T, management *testbed.Cluster, name string, target *testbed.Cluster) {
	t.Helper()
	object := management.Get(t, platform.FluxAPI, helmv2.HelmReleaseKind, name)
	if object == nil {
		t.Fatalf("there is no HelmRelease %s", name)
	}
	var hr helmv2.HelmRelease
	testbed.Must(t, runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &hr))
	if len(hr.Spec.ValuesFrom) > 0 || (hr.Spec.KubeConfig == nil) != (target == management) {
		t.Fatalf("HelmRelease %s has valuesFrom, or means another cluster", name)
	}

	install, upgrade := hr.GetInstall(), hr.GetUpgrade()
	r := Release{
		Cluster: target, Chart: hr.Spec.ChartRef.Name, Name: hr.GetReleaseName(),
		Namespace: hr.GetReleaseNamespace(), StorageNamespace: hr.GetStorageNamespace(),
		Timeout: install.GetTimeout(hr.GetTimeout()).Duration, CreateNamespace: install.CreateNamespace,
		Wait: !install.DisableWait, TakeOwnership: !install.DisableTakeOwnership, DisableHooks: install.DisableHooks,
	}
	if r.exists(r.config(t)) {
		r.Timeout = upgrade.GetTimeout(hr.GetTimeout()).Duration
		r.Wait, r.TakeOwnership, r.DisableHooks = !upgrade.DisableWait, !upgrade.DisableTakeOwnership, upgrade.DisableHooks
	}
	var values []byte
	if hr.Spec.Values != nil {
		values = hr.Spec.Values.Raw
	}
	r.Deploy(t, string(values))
}
