package lock

import (
	"context"
	"fmt"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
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

	mu    sync.Mutex
	until time.Time // zero until the Lease is ours
	lost  bool
}

func (t *tenure) Get(ctx context.Context) (*resourcelock.LeaderElectionRecord, []byte, error) {
	record, raw, err := t.Interface.Get(ctx)
	switch {
	case apierrors.IsNotFound(err): // the election creates it
	case err != nil:
		t.giveUpUnlessHeld(err)
	case record.HolderIdentity == t.Identity():
	case t.held():
		t.lose()
	case record.HolderIdentity != "" && record.HolderIdentity != t.waitingFor:
		t.waitingFor = record.HolderIdentity
		t.lock.log.Info("waiting for the lock", "holder", t.waitingFor)
	}
	return record, raw, err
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
	time.AfterFunc(time.Until(t.until), func() { _ = t.check() }) // stops work that makes no requests
	return nil
}

// check fails from the first moment the Lease is not known to be ours, and for good.
func (t *tenure) check() error {
	t.mu.Lock()
	lost := t.lost || !t.until.IsZero() && !time.Now().Before(t.until)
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
		t.end(fmt.Errorf("%w; the namespace must exist (--namespace), and the runner must be allowed to get, create and update the Lease", err))
	}
}
