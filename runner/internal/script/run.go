package script

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"

	"github.com/cozystack/cozymigrate/internal/kube"
	"github.com/cozystack/cozymigrate/internal/proc"
	"github.com/cozystack/cozymigrate/runner"
)

const (
	// termGrace is how long a script has between SIGTERM and SIGKILL.
	termGrace = 3 * time.Second
	// exitNotYet is EX_TEMPFAIL of sysexits.h.
	exitNotYet = 75
)

// CodeNotYet is for a script that has asked to be run again later.
const CodeNotYet runner.Code = "NotYet"

// NotYet is the error of a script that has asked to be run again later, in the way that how says.
func NotYet(how string) *runner.Pending {
	return &runner.Pending{
		Reason: "the script " + how + ", which means not yet",
		Remedy: "its output in the runner's log says what it waits for; every `up` runs it again from the top",
		Code:   CodeNotYet,
	}
}

type program struct {
	from       int
	path       string
	command    []string
	kubeconfig Kubeconfig
}

func (p program) run(ctx context.Context, env *runner.Env, target int) error {
	cmd := exec.CommandContext(ctx, p.command[0], p.command[1:]...)
	cmd.Dir = filepath.Dir(p.path)
	cmd.Env = append(cmd.Environ(),
		"NAMESPACE="+env.Namespace, fmt.Sprint("CURRENT_VERSION=", p.from), fmt.Sprint("TARGET_VERSION=", target))
	remove, err := p.giveKubeconfig(cmd)
	if err != nil {
		return err
	}
	defer remove()

	output := &lineLogger{log: env.Log.With("script", p.from)}
	defer output.flush()
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = output, output, termGrace
	killGroup, err := startGroup(ctx, cmd)
	if err != nil {
		return err
	}
	defer killGroup()
	cmd.Cancel = func() error {
		signal := syscall.SIGTERM
		if kube.Guard(ctx) != nil {
			signal = syscall.SIGKILL // Another runner may be at work already.
		}
		return syscall.Kill(-cmd.SysProcAttr.Pgid, signal)
	}

	// The exit code counts, even if a child that the script left behind kept its output open.
	err = cmd.Run()
	switch {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case cmd.ProcessState == nil:
		return fmt.Errorf("it did not start, so check its mode and that the image has its interpreter: %w", err)
	case cmd.ProcessState.Success():
		return nil
	case cmd.ProcessState.ExitCode() == exitNotYet:
		return NotYet(fmt.Sprint("exited with ", exitNotYet))
	default:
		return fmt.Errorf("%w (its output is in the runner's log)", err)
	}
}

func (p program) giveKubeconfig(cmd *exec.Cmd) (remove func(), err error) {
	kubeconfig, err := p.kubeconfig()
	if err != nil || kubeconfig == nil {
		return func() {}, err
	}
	dir, err := os.MkdirTemp("", "cozymigrate")
	if err != nil {
		return nil, err
	}
	remove = func() { _ = os.RemoveAll(dir) } // the script has run, whatever becomes of this
	path := filepath.Join(dir, "kubeconfig")
	if err := os.WriteFile(path, kubeconfig, 0o600); err != nil {
		remove()
		return nil, err
	}
	cmd.Env = append(cmd.Env, "KUBECONFIG="+path)
	return remove, nil
}

// startGroup starts a process group for cmd. The group is killed by kill, and also if this process dies, however it
// dies: its leader waits for a pipe that only this process holds open.
func startGroup(ctx context.Context, cmd *exec.Cmd) (kill func(), err error) {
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
		_ = leader.Wait() // It ends by being killed.
	}, nil
}
