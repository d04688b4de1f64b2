// Package script turns a folder of executables named by number into migrations.
package script

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"
	"time"

	"github.com/cozystack/cozymigrate/internal/kube"
	"github.com/cozystack/cozymigrate/internal/proc"
	"github.com/cozystack/cozymigrate/runner"
)

// termGrace is how long a script has between SIGTERM and SIGKILL.
const termGrace = 3 * time.Second

// Host is what scripts get from the runner.
type Host struct {
	// Target returns TARGET_VERSION, which can depend on the scripts themselves.
	Target func() int
	// Kubeconfig returns the runner's, or nil if kubectl will find the same cluster by itself.
	Kubeconfig func() ([]byte, error)
}

// Load finds the scripts in dir. Other files and folders, such as lib/, are the scripts' own business.
func Load(dir string, host Host) ([]runner.Migration, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, fmt.Errorf("--scripts: %w", err)
	}
	var migrations []runner.Migration
	for _, entry := range entries {
		from, err := strconv.ParseUint(entry.Name(), 10, 31)
		if err != nil {
			continue // not a number, so not a migration
		}
		s := script{host, filepath.Join(dir, entry.Name()), int(from)}
		if _, err := exec.LookPath(s.path); err != nil {
			return nil, fmt.Errorf("script %s is not an executable file; chmod +x it, or mount it with mode 0755", s.path)
		}
		migrations = append(migrations, runner.Migration{From: s.from, Name: "script-" + entry.Name(), Plan: s.plan})
	}
	return migrations, nil
}

type script struct {
	Host
	path string
	from int
}

func (s script) plan(_ context.Context, env *runner.Env) ([]runner.Change, error) {
	return []runner.Change{{
		Subject:  runner.Subject{Kind: "Script", Name: filepath.Base(s.path)},
		Action:   "run " + s.path,
		Warnings: []string{"a plan cannot see inside a script"},
		Once:     true,
		Apply:    func(ctx context.Context) error { return s.run(ctx, env) },
	}}, nil
}

func (s script) run(ctx context.Context, env *runner.Env) error {
	cmd := exec.CommandContext(ctx, s.path)
	cmd.Dir = filepath.Dir(s.path)
	cmd.Env = append(cmd.Environ(), "NAMESPACE="+env.Namespace, fmt.Sprint("CURRENT_VERSION=", s.from), fmt.Sprint("TARGET_VERSION=", s.Target()))
	kubeconfig, err := s.Kubeconfig()
	if err != nil {
		return err
	}
	if kubeconfig != nil {
		dir, err := os.MkdirTemp("", "cozymigrate")
		if err != nil {
			return err
		}
		defer os.RemoveAll(dir)
		path := filepath.Join(dir, "kubeconfig")
		if err := os.WriteFile(path, kubeconfig, 0o600); err != nil {
			return err
		}
		cmd.Env = append(cmd.Env, "KUBECONFIG="+path)
	}

	output := &lineLogger{log: env.Log.With("script", s.from)}
	defer output.flush()
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = output, output, termGrace
	stop, err := leash(ctx, cmd)
	if err != nil {
		return err
	}
	defer stop()
	cmd.Cancel = func() error {
		signal := syscall.SIGTERM
		if kube.Guard(ctx) != nil {
			signal = syscall.SIGKILL // another runner may be at work already
		}
		return syscall.Kill(-cmd.SysProcAttr.Pgid, signal)
	}

	err = cmd.Run()
	switch {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case cmd.ProcessState != nil && cmd.ProcessState.Success(): // even if a child it left behind kept the output open
		return nil
	default:
		return fmt.Errorf("%w (its output is in the runner's log)", err)
	}
}

// leash puts cmd in a process group that is killed by stop, and also if this process dies, however it dies:
// the group's leader waits for a pipe that only this process holds open.
func leash(ctx context.Context, cmd *exec.Cmd) (stop func(), err error) {
	leader := exec.CommandContext(context.WithoutCancel(ctx), "/bin/sh", "-c", `trap "" TERM; read -r _; kill -s KILL 0`)
	leader.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if _, err := leader.StdinPipe(); err != nil {
		return nil, err
	}
	if err := leader.Start(); err != nil {
		return nil, fmt.Errorf("%w; scripts need /bin/sh, so use the image variant with a shell", err)
	}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pgid: leader.Process.Pid}
	return func() {
		proc.SignalGroup(leader, syscall.SIGKILL)
		_ = leader.Wait() // it ends by being killed
	}, nil
}
