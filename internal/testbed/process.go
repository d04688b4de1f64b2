package testbed

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"syscall"

	"github.com/cozystack/cozymigrate/internal/proc"
)

// server is one process of a control plane.
type server struct {
	cmd    *exec.Cmd
	log    string
	exited chan struct{}
}

func startServer(t T, dir, name string, args ...string) *server {
	t.Helper()
	bin, err := Binaries()
	Must(t, err)
	s := &server{log: filepath.Join(dir, name+".log"), exited: make(chan struct{})}
	log, err := os.Create(s.log)
	Must(t, err)
	defer log.Close()

	s.cmd = exec.CommandContext(context.Background(), filepath.Join(bin, name), args...)
	s.cmd.Stdout, s.cmd.Stderr = log, log
	proc.Group(s.cmd)
	Must(t, s.cmd.Start())
	go func() {
		_ = s.cmd.Wait() // it ends by being killed
		close(s.exited)
	}()
	return s
}

func (s *server) stop() {
	select {
	case <-s.exited:
	default:
		proc.SignalGroup(s.cmd, syscall.SIGKILL)
		<-s.exited
	}
}

// mustLive turns a server's death into a failure that shows its last words.
func (s *server) mustLive(t T) {
	t.Helper()
	select {
	case <-s.exited:
		log, err := os.ReadFile(s.log)
		Must(t, err)
		t.Fatalf("%s exited:\n%s", s.cmd.Path, log[max(0, len(log)-2000):])
	default:
	}
}

var portsTaken sync.Map

// FreePort finds an unused loopback port below the ephemeral range, where no outgoing connection can take it.
func FreePort(t T) int {
	t.Helper()
	for range 1000 {
		port := 10000 + rand.IntN(22000)
		if _, taken := portsTaken.LoadOrStore(port, true); taken {
			continue
		}
		if l, err := new(net.ListenConfig).Listen(t.Context(), "tcp", fmt.Sprintf("127.0.0.1:%d", port)); err == nil {
			Must(t, l.Close())
			return port
		}
	}
	t.Fatalf("no free port on loopback")
	return 0
}
