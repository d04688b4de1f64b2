// Package binary builds the real program and runs it as users do.
package binary

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/cozystack/cozymigrate/internal/proc"
	"github.com/cozystack/cozymigrate/internal/testbed"
)

const module = "github.com/cozystack/cozymigrate"

// Root is the folder of the program's module.
var Root = sync.OnceValues(func() (string, error) {
	out, err := exec.CommandContext(context.Background(), "go", "list", "-m", "-f", "{{.Dir}}", module).Output()
	return strings.TrimSpace(string(out)), err
})

// Package is the program to build. A test package may set another before its tests run.
var Package = "."

// Path builds the program into bin/, where go build leaves it alone if it is current.
// It has the race detector if the test does.
var Path = sync.OnceValues(func() (string, error) {
	root, err := Root()
	if err != nil {
		return "", err
	}
	race := HasRaceDetector()
	dir := filepath.Join(root, "bin", fmt.Sprint("race=", race), Package)
	unlock, err := lockFolder(dir)
	if err != nil {
		return "", err
	}
	defer unlock()
	path := filepath.Join(dir, "cozymigrate")
	if race {
		return path, command(filepath.Join(root, Package), "env", "CGO_ENABLED=1", "go", "build", "-race", "-o", path)
	}
	return path, command(filepath.Join(root, Package), "go", "build", "-o", path)
})

// HasRaceDetector tells whether the test, and so the program, is built with the race detector.
func HasRaceDetector() bool {
	info, _ := debug.ReadBuildInfo()
	return slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}

// lockFolder makes a folder and keeps other processes out of it, since go test runs packages side by side.
func lockFolder(dir string) (unlock func(), err error) {
	if err := os.MkdirAll(dir, 0o750); err != nil {
		return nil, err
	}
	folder, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	unlock = func() { _ = folder.Close() } // nothing was written to it
	if err := syscall.Flock(int(folder.Fd()), syscall.LOCK_EX); err != nil {
		unlock()
		return nil, err
	}
	return unlock, nil
}

// Process is a running program.
type Process struct {
	cmd            *exec.Cmd
	stdout, stderr buffer
	exited         chan struct{}
}

// Result is how a program ended.
type Result struct {
	Code           int // -1 if a signal ended it
	Stdout, Stderr string
}

// Run runs the program to its end.
func Run(t testbed.T, kubeconfig string, args ...string) Result {
	t.Helper()
	return Start(t, kubeconfig, args...).Wait()
}

// OK is Run for a command that must exit 0.
func OK(t testbed.T, kubeconfig string, args ...string) Result {
	t.Helper()
	return Run(t, kubeconfig, args...).Expect(t, 0)
}

// Start starts the program, and kills it when t ends.
func Start(t testbed.T, kubeconfig string, args ...string) *Process {
	t.Helper()
	path, err := Path()
	testbed.Must(t, err)
	return Exec(t, []string{"KUBECONFIG=" + kubeconfig}, path, args...)
}

// Exec starts any program with little more than the given environment, so that it finds no other cluster.
func Exec(t testbed.T, env []string, path string, args ...string) *Process {
	t.Helper()
	p := &Process{cmd: exec.CommandContext(t.Context(), path, args...), exited: make(chan struct{})}
	p.cmd.Dir = t.TempDir()
	p.cmd.Env = append([]string{"PATH=" + os.Getenv("PATH"), "HOME=" + p.cmd.Dir, "TMPDIR=" + p.cmd.Dir}, env...)
	p.cmd.Stdout, p.cmd.Stderr = &p.stdout, &p.stderr
	proc.Group(p.cmd)
	testbed.Must(t, p.cmd.Start())
	go func() {
		_ = p.cmd.Wait() // the exit code is in ProcessState
		close(p.exited)
	}()
	t.Cleanup(func() { <-p.exited })
	return p
}

// Signal signals the program, and not its children.
func (p *Process) Signal(signal syscall.Signal) {
	_ = p.cmd.Process.Signal(signal) // fails only if it has exited
}

// Kill ends the program at once.
func (p *Process) Kill() {
	p.Signal(syscall.SIGKILL)
	<-p.exited
}

// Wait waits for the program to end.
func (p *Process) Wait() Result {
	<-p.exited
	return Result{p.cmd.ProcessState.ExitCode(), p.stdout.String(), p.stderr.String()}
}

// AwaitLog waits until the program has logged some words.
func (p *Process) AwaitLog(t testbed.T, words string) {
	t.Helper()
	testbed.Eventually(t, "the log to say "+words, func() error {
		if log := p.stderr.String(); !strings.Contains(log, words) {
			return fmt.Errorf("it says:\n%s", log)
		}
		return nil
	})
}

// PeakMiB waits for the program to end, and returns the highest peak resident memory that Linux showed meanwhile.
// The figure that wait4 gives will not do: it starts from the parent's.
func (p *Process) PeakMiB(t testbed.T) (peak float64) {
	for {
		select {
		case <-p.exited:
			return peak
		case <-time.After(10 * time.Millisecond):
		}
		status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.cmd.Process.Pid)) // gone once it exits
		if _, rest, found := strings.Cut(string(status), "VmHWM:"); found {
			kib, err := strconv.ParseFloat(strings.Fields(rest)[0], 64)
			testbed.Must(t, err)
			peak = kib / 1024
		}
	}
}

// Expect stops t unless the exit code is the given one.
func (r Result) Expect(t testbed.T, code int) Result {
	t.Helper()
	if r.Code != code {
		t.Fatalf("exit code %d, want %d\n%s", r.Code, code, r.Output())
	}
	return r
}

// Output is everything that the program printed.
func (r Result) Output() string { return r.Stdout + r.Stderr }

// Decode reads stdout as JSON.
func (r Result) Decode(t testbed.T, into any) {
	t.Helper()
	testbed.Must(t, json.Unmarshal([]byte(r.Stdout), into))
}

type buffer struct {
	mu   sync.Mutex
	data bytes.Buffer
}

func (b *buffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.data.Write(p)
}

func (b *buffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.data.String()
}
