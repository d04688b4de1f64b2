package runnertest

import (
	"context"
	"errors"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/cozystack/cozymigrate/internal/kube"
	"github.com/cozystack/cozymigrate/internal/testbed"
	"github.com/cozystack/cozymigrate/runner"
	"github.com/cozystack/cozymigrate/runner/internal/engine"
)

// A 500 that passes is left out: the clients retry it, so no migration ever sees one.
var mishaps = []testbed.Mishap{
	testbed.KillBefore, testbed.KillAfter, testbed.DropReply, testbed.OutageBefore, testbed.OutageAfter,
}

var errKilled = errors.New("the sweep has killed the run")

// Sweep runs a migration as Run does, and proves that it survives a fault at any of its writes, here or in a tenant:
// a kill before it, a kill after it, a lost reply, and 500s that outlast every retry, with and without the write being
// made. For each, it puts the clusters back, runs with the fault, runs again, and fails the test unless every object is
// as an undisturbed run leaves it. It also fails the test if no fault struck, since that would prove nothing.
//
// Times, UIDs, generated names and the addresses and ports that new Services are given may differ. For anything else
// that differs between two correct runs, use Ignore.
//
// It returns the result of the undisturbed run, and leaves the cluster migrated.
func (c *Cluster) Sweep(m runner.Migration, flags ...string) Result {
	c.t.Helper()
	return c.SweepAll([]runner.Migration{m}, flags...)
}

// SweepAll is Sweep for a sequence of migrations.
func (c *Cluster) SweepAll(migrations []runner.Migration, flags ...string) Result {
	c.t.Helper()
	return c.sweep(c.prepare(builtIn(migrations), flags))
}

func (c *Cluster) sweep(settings engine.Settings) Result {
	c.t.Helper()
	c.settle()
	restore, before := c.snapshot(), c.contents()

	writes := &testbed.Injector{Spare: isRecordKeeping}
	undisturbed := c.intercepted(c.t.Context(), settings, writes)
	testbed.Must(c.t, undisturbed.Err)
	c.settle()
	want := c.expect(before, c.contents())

	struck := 0
	for _, fault := range writes.Faults(mishaps...) {
		restore()
		if c.strike(settings, fault) {
			struck++
		}
		c.freeLocks()
		if err := c.finish(settings, want); err != nil {
			c.t.Errorf("after the fault %q and a second run: %v", fault, err)
			return undisturbed
		}
	}
	if struck == 0 {
		c.t.Errorf("no fault struck, so the sweep proves nothing: the migration must write, "+
			"and to the same objects in each run; it made the changes %q and left %q pending",
			undisturbed.Changes, undisturbed.Pending)
	}
	return undisturbed
}

// strike runs with a fault, and tells whether the run came to it.
func (c *Cluster) strike(settings engine.Settings, fault testbed.Fault) bool {
	c.t.Helper()
	life, kill := context.WithCancelCause(c.t.Context())
	defer kill(nil)
	// After a kill the proxies pass nothing more. The guard tells the run so, or it would spend its grace on trying.
	ctx := kube.Guarded(life, func() error { return context.Cause(life) })
	if fault.Mishap.Lasts() {
		ctx = kube.WithPatience(ctx, 0) // The retries would all fail too.
	}
	injector := &testbed.Injector{Fault: fault, Kill: func() { kill(errKilled) }, Spare: isRecordKeeping}
	c.intercepted(ctx, settings, injector)
	return injector.Struck()
}

func (c *Cluster) intercepted(ctx context.Context, settings engine.Settings, injector *testbed.Injector) Result {
	c.t.Helper()
	for _, s := range c.sites() {
		s.proxy.Intercept(injector.In(s.name))
		defer s.proxy.Intercept(nil)
	}
	return c.up(ctx, settings, false)
}

// finish runs again, and says how the outcome differs from that of an undisturbed run.
func (c *Cluster) finish(settings engine.Settings, want *expectation) error {
	c.t.Helper()
	if err := c.up(c.t.Context(), settings, false).Err; err != nil {
		return err
	}
	for giveUp := time.Now().Add(controllerPatience); ; time.Sleep(pollEvery) {
		err := want.differences(c.contents())
		if err == nil || !c.hasControllers() || time.Now().After(giveUp) {
			return err
		}
	}
}

// The runner's own locks and records have sweeps of their own. To strike them here would only repeat those.
var recordKeeping = regexp.MustCompile(counter + `|/events\b|/leases\b`)

func isRecordKeeping(r *http.Request) bool {
	return recordKeeping.MatchString(r.URL.Path) ||
		r.Method == http.MethodPost && strings.Contains(testbed.Body(r), counter)
}

// freeLocks spares the wait for a killed run's Leases to expire.
func (c *Cluster) freeLocks() {
	c.t.Helper()
	for _, s := range c.sites() {
		leases := s.bed.Client.CoordinationV1()
		all, err := leases.Leases("").List(c.t.Context(), metav1.ListOptions{})
		testbed.Must(c.t, err)
		for _, lease := range all.Items {
			if isLock(lease.Name) {
				err := leases.Leases(lease.Namespace).Delete(c.t.Context(), lease.Name, metav1.DeleteOptions{})
				testbed.Must(c.t, err)
			}
		}
	}
}

func isLock(name string) bool {
	return name == counter+"-lock" || strings.HasPrefix(name, "cozymigrate-")
}

const (
	pollEvery          = 50 * time.Millisecond
	controllerPatience = time.Minute
)

func (c *Cluster) hasControllers() bool {
	return slices.ContainsFunc(c.sites(), func(s *site) bool { return s.options.Controllers })
}

// settle waits until controllers have written nothing for a second, which is the only sign that they are done.
func (c *Cluster) settle() {
	c.t.Helper()
	if !c.hasControllers() {
		return
	}
	last, since := c.contents(), time.Now()
	for giveUp := since.Add(controllerPatience); time.Since(since) < time.Second; {
		if time.Now().After(giveUp) {
			c.t.Fatalf("the controllers are still writing after %s", controllerPatience)
		}
		time.Sleep(2 * pollEvery)
		if now := c.contents(); !maps.Equal(now, last) {
			last, since = now, time.Now()
		}
	}
}
