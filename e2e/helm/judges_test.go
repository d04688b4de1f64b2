// Package helm tests keep, handOver, retire and check, with real Helm 3 and Helm 4 as the judges.
package helm

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"helm.sh/helm/v3/pkg/action"
	"helm.sh/helm/v3/pkg/chart/loader"
	"helm.sh/helm/v3/pkg/kube"
	"helm.sh/helm/v3/pkg/storage/driver"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/client-go/rest"

	"github.com/cozystack/cozymigrate/e2e/internal/binary"
	"github.com/cozystack/cozymigrate/internal/testbed"
)

const hookTimeout = 5 * time.Minute

// judge is a major version of Helm. Each call acts on a release in the site's namespace.
type judge interface {
	fmt.Stringer
	// deploy installs or upgrades a chart that renders a manifest.
	deploy(s site, name, manifest string) error
	rollback(s site, name string, revision int) error
	uninstall(s site, name string) error
}

var judges = []judge{helm3{}, helm4{}}

func (s site) chart(manifest string) string {
	dir := s.t.TempDir()
	testbed.Must(s.t, errors.Join(
		os.Mkdir(filepath.Join(dir, "templates"), 0o700),
		os.WriteFile(filepath.Join(dir, "templates", "all.yaml"), []byte(manifest), 0o600),
		os.WriteFile(filepath.Join(dir, "Chart.yaml"), []byte("{apiVersion: v2, name: app, version: 1.0.0}"), 0o600),
	))
	return dir
}

// helm3 is the SDK.
type helm3 struct {
	// storage, if set, is where the records go, as with Flux's storageNamespace.
	storage string
}

func (helm3) String() string { return "helm3" }

func (h helm3) config(s site) *action.Configuration {
	flags := genericclioptions.NewConfigFlags(true)
	flags.KubeConfig, flags.Namespace, flags.CacheDir = &s.Kubeconfig, &s.namespace, new(s.t.TempDir())
	flags.WrapConfigFn = func(*rest.Config) *rest.Config { return rest.CopyConfig(s.Config) }
	if h.storage == "" {
		h.storage = s.namespace
	}
	config := &action.Configuration{}
	testbed.Must(s.t, config.Init(flags, h.storage, "secret", func(string, ...any) {}))
	config.KubeClient.(*kube.Client).Namespace = s.namespace
	return config
}

func (h helm3) deploy(s site, name, manifest string) error {
	chart, err := loader.Load(s.chart(manifest))
	if err != nil {
		return err
	}
	config := h.config(s)
	if _, err := config.Releases.History(name); errors.Is(err, driver.ErrReleaseNotFound) {
		install := action.NewInstall(config)
		install.ReleaseName, install.Namespace, install.Timeout = name, s.namespace, hookTimeout
		install.DisableOpenAPIValidation = true
		_, err = install.Run(chart, nil)
		return err
	}
	upgrade := action.NewUpgrade(config)
	upgrade.Namespace, upgrade.Timeout, upgrade.DisableOpenAPIValidation = s.namespace, hookTimeout, true
	_, err = upgrade.Run(name, chart, nil)
	return err
}

func (h helm3) rollback(s site, name string, revision int) error {
	rollback := action.NewRollback(h.config(s))
	rollback.Version, rollback.Timeout = revision, hookTimeout
	return rollback.Run(name)
}

func (h helm3) uninstall(s site, name string) error {
	uninstall := action.NewUninstall(h.config(s))
	uninstall.Timeout = hookTimeout
	_, err := uninstall.Run(name)
	return err
}

// helm4 is the command.
type helm4 struct{}

func (helm4) String() string { return "helm4" }

func (helm4) run(s site, args ...string) (string, error) {
	path, err := testbed.Helm4()
	testbed.Must(s.t, err)
	result := binary.Exec(s.t, []string{"KUBECONFIG=" + s.Kubeconfig}, path, append(args, "-n", s.namespace)...).Wait()
	if result.Code != 0 {
		return "", errors.New(result.Output())
	}
	return result.Stdout, nil
}

func (h helm4) deploy(s site, name, manifest string) error {
	_, err := h.run(s, "upgrade", "--install", "--disable-openapi-validation", name, s.chart(manifest))
	return err
}

func (h helm4) rollback(s site, name string, revision int) error {
	_, err := h.run(s, "rollback", name, strconv.Itoa(revision))
	return err
}

func (h helm4) uninstall(s site, name string) error {
	_, err := h.run(s, "uninstall", name)
	return err
}
