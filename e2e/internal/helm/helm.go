// Package helm drives the Helm SDK against the testbed's clusters.
package helm

import (
	"cmp"
	"context"
	"errors"
	"path/filepath"
	"sync"
	"time"

	"helm.sh/helm/v3/pkg/action"
	"helm.sh/helm/v3/pkg/chart"
	"helm.sh/helm/v3/pkg/chart/loader"
	"helm.sh/helm/v3/pkg/chartutil"
	"helm.sh/helm/v3/pkg/kube"
	helmrelease "helm.sh/helm/v3/pkg/release"
	"helm.sh/helm/v3/pkg/storage/driver"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/client-go/rest"

	"github.com/cozystack/cozymigrate/hack/release/artifact"
	"github.com/cozystack/cozymigrate/internal/testbed"
)

// DefaultTimeout is what Helm and Flux give a hook.
const DefaultTimeout = 5 * time.Minute

// Release is one Helm release. Only Render works without a cluster.
type Release struct {
	Cluster         *testbed.Cluster
	Namespace, Name string
	Chart           string // the name of a chart of this project, or an absolute path

	StorageNamespace string        // empty means Namespace
	Timeout          time.Duration // zero means DefaultTimeout

	Wait, TakeOwnership, CreateNamespace, DisableHooks bool
}

var source = sync.OnceValues(func() (artifact.Source, error) { return artifact.Open(context.Background(), "") })

// Path is where the release's chart is.
func (r Release) Path(t testbed.T) string {
	t.Helper()
	if filepath.IsAbs(r.Chart) {
		return r.Chart
	}
	checkout, err := source()
	testbed.Must(t, err)
	return checkout.Chart(r.Chart)
}

// Deploy is TryDeploy for a release that must succeed.
func (r Release) Deploy(t testbed.T, values string) {
	t.Helper()
	if err := r.TryDeploy(t, values); err != nil {
		t.Fatalf("deploying release %s: %v", r.Name, err)
	}
}

// TryDeploy is `helm upgrade --install --reset-values` with a YAML document of values.
func (r Release) TryDeploy(t testbed.T, values string) error {
	t.Helper()
	config := r.config(t)
	loaded, parsed := r.load(t, values)
	if !r.exists(config) {
		_, err := r.install(config).RunWithContext(t.Context(), loaded, parsed)
		return err
	}
	upgrade := action.NewUpgrade(config)
	upgrade.Namespace, upgrade.Timeout, upgrade.ResetValues = r.Namespace, r.timeout(), true
	upgrade.Wait, upgrade.TakeOwnership, upgrade.DisableHooks = r.Wait, r.TakeOwnership, r.DisableHooks
	_, err := upgrade.RunWithContext(t.Context(), r.Name, loaded, parsed)
	return err
}

// Render is `helm template`: every manifest, hooks included, with every lookup empty.
func (r Release) Render(t testbed.T, values string) (string, error) {
	t.Helper()
	install := r.install(&action.Configuration{Log: discard})
	install.DryRun, install.ClientOnly = true, true
	rendered, err := install.Run(r.load(t, values))
	return manifests(rendered), err
}

// Preview is `helm install --dry-run=server`: like Render, but lookups reach the cluster.
func (r Release) Preview(t testbed.T, values string) (string, error) {
	t.Helper()
	install := r.install(r.config(t))
	install.DryRun, install.DryRunOption, install.DisableOpenAPIValidation = true, "server", true
	rendered, err := install.Run(r.load(t, values))
	return manifests(rendered), err
}

// Rollback goes back one revision.
func (r Release) Rollback(t testbed.T) {
	t.Helper()
	rollback := action.NewRollback(r.config(t))
	rollback.Timeout = r.timeout()
	testbed.Must(t, rollback.Run(r.Name))
}

// Uninstall removes the release.
func (r Release) Uninstall(t testbed.T) {
	t.Helper()
	_, err := action.NewUninstall(r.config(t)).Run(r.Name)
	testbed.Must(t, err)
}

func (r Release) install(config *action.Configuration) *action.Install {
	install := action.NewInstall(config)
	install.ReleaseName, install.Namespace, install.Timeout = r.Name, r.Namespace, r.timeout()
	install.Wait, install.TakeOwnership, install.DisableHooks = r.Wait, r.TakeOwnership, r.DisableHooks
	install.CreateNamespace = r.CreateNamespace
	return install
}

// exists leaves any other error to the upgrade, which meets it again.
func (r Release) exists(config *action.Configuration) bool {
	_, err := config.Releases.History(r.Name)
	return !errors.Is(err, driver.ErrReleaseNotFound)
}

func (r Release) timeout() time.Duration { return cmp.Or(r.Timeout, DefaultTimeout) }

func (r Release) load(t testbed.T, values string) (*chart.Chart, chartutil.Values) {
	t.Helper()
	loaded, err := loader.Load(r.Path(t))
	testbed.Must(t, err)
	parsed, err := chartutil.ReadValues([]byte(values))
	testbed.Must(t, err)
	return loaded, parsed
}

func (r Release) config(t testbed.T) *action.Configuration {
	t.Helper()
	flags := genericclioptions.NewConfigFlags(true)
	flags.KubeConfig, flags.Namespace, flags.CacheDir = &r.Cluster.Kubeconfig, &r.Namespace, new(t.TempDir())
	flags.WrapConfigFn = func(*rest.Config) *rest.Config { return rest.CopyConfig(r.Cluster.Config) }
	config := &action.Configuration{}
	testbed.Must(t, config.Init(flags, cmp.Or(r.StorageNamespace, r.Namespace), "secret", discard))
	config.KubeClient.(*kube.Client).Namespace = r.Namespace
	return config
}

func manifests(rendered *helmrelease.Release) string {
	if rendered == nil {
		return ""
	}
	all := rendered.Manifest
	for _, hook := range rendered.Hooks {
		all += "\n---\n" + hook.Manifest
	}
	return all
}

func discard(string, ...any) {}
