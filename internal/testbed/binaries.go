package testbed

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"

	"k8s.io/apimachinery/pkg/util/version"
)

const (
	// binariesEnv names a folder of ready-made binaries. With the value "build", they are built from source.
	binariesEnv = "COZYMIGRATE_CONTROL_PLANE"
	// helmEnv names a Helm 4 binary.
	helmEnv = "COZYMIGRATE_HELM"

	// kubernetesVersion is the one that controlplane.mod requires.
	kubernetesVersion = "v1.37.2"
	// oldestKubernetes is the oldest that the tests pass on.
	oldestKubernetes = "v1.30.0"

	// The versions to install from conda-forge. Its etcd comes with kubernetes-server.
	condaKubernetes = "kubernetes-server=1.34.3"
	condaHelm       = "kubernetes-helm=4.2.0"
)

var servers = []string{"etcd", "kube-apiserver", "kube-controller-manager"}

// Binaries returns a folder that holds etcd, kube-apiserver and kube-controller-manager. It takes them from the first
// of: the folder in COZYMIGRATE_CONTROL_PLANE, PATH, the user's cache, conda-forge, and a build from source.
var Binaries = sync.OnceValues(findBinaries)

func findBinaries() (string, error) {
	chosen := os.Getenv(binariesEnv)
	if chosen != "" && chosen != "build" {
		if err := holds(chosen, servers...); err != nil {
			return "", fmt.Errorf("%s=%s: %w; add the binary, or unset the variable", binariesEnv, chosen, err)
		}
		return filepath.Abs(chosen)
	}
	cache, err := cacheDir()
	if err != nil {
		return "", err
	}
	built := filepath.Join(cache, "kubernetes-"+kubernetesVersion)
	if chosen == "" {
		if paths := serversOnPath(); paths != nil {
			return linkServers(filepath.Join(cache, "path"), paths)
		}
		if holds(built, servers...) == nil {
			return built, nil
		}
		if dir := fromCondaForge(cache, []string{condaKubernetes, "etcd"}, servers...); dir != "" {
			return dir, nil
		}
	}
	return built, makeOnce(built, build)
}

// Versions says which Kubernetes and etcd a folder of Binaries holds.
func Versions(dir string) (string, error) {
	var versions []string
	for _, name := range []string{"kube-apiserver", "etcd"} {
		line, err := firstLine(filepath.Join(dir, name), "--version")
		if err != nil {
			return "", err
		}
		versions = append(versions, strings.Replace(line, " Version:", "", 1))
	}
	return strings.Join(versions, " and "), nil
}

// Helm4 returns the path of a Helm 4 binary. It takes it from the first of: COZYMIGRATE_HELM, PATH, conda-forge, and a
// build of the version that hack/tools/helm pins, which needs the working directory to be in the checkout.
var Helm4 = sync.OnceValues(findHelm4)

func findHelm4() (string, error) {
	isHelm4 := func(path string) bool {
		line, err := firstLine(path, "version", "--short")
		return err == nil && strings.HasPrefix(line, "v4.")
	}
	if chosen := os.Getenv(helmEnv); chosen != "" {
		if !isHelm4(chosen) {
			return "", fmt.Errorf("%s=%s is not Helm 4; name one that is, or unset the variable", helmEnv, chosen)
		}
		return chosen, nil
	}
	if path, err := exec.LookPath("helm"); err == nil && isHelm4(path) {
		return path, nil
	}
	cache, err := cacheDir()
	if err != nil {
		return "", err
	}
	if dir := fromCondaForge(cache, []string{condaHelm}, "helm"); dir != "" {
		return filepath.Join(dir, "helm"), nil
	}
	checkout, err := firstLine("go", "list", "-m", "-f", "{{.Dir}}", "github.com/cozystack/cozymigrate")
	if err != nil {
		return "", err
	}
	return firstLine("go", "-C", filepath.Join(checkout, "hack", "tools", "helm"), "tool", "-n", "helm")
}

