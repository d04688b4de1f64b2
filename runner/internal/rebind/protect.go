package rebind

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/cozystack/cozymigrate/internal/kube"
)

// These decide when a claim is guarded, and what it means if it cannot be.

// protect guards a candidate's name. Where the cluster cannot do that, only a claim that nothing is known to create
// may move.
func (c *cluster) protect(ctx context.Context, m *candidate) error {
	intruder := successorOf(m.claim, m.to)
	delete(intruder.Annotations, markAnnotation)
	since, err := c.guards.raise(ctx, intruder)
	switch {
	case err == nil && m.creator != "":
		return kube.Sleep(ctx, guardSpread-time.Since(since))
	case !errors.Is(err, errNoGuards):
		return err
	case m.creator == "":
		return nil
	}
	return pending(codeUnguarded,
		"let the runner create ValidatingAdmissionPolicies, which need Kubernetes 1.30, then run again",
		"%s could create an empty PVC named %s while it is away, and %v", m.creator, m.claim.Name, err)
}

// firstIdle carries the first claim that the plan finds ready to move with no restart.
type firstIdle chan *candidate

func (f firstIdle) offer(m *candidate) {
	select {
	case f <- m:
	default:
	}
}

// protectEarly guards that claim while the plan's other dry runs go on, since the API server takes up to a second to
// enforce a policy. The function that it returns waits until it can write no more.
func (c *cluster) protectEarly(ctx context.Context) (stop func()) {
	if c.env.Tenant != nil { // A tenant is not written to before its turn, which comes with its first change.
		return func() {}
	}
	stopped := make(chan struct{})
	var protecting sync.WaitGroup
	protecting.Go(func() {
		select {
		case m := <-c.firstIdle:
			if _, braked := c.brake.check(); braked == nil {
				_ = c.protect(ctx, m) // Its move does this again, and meets any error then.
			}
		case <-stopped:
		}
	})
	return func() {
		close(stopped)
		protecting.Wait()
	}
}
