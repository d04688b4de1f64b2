// Package kube makes Kubernetes clients that retry, keep to a rate, and write only where they are allowed to.
//
// What a request may do travels in its context, so one client serves both planning and applying.
package kube

import (
	"context"
	"net/http"
	"time"

	"k8s.io/client-go/rest"
)

// Grace is how long work in flight may go on after a run is told to stop.
const Grace = 20 * time.Second

const defaultPatience = 15 * time.Second

type (
	writableKey struct{}
	guardKey    struct{}
	patienceKey struct{}
)

// Writable lets requests change the cluster. Without it they cannot.
func Writable(ctx context.Context) context.Context {
	return context.WithValue(ctx, writableKey{}, true)
}

// ReadOnly undoes Writable.
func ReadOnly(ctx context.Context) context.Context {
	return context.WithValue(ctx, writableKey{}, false)
}

// Guarded makes every request ask guard, after any that ctx has already, and fail with its error.
func Guarded(ctx context.Context, guard func() error) context.Context {
	return context.WithValue(ctx, guardKey{}, func() error {
		if err := Guard(ctx); err != nil {
			return err
		}
		return guard()
	})
}

// Guard returns the error that would now stop a request made with ctx.
func Guard(ctx context.Context) error {
	if guard, ok := ctx.Value(guardKey{}).(func() error); ok {
		return guard()
	}
	return nil
}

// WithPatience sets for how long a request is retried after transient errors. Zero means one attempt.
func WithPatience(ctx context.Context, patience time.Duration) context.Context {
	return context.WithValue(ctx, patienceKey{}, patience)
}

func patience(ctx context.Context) time.Duration {
	if patience, ok := ctx.Value(patienceKey{}).(time.Duration); ok {
		return patience
	}
	return defaultPatience
}

// Outlast returns a context that ends only some grace after ctx does, for steps that should not stop half-way.
func Outlast(ctx context.Context, grace time.Duration) (context.Context, context.CancelFunc) {
	late, cancel := context.WithCancelCause(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() {
		_ = Sleep(late, grace) // cut short only when late has ended anyway
		cancel(context.Cause(ctx))
	})
	return late, func() {
		stop()
		cancel(nil)
	}
}

// Sleep waits for d, or returns the cause of ctx ending.
func Sleep(ctx context.Context, d time.Duration) error {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-timer.C:
		return nil
	}
}

// Bind returns a copy of cfg whose requests all act as if they were made with ctx. It is for libraries that take no
// context, or make their own.
func Bind(ctx context.Context, cfg *rest.Config) *rest.Config {
	cfg = rest.CopyConfig(cfg)
	cfg.Wrap(func(next http.RoundTripper) http.RoundTripper { return bound{ctx, next} })
	return cfg
}

type bound struct {
	ctx  context.Context
	next http.RoundTripper
}

func (b bound) RoundTrip(req *http.Request) (*http.Response, error) {
	// The request ends with either context, and has the values of the bound one.
	ctx, cancel := context.WithCancel(b.ctx)
	context.AfterFunc(req.Context(), cancel)
	return b.next.RoundTrip(req.WithContext(ctx))
}

// Unforeseen is the error of a dry run for what it cannot know. Its text completes "the plan cannot tell".
type Unforeseen string

func (u Unforeseen) Error() string { return "a plan cannot tell " + string(u) }
