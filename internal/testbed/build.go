package testbed

import (
	"bufio"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"
)

// The module files are embedded so that another module's tests can build the control plane too.
var (
	//go:embed controlplane.mod
	goMod []byte
	//go:embed controlplane.sum
	goSum []byte
)

// build compiles the control plane into a folder.
func build(dir string) error {
	fmt.Fprintf(os.Stderr, "Building Kubernetes %s and etcd into %s.\n", kubernetesVersion, dir)
	fmt.Fprintf(os.Stderr, "This takes about ten minutes on two cores, once. For ready-made binaries, "+
		"install micromamba, put them on PATH, or set %s.\n", binariesEnv)
	if err := errors.Join(
		os.WriteFile(filepath.Join(dir, "go.mod"), goMod, 0o600),
		os.WriteFile(filepath.Join(dir, "go.sum"), goSum, 0o600),
	); err != nil {
		return err
	}
	goIn := func(args ...string) *exec.Cmd {
		cmd := exec.CommandContext(context.Background(), "go", args...)
		cmd.Dir, cmd.Env = dir, append(os.Environ(), "CGO_ENABLED=0", "GOWORK=off")
		return cmd
	}

	list := goIn("list", "-deps", "tool")
	list.Stderr = os.Stderr // It shows the downloads.
	packages, err := list.Output()
	if err != nil {
		return fmt.Errorf("downloading the control plane: %w", err)
	}

	minor := strings.Split(kubernetesVersion, ".")[1]
	ldflags := fmt.Sprintf("-s -w -X %[1]s.gitVersion=%[2]s -X %[1]s.gitMajor=1 -X %[1]s.gitMinor=%[3]s",
		"k8s.io/component-base/version", kubernetesVersion, minor)
	compile := goIn("build", "-v", "-trimpath", "-ldflags", ldflags, "-o", "./", "tool")
	output, err := compile.StderrPipe()
	if err != nil {
		return err
	}
	if err := compile.Start(); err != nil {
		return err
	}
	showProgress(os.Stderr, output, strings.Count(string(packages), "\n"), 15*time.Second)
	if err := compile.Wait(); err != nil {
		return fmt.Errorf("building the control plane: %w", err)
	}
	// etcd gets its name last, so an interrupted build never looks complete.
	return os.Rename(filepath.Join(dir, "server"), filepath.Join(dir, "etcd"))
}

// showProgress counts the packages that `go build -v` names, and passes its other lines on.
func showProgress(to io.Writer, output io.Reader, total int, every time.Duration) {
	compiled, shown := 0, time.Now()
	for lines := bufio.NewScanner(output); lines.Scan(); {
		if strings.Contains(lines.Text(), " ") {
			fmt.Fprintln(to, lines.Text())
			continue
		}
		compiled++
		if time.Since(shown) >= every {
			fmt.Fprintf(to, "Compiled %d of at most %d packages.\n", compiled, total)
			shown = time.Now()
		}
	}
}
