package testbed

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
)

const (
	// binariesEnv names a folder of ready-made binaries to use instead of building them.
	binariesEnv = "COZYMIGRATE_CONTROL_PLANE"

	// kubernetesVersion is the one that controlplane.mod requires.
	kubernetesVersion = "v1.37.2"
)

// The module files are embedded so that another module's tests can build the control plane too.
var (
	//go:embed controlplane.mod
	goMod []byte
	//go:embed controlplane.sum
	goSum []byte
)

// Binaries returns the folder that holds etcd, kube-apiserver and kube-controller-manager,
// building them into the user's cache on first use.
var Binaries = sync.OnceValues(func() (string, error) {
	if dir := os.Getenv(binariesEnv); dir != "" {
		if err := complete(dir); err != nil {
			return "", fmt.Errorf("%s=%s: %w; add the binary, or unset the variable to have it built", binariesEnv, dir, err)
		}
		return dir, nil
	}
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	dir := filepath.Join(cache, "cozymigrate", "kubernetes-"+kubernetesVersion)
	return dir, buildOnce(dir)
})

func complete(dir string) error {
	for _, name := range []string{"etcd", "kube-apiserver", "kube-controller-manager"} {
		if _, err := exec.LookPath(filepath.Join(dir, name)); err != nil {
			return err
		}
	}
	return nil
}

// buildOnce takes a file lock, because go test runs packages side by side.
func buildOnce(dir string) error {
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
	if complete(dir) == nil {
		return nil
	}
	fmt.Fprintf(os.Stderr, "Building Kubernetes %s and etcd into %s.\nThis takes about ten minutes on two cores, once. Set %s to use ready-made binaries.\n",
		kubernetesVersion, dir, binariesEnv)
	return build(dir)
}

func build(dir string) error {
	if err := errors.Join(
		os.WriteFile(filepath.Join(dir, "go.mod"), goMod, 0o600),
		os.WriteFile(filepath.Join(dir, "go.sum"), goSum, 0o600),
	); err != nil {
		return err
	}
	minor := strings.Split(kubernetesVersion, ".")[1]
	ldflags := fmt.Sprintf("-s -w -X %[1]s.gitVersion=%[2]s -X %[1]s.gitMajor=1 -X %[1]s.gitMinor=%[3]s",
		"k8s.io/component-base/version", kubernetesVersion, minor)
	cmd := exec.CommandContext(context.Background(), "go", "build", "-trimpath", "-ldflags", ldflags, "-o", "./", "tool")
	cmd.Dir, cmd.Stderr = dir, os.Stderr
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0", "GOWORK=off")
	if err := cmd.Run(); err != nil {
		return fmt.Errorf("building the control plane: %w", err)
	}
	// etcd gets its name last, so an interrupted build never looks complete.
	return os.Rename(filepath.Join(dir, "server"), filepath.Join(dir, "etcd"))
}
