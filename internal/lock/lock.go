// Package lock runs work while holding a Lease, and stops the work's requests the moment the Lease is in doubt.
package lock

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	"k8s.io/client-go/util/retry"
	"k8s.io/klog/v2"

	"github.com/cozystack/cozymigrate/internal/kube"
)

const (
	leaseDuration = 15 * time.Second
	// trustFor is shorter than the lease, so a holder gives up before anyone can take over.
	trustFor   = 10 * time.Second
	renewEvery = time.Second
	// maxDoubt bounds the pause of PauseInDoubt.
	maxDoubt = 5 * time.Minute
	// YieldToLiveHolder waits at least minWait, since a holder may be about to finish, and at most maxWait, since a
	// Lease can claim any duration.
	minWait = 3 * time.Second
	maxWait = time.Minute
)

// ErrLost is the cause with which work is stopped when the Lease could not be kept.
var ErrLost = errors.New("lost the lock, so another runner may have taken over; run again to finish what is left")

// ErrBusy is the error of YieldToLiveHolder.
var ErrBusy = errors.New("it is held")

// Lock is a Lease that expires by itself. Waiting for it compares no clocks: it has expired once this process has
// seen it unchanged for its duration.
type Lock struct {
	// PauseInDoubt makes the work's requests wait while the Lease cannot be renewed, instead of ending the work.
	// They go on if the Lease turns out to have had no other holder. It is for work that outlasts an outage.
	PauseInDoubt bool
	// YieldToLiveHolder makes Hold give up with ErrBusy when it sees that another holder keeps renewing the Lease.
	YieldToLiveHolder bool

	client          kubernetes.Interface
	namespace, name string
	identity        string
	log             *slog.Logger
}

// New names a Lease. The client should have no rate limit, or a busy run could starve its own renewals.
func New(client kubernetes.Interface, namespace, name string, log *slog.Logger) *Lock {
	host, _ := os.Hostname() // only a hint for people; the suffix makes it unique
	identity := host + "_" + strings.ToLower(rand.Text()[:8])
	return &Lock{client: client, namespace: namespace, name: name, identity: identity, log: log}
}

// Identity is this process's name as a holder.
func (l *Lock) Identity() string { return l.identity }

// Hold waits for the Lease, calls work, and frees the Lease. It keeps renewing after ctx ends, until work returns.
// Once the Lease is lost, work's context ends with ErrLost and requests made with it fail, even detached ones.
func (l *Lock) Hold(ctx context.Context, work func(context.Context) error) error {
	workCtx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	tenure := &tenure{lock: l, end: stop, began: make(chan struct{}), Interface: &resourcelock.LeaseLock{
		LeaseMeta:  metav1.ObjectMeta{Namespace: l.namespace, Name: l.name},
		Client:     l.client.CoordinationV1(),
		LockConfig: resourcelock.ResourceLockConfig{Identity: l.identity},
	}}
	elector, err := leaderelection.NewLeaderElector(leaderelection.LeaderElectionConfig{
		Lock: tenure, LeaseDuration: leaseDuration, RenewDeadline: trustFor, RetryPeriod: renewEvery,
		Callbacks: leaderelection.LeaderCallbacks{OnStartedLeading: func(context.Context) {},
			OnStoppedLeading: func() {}},
	})
	if err != nil {
		return err
	}

	electing, resign := context.WithCancel(kube.Writable(context.WithoutCancel(ctx)))
	resigned := make(chan struct{})
	go func() {
		defer close(resigned)
		// An election ends when renewals have failed for a while. It is silent, since the tenure reports what matters.
		for electing.Err() == nil && tenure.check() == nil {
			elector.Run(klog.NewContext(electing, klog.Logger{}))
		}
	}()
	defer func() {
		resign()
		<-resigned
		if tenure.tried {
			l.release(ctx)
		}
	}()

	select {
	case <-tenure.began:
		go tenure.expire(electing)
		return work(kube.Guarded(workCtx, func() error {
			if err := tenure.await(workCtx); err != nil {
				return err
			}
			return kube.Guard(ctx) // The caller may hold a lock of its own.
		}))
	case <-workCtx.Done():
		return fmt.Errorf("waiting for %s: %w", l, context.Cause(workCtx))
	}
}

// Confirm asks the server whether this process still holds the Lease.
func (l *Lock) Confirm(ctx context.Context) error {
	holder, _, err := l.Holder(ctx)
	if err == nil && holder != l.identity {
		return ErrLost
	}
	return err
}

// Holder returns the holder that the Lease names, if any, and whether its time has run out by this machine's clock.
// That is only good for display.
func (l *Lock) Holder(ctx context.Context) (holder string, expired bool, err error) {
	lease, err := kube.Get(ctx, l.client.CoordinationV1().Leases(l.namespace).Get, l.name)
	if err != nil {
		return "", false, fmt.Errorf("%s: %w", l, err)
	}
	if lease == nil {
		return "", false, nil
	}
	record := resourcelock.LeaseSpecToLeaderElectionRecord(&lease.Spec)
	duration := time.Duration(record.LeaseDurationSeconds) * time.Second
	return record.HolderIdentity, time.Since(record.RenewTime.Time) > duration, nil
}

// release is our own, because client-go's trusts its last look at the Lease and can free a successor's.
func (l *Lock) release(ctx context.Context) {
	ctx, cancel := context.WithTimeout(kube.Writable(context.WithoutCancel(ctx)), 3*time.Second)
	defer cancel()
	leases := l.client.CoordinationV1().Leases(l.namespace)
	err := retry.RetryOnConflict(kube.Conflicts, func() error {
		lease, err := leases.Get(ctx, l.name, metav1.GetOptions{})
		if err != nil || lease.Spec.HolderIdentity == nil || *lease.Spec.HolderIdentity != l.identity {
			return err
		}
		lease.Spec.HolderIdentity = nil
		_, err = leases.Update(ctx, lease, metav1.UpdateOptions{})
		return err
	})
	if err != nil && !apierrors.IsNotFound(err) {
		l.log.Warn("could not free the lock; it expires by itself", "after", leaseDuration, "error", err)
	}
}

func (l *Lock) String() string { return "Lease/" + l.namespace + "/" + l.name }