func cacheDir() (string, error) {
	cache, err := os.UserCacheDir()
	return filepath.Join(cache, "cozymigrate"), err
}

func holds(dir string, programs ...string) error {
	for _, name := range programs {
		if _, err := exec.LookPath(filepath.Join(dir, name)); err != nil {
			return err
		}
	}
	return nil
}

func firstLine(program string, args ...string) (string, error) {
	var stderr strings.Builder
	cmd := exec.CommandContext(context.Background(), program, args...)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("running %s: %w\n%s", cmd, err, &stderr)
	}
	line, _, _ := strings.Cut(string(out), "\n")
	return line, nil
}

// serversOnPath returns the path of each server by its name, or nil if one is missing or Kubernetes is too old.
func serversOnPath() map[string]string {
	paths := map[string]string{}
	for _, name := range servers {
		path, err := exec.LookPath(name)
		if err != nil {
			return nil
		}
		paths[name] = path
	}
	line, err := firstLine(paths["kube-apiserver"], "--version")
	if err != nil {
		return nil
	}
	found, err := version.ParseGeneric(strings.TrimPrefix(line, "Kubernetes "))
	if err != nil || found.LessThan(version.MustParseGeneric(oldestKubernetes)) {
		return nil
	}
	return paths
}

// linkServers gathers servers from several folders in one.
func linkServers(parent string, paths map[string]string) (string, error) {
	dir := filepath.Join(parent, fmt.Sprintf("%.8x", sha256.Sum256(fmt.Append(nil, paths))))
	return dir, makeOnce(dir, func(dir string) error {
		for name, path := range paths {
			if err := os.Symlink(path, filepath.Join(dir, name)); err != nil && !errors.Is(err, os.ErrExist) {
				return err
			}
		}
		return nil
	})
}

// fromCondaForge returns the folder of programs that it has installed, now or earlier, or "" if it cannot.
func fromCondaForge(cache string, packages []string, programs ...string) string {
	prefix := filepath.Join(cache, "conda-forge", strings.ReplaceAll(packages[0], "=", "-"))
	bin, finished := filepath.Join(prefix, "bin"), filepath.Join(prefix, "installed")
	err := withLock(filepath.Dir(prefix), func() error {
		if _, err := os.Stat(finished); err == nil && holds(bin, programs...) == nil {
			return nil
		}
		micromamba, err := exec.LookPath("micromamba")
		if err != nil {
			return err
		}
		if err := os.RemoveAll(prefix); err != nil {
			return err
		}
		fmt.Fprintf(os.Stderr, "Installing %s from conda-forge into %s.\n", strings.Join(packages, " and "), prefix)
		args := []string{
			"create",
			"--yes",
			"--quiet",
			"--prefix",
			prefix,
			"--override-channels",
			"--channel",
			"conda-forge",
		}
		if _, err := firstLine(micromamba, append(args, packages...)...); err != nil {
			return err
		}
		if err := holds(bin, programs...); err != nil {
			return err
		}
		return os.WriteFile(finished, nil, 0o600)
	})
	if err == nil {
		return bin
	}
	if !errors.Is(err, exec.ErrNotFound) {
		fmt.Fprintf(os.Stderr, "Cannot use conda-forge: %v\n", err)
	}
	return ""
}

// makeOnce calls fill unless a folder holds the servers already.
func makeOnce(dir string, fill func(dir string) error) error {
	return withLock(dir, func() error {
		if holds(dir, servers...) == nil {
			return nil
		}
		return fill(dir)
	})
}

// withLock keeps processes apart, because go test runs packages side by side.
func withLock(dir string, work func() error) error {
	if err := os.MkdirAll(dir, 0o750); err != nil {
		return err
	}
	lock, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer lock.Close()
	if err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX); err != nil {
		return err
	}
	return work()
}
