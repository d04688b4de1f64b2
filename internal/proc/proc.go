// Package proc starts child processes that do not outlive their parent.
package proc

import (
	"os/exec"
	"syscall"
)

// Group makes cmd the leader of a new process group, so that SignalGroup reaches its children too.
func Group(cmd *exec.Cmd) {
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	dieWithParent(cmd.SysProcAttr)
}

// SignalGroup signals a started command and its children.
func SignalGroup(cmd *exec.Cmd, signal syscall.Signal) {
	_ = syscall.Kill(-cmd.Process.Pid, signal) // fails only when they have all exited
}
