package rebind

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cozystack/cozymigrate/internal/kube"
	"github.com/cozystack/cozymigrate/runner"
)

const (
	// ownPatience bounds the retries of a run that has no deadline.
	ownPatience = 5 * time.Minute
	// inheritedPatience bounds the retries for what an earlier run left, whose cause has had time to pass already.
	inheritedPatience = 3 * time.Second
	// retryGrace lets a retry that is getting somewhere finish after the run is told to stop.
	retryGrace = 2 * time.Second
)

// rescue is the bringing back of one claim or workload.
type rescue struct {
	subject runner.Subject
	// attempt can be repeated. Any error but pending work with a code that is not urgent means "still down".
	attempt func(context.Context) error
	// grace is for the first attempt, as in cluster.outlast.
	grace time.Duration
	// limit is set for what an earlier run took down. It bounds all attempts together.
	limit time.Duration
}

// persist keeps trying until the subject is back or the time is up, and holds the brake meanwhile.
// What is still down then is urgent.
func (c *cluster) persist(ctx context.Context, r rescue) error {
	first, cancelFirst := c.outlast(ctx, r.grace)
	defer cancelFirst()
	if r.limit > 0 {
		var cancel context.CancelFunc
		first, cancel = context.WithTimeoutCause(first, r.limit, errRecoveryTime)
		defer cancel()
	}
	err := r.attempt(first)
	if !isDown(err) {
		return err
	}

	c.log.Warn("stuck; no new move starts here until it is back", "object", r.subject, "cause", err)
	c.brake.press(r.subject)
	ctx, cancel := c.retryContext(ctx, r)
	defer cancel()
	for pause := 250 * time.Millisecond; kube.Sleep(ctx, pause) == nil; pause = min(2*pause, 3*time.Second) {
		late, cancel := kube.Outlast(ctx, retryGrace)
		latest := r.attempt(late)
		cutShort := late.Err() != nil
		cancel()
		if !isDown(latest) {
			c.brake.release(r.subject)
			return latest
		}
		if !cutShort { // Otherwise the error says no more than that the time is up.
			err = latest
		}
	}
	c.brake.lock(r.subject)
	if lost := c.checkRunLock(); lost != nil {
		return lost // This run fails as if it were killed. Its successor may have brought the subject back already.
	}
	return r.urgent(err)
}

var errRecoveryTime = errors.New("the time for recovery was up")

func (c *cluster) retryContext(ctx context.Context, r rescue) (context.Context, context.CancelFunc) {
	if r.limit > 0 {
		return context.WithTimeoutCause(ctx, min(r.limit, inheritedPatience), errRecoveryTime)
	}
	if _, bounded := ctx.Deadline(); bounded {
		return context.WithCancel(ctx)
	}
	if givenUp, _ := c.brake.check(); givenUp { // The run has used up its patience already.
		return context.WithTimeout(ctx, inheritedPatience)
	}
	return context.WithTimeout(ctx, ownPatience)
}

func (r rescue) urgent(err error) error {
	why := runner.Pending{
		Reason: "it is not back yet: " + err.Error(),
		Remedy: "its journal holds the way back; remove the cause and run again",
	}
	if known, ok := errors.AsType[*runner.Pending](err); ok {
		why = *known
	}
	why.Code = runner.CodeLeftDown
	if r.limit > 0 {
		why.Code = runner.CodeStillDown
	}
	return &why
}

func isDown(err error) bool {
	return err != nil && (codeOf(err) == "" || codeOf(err).Urgent())
}

// brake keeps new moves from starting in a cluster where something is down.
type brake struct {
	mu     sync.Mutex
	stuck  []runner.Subject
	locked bool // Something was given up on, so the brake stays on.

	// surprised says that the server refused what a dry run had passed, so the plan's dry runs are out of date.
	surprised atomic.Bool
}

func (b *brake) press(subject runner.Subject) {
	b.surprised.Store(true)
	b.mu.Lock()
	defer b.mu.Unlock()
	b.stuck = append(b.stuck, subject)
}

func (b *brake) release(subject runner.Subject) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.stuck = slices.DeleteFunc(b.stuck, func(s runner.Subject) bool { return s == subject })
}

func (b *brake) lock(subject runner.Subject) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.stuck, b.locked = slices.Insert(b.stuck, 0, subject), true
}

// check returns an error while the brake is on, and tells whether it is on for good.
func (b *brake) check() (locked bool, err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.stuck) == 0 {
		return false, nil
	}
	return b.locked, pending(runner.CodeHeldBack, "resolve that first", "not started, because %s is down", b.stuck[0])
}

// await returns nil once a new move may start.
func (b *brake) await(ctx context.Context) error {
	for {
		locked, err := b.check()
		if err == nil {
			return context.Cause(ctx)
		}
		if locked || kube.Sleep(ctx, 100*time.Millisecond) != nil {
			return err
		}
	}
}

// turns keeps work on related objects from overlapping.
type turns struct {
	taken sync.Map // from the name of a subject to a channel with room for one
}

// take waits until no other work has any of the subjects. Taking them in order rules out a deadlock.
func (t *turns) take(ctx context.Context, subjects []runner.Subject) (done func(), err error) {
	names := make([]string, len(subjects))
	for i, subject := range subjects {
		names[i] = subject.String()
	}
	slices.Sort(names)

	var held []chan struct{}
	done = func() {
		for _, turn := range held {
			<-turn
		}
	}
	for _, name := range slices.Compact(names) {
		stored, _ := t.taken.LoadOrStore(name, make(chan struct{}, 1))
		turn := stored.(chan struct{})
		select {
		case turn <- struct{}{}:
			held = append(held, turn)
		case <-ctx.Done():
			done()
			return nil, context.Cause(ctx)
		}
	}
	return done, nil
}
