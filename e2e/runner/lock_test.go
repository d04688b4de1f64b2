package runner_test

import (
	"fmt"
	"net/http"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/cozystack/cozymigrate/e2e/internal/binary"
	"github.com/cozystack/cozymigrate/internal/testbed"
)

func TestFiveRunnersAtOnce(t *testing.T) {
	for version, want := range map[string][]string{"35": {"38", "39"}, "": {}} {
		t.Run("counter "+version, func(t *testing.T) {
			s := newSite(t, version)
			s.script(38, gate)
			s.script(39, "")
			var runners []*binary.Process
			for range 5 {
				runners = append(runners, s.start("up"))
			}
			if version != "" {
				testbed.Eventually(t, "status to answer while the lock is held", func() error {
					if states := s.states(); states["script-38"] != "running" {
						return fmt.Errorf("%v", states)
					}
					return nil
				})
				assert.NotEmpty(t, s.status().LockHolder)
			}
			s.open()
			for _, runner := range runners {
				runner.Wait().Expect(t, 0)
			}
			assert.Equal(t, "40", s.version())
			assert.Equal(t, want, s.read("ran"))
			for _, run := range s.history().Runs {
				assert.Equal(t, 1, run.Attempts, run.Name)
			}
			assert.Empty(t, s.status().LockHolder)
		})
	}
}

func TestAKilledHoldersLockExpiresByItself(t *testing.T) {
	s := newSite(t, "38")
	s.script(38, gate)
	first := s.start("up")
	first.AwaitLog(t, "at the gate")
	first.Kill()
	s.open()
	assert.Contains(t, s.run(0, "up").Stderr, "waiting for the lock")
	assert.Equal(t, "39", s.version())
	assert.Equal(t, "interrupted", s.history().Runs[0].Outcome)
}

func TestAHolderPausedPastItsLeaseCannotStamp(t *testing.T) {
	s := newSite(t, "38")
	s.script(38, gate)
	first := s.start("up")
	first.AwaitLog(t, "at the gate")
	first.Signal(syscall.SIGSTOP)
	s.open() // its script succeeds meanwhile

	s.run(0, "run", "35") // takes the lock over, and frees it again
	var tally testbed.Tally
	s.proxy.Intercept(tally.Count)
	first.Signal(syscall.SIGCONT)
	assert.Contains(t, first.Wait().Expect(t, 1).Stderr, "lost the lock")
	assert.Equal(t, "38", s.version())
	assert.Zero(t, tally.Writes.Load())
}

func TestASignalFreesTheLockAndDoesNotStamp(t *testing.T) {
	// A terminal that closes sends SIGHUP twice.
	for _, signals := range [][]syscall.Signal{{syscall.SIGTERM}, {syscall.SIGHUP, syscall.SIGHUP}} {
		t.Run(signals[0].String(), func(t *testing.T) { stopWith(t, signals) })
	}
}

func stopWith(t *testing.T, signals []syscall.Signal) {
	s := newSite(t, "36")
	reached := make(chan struct{}, 1)
	s.proxy.Intercept(testbed.Hanging(http.MethodGet, "/helmreleases", reached))
	run := s.start("up")
	<-reached
	for _, signal := range signals {
		run.Signal(signal)
	}
	run.Wait().Expect(t, 1)
	assert.Equal(t, "36", s.version())
	assert.Empty(t, s.status().LockHolder)
	assert.Equal(t, "interrupted", s.states()["drop-storage-class-value"])

	s.proxy.Intercept(nil)
	s.run(0, "stamp", "38")
	assert.Contains(t, s.run(0, "up", "--target=37").Stderr, "is unfinished")
	assert.Contains(t, s.run(0, "up").Stdout, "36 drop-storage-class-value", "a stamp does not make it forgotten")
}

func TestATimeoutWhileWaitingLeavesTheHolderAlone(t *testing.T) {
	s := newSite(t, "38")
	s.script(38, gate)
	first := s.start("up")
	first.AwaitLog(t, "at the gate")
	assert.Contains(t, s.run(1, "up", "--timeout=2s").Stderr, "--timeout")
	s.open()
	first.Wait().Expect(t, 0)
}
