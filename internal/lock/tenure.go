package lock

import (
	"bytes"
	"context"
	"fmt"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/tools/leaderelection/resourcelock"

	"github.com/cozystack/cozymigrate/internal/kube"
)

// tenure watches client-go's election from between it and the Lease. The election alone notices a loss late,
// takes the Lease back silently after a pause, and retries a 403 for ever.
type tenure struct {
	resourcelock.Interface
	lock  *Lock
	began chan struct{}
	end   context.CancelCauseFunc

	// Only the election's goroutine touches these while it runs.
	tried      bool
	waitingFor string
	// waitingSince is when another holder was first seen, and lastSeen is the record as it was last read.
	waitingSince time.Time
	lastSeen     []byte

	mu    sync.Mutex
	until time.Time // zero until the Lease is ours
	lost  bool
}

func (t *tenure) Get(ctx context.Context) (*resourcelock.LeaderElectionRecord, []byte, error) {
	record, raw, err := t.Interface.Get(ctx)
	switch {
	case apierrors.IsNotFound(err) && t.inDoubt():
		t.lose() // Nothing shows who has held it meanwhile.
	case apierrors.IsNotFound(err): // The election creates it.
	case err != nil:
		t.giveUpUnlessHeld(err)
	case record.HolderIdentity == t.Identity():
	case t.held():
		t.lose()
	case record.HolderIdentity != "":
		t.waitFor(record.HolderIdentity, raw)
	}
	return record, raw, err
}

func (t *tenure) waitFor(holder string, record []byte) {
	if holder != t.waitingFor {
		t.waitingFor = holder
		t.lock.log.Info("waiting for the lock", "holder", holder)
	}
	if t.lastSeen == nil {
		t.waitingSince, t.lastSeen = time.Now(), record
	}
	renewed, waited := !bytes.Equal(record, t.lastSeen), time.Since(t.waitingSince)
	t.lastSeen = record
	if t.lock.YieldToLiveHolder && (renewed && waited > minWait || waited > maxWait) {
		t.end(fmt.Errorf("%w by %s", ErrBusy, holder))
	}
}

func (t *tenure) Create(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	return t.renew(func() error { return t.Interface.Create(ctx, record) })
}

func (t *tenure) Update(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	return t.renew(func() error { return t.Interface.Update(ctx, record) })
}

func (t *tenure) renew(write func() error) error {
	if err := t.check(); err != nil {
		return err
	}
	t.tried = true
	sent := time.Now()
	if err := write(); err != nil {
		if !apierrors.IsConflict(err) && !apierrors.IsAlreadyExists(err) {
			t.giveUpUnlessHeld(err)
		}
		return err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.until.IsZero() {
		close(t.began)
	}
	t.until = sent.Add(trustFor)
	return nil
}

// expire ends a tenure whose time is up, which stops even work that makes no requests. It returns when ctx ends.
func (t *tenure) expire(ctx context.Context) {
	for t.check() == nil {
		t.mu.Lock()
		limit := t.limit()
		t.mu.Unlock()
		if kube.Sleep(ctx, time.Until(limit)) != nil {
			return
		}
	}
}

// limit is when the tenure ends unless it is renewed. It needs t.mu to be held.
func (t *tenure) limit() time.Time {
	if t.lock.PauseInDoubt {
		return t.until.Add(maxDoubt)
	}
	return t.until
}

// inDoubt tells that the Lease was ours, and has not been renewed in time.
func (t *tenure) inDoubt() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return !t.until.IsZero() && !time.Now().Before(t.until)
}

// await returns nil only while the Lease is known to be ours.
func (t *tenure) await(ctx context.Context) error {
	for {
		doubt := t.inDoubt()
		if err := t.check(); err != nil || !doubt {
			return err
		}
		if kube.Sleep(ctx, 100*time.Millisecond) != nil {
			return fmt.Errorf("%s cannot be renewed, so the API server seems to be away", t.lock)
		}
	}
}

// check fails, and for good, once the Lease has had another holder or has been in doubt for too long.
func (t *tenure) check() error {
	t.mu.Lock()
	lost := t.lost || !t.until.IsZero() && !time.Now().Before(t.limit())
	t.mu.Unlock()
	if lost {
		t.lose()
		return ErrLost
	}
	return nil
}

func (t *tenure) lose() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.lost = true
	t.end(ErrLost)
}

func (t *tenure) held() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return !t.until.IsZero()
}

// giveUpUnlessHeld ends the wait: the transport has retried already. A holder goes on until its time is up.
func (t *tenure) giveUpUnlessHeld(err error) {
	if !t.held() {
		t.end(fmt.Errorf("%w; the namespace must exist (--namespace), "+
			"and the runner must be allowed to get, create and update the Lease", err))
	}
}
