package node

import (
	"bytes"
	"os/exec"
	"sync"
	"syscall"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/cozystack/cozymigrate/internal/proc"
)

// container is one process of a pod.
type container struct {
	name     string
	cmd      *exec.Cmd
	started  metav1.Time
	stopping sync.Once

	exited   chan struct{} // closed once the next two are set
	exitCode int32
	finished metav1.Time

	mu     sync.Mutex
	output bytes.Buffer
}

func (c *container) start() error {
	c.cmd.Stdout, c.cmd.Stderr = c, c
	if err := c.cmd.Start(); err != nil {
		return err
	}
	go func() {
		_ = c.cmd.Wait() // the status says how it ended
		if status := c.cmd.ProcessState.Sys().(syscall.WaitStatus); status.Signaled() {
			c.exit(128 + int(status.Signal()))
		} else {
			c.exit(status.ExitStatus())
		}
	}()
	return nil
}

func (c *container) exit(code int) {
	c.exitCode, c.finished = int32(code), now()
	close(c.exited)
}

func (c *container) hasExited() bool {
	select {
	case <-c.exited:
		return true
	default:
		return false
	}
}

// terminate sends SIGTERM on its first call, and SIGKILL on one after the deadline.
func (c *container) terminate(deadline time.Time) {
	if c.hasExited() {
		return
	}
	c.stopping.Do(func() { proc.SignalGroup(c.cmd, syscall.SIGTERM) })
	if time.Now().After(deadline) {
		c.kill()
	}
}

func (c *container) kill() {
	if !c.hasExited() {
		proc.SignalGroup(c.cmd, syscall.SIGKILL)
		<-c.exited
	}
}

func (c *container) Write(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.output.Write(p)
}

func (c *container) logs() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.output.String()
}

// now has the precision that the API keeps, so that a status read back compares equal.
func now() metav1.Time { return metav1.Now().Rfc3339Copy() }
