// Package rebind moves bound claims to another storage class, on the same volumes. It moves no data.
//
// A claim's class is immutable, so the claim is deleted and made again. There are three parts:
//
//   - The planner (plan.go) only reads. It decides which claims can move, and with which restarts.
//   - The mover (move.go) takes one unused claim through its journalled steps.
//   - The restarter (restart.go) stops a workload, has its claims moved, and brings it back.
//
// Recovery (recover.go) hands the journals of earlier runs to the last two. docs/rebinding.md has the steps, and why
// each is safe to be killed at.
package rebind

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/kubernetes"

	"github.com/cozystack/cozymigrate/internal/kube"
	"github.com/cozystack/cozymigrate/internal/lock"
	"github.com/cozystack/cozymigrate/runner"
)

const (
	// OptOutAnnotation leaves alone the claims of a tenant, a namespace or a claim on which it is "true".
	OptOutAnnotation = kube.Prefix + "skip-rebind"
	// DefaultClass is the target that stands for the cluster's default class.
	DefaultClass = "@default"

	// leaseName is held by every run that writes, since a second one would take its journals for a dead run's.
	leaseName = "cozymigrate-rebind"

	// maxInFlight keeps within a controller manager's default 20 requests a second. More claims at once would finish
	// no sooner, and each would be unusable for longer.
	maxInFlight = 4
)

// wholeCluster is the subject of what concerns no single object.
var wholeCluster = runner.Subject{Kind: "Cluster"}

// OptedOut reads OptOutAnnotation, also in the form that Cozystack gives an app's annotations on its HelmRelease.
func OptedOut(object metav1.Object) bool {
	annotations := object.GetAnnotations()
	return annotations[OptOutAnnotation] == "true" || annotations["apps.cozystack.io-"+OptOutAnnotation] == "true"
}

// Options say which claims move where. volumes.Rebinding describes them.
type Options struct {
	From         string
	Target       func(context.Context, *corev1.PersistentVolume) (string, error)
	Namespace    string
	Selector     labels.Selector
	Restart      bool
	MoveDeclared bool
}

// Plan returns all the work in a cluster as one change: first what earlier runs began, then the new moves.
func Plan(env *runner.Env, opts Options) runner.Change {
	return runner.Change{Subject: wholeCluster, Key: "rebind", Once: true,
		Plan: func(ctx context.Context) ([]runner.Change, error) {
			c := newCluster(env, opts)
			p := &planner{cluster: c}
			moves := runner.Change{Subject: wholeCluster, Width: maxInFlight, Plan: p.plan}
			left, err := c.findLeftovers(ctx)
			if err != nil {
				return nil, err
			}
			// A cluster with nothing to do gets no write, not even for the Lease.
			if left.none() {
				if changes, idle, err := p.planIfIdle(ctx); idle || err != nil {
					return changes, err
				}
			}
			return []runner.Change{c.underLease(left, moves)}, nil
		}}
}

// Recover returns the change that only finishes what earlier runs began.
func Recover(env *runner.Env, opts Options) runner.Change {
	return runner.Change{Subject: wholeCluster, Key: "recover", Once: true,
		Plan: func(ctx context.Context) ([]runner.Change, error) {
			c := newCluster(env, opts)
			left, err := c.findLeftovers(ctx)
			if err != nil || left.none() {
				return nil, err
			}
			return []runner.Change{c.underLease(left, runner.Change{})}, nil
		}}
}

// cluster is what the parts share during one visit to one cluster.
type cluster struct {
	Options
	env    *runner.Env
	client kubernetes.Interface
	log    *slog.Logger

	objects *objects
	access  *access
	guards  *guards
	brake   brake
	turns   turns
	pace    pace

	firstIdle   firstIdle
	trialMu     sync.Mutex
	latestTrial *trial

	// untouched counts the journals of earlier runs that recovery has yet to take up.
	untouched atomic.Int32
	// checkRunLock fails once the run has lost a lock of its own, beside this cluster's Lease.
	checkRunLock func() error
	// stoppedAt is when the visit was told to stop, if it was.
	stoppedAt atomic.Pointer[time.Time]
}

func newCluster(env *runner.Env, opts Options) *cluster {
	if opts.Selector == nil {
		opts.Selector = labels.Everything()
	}
	return &cluster{
		Options: opts, env: env, client: env.Client, log: env.Log, firstIdle: make(firstIdle, 1),
		objects: &objects{client: env.Client}, access: &access{client: env.Client}, guards: newGuards(env.Client),
	}
}

// underLease returns the group that takes the Lease, looks again for what earlier runs left, finishes that, and then
// goes on to next.
func (c *cluster) underLease(seen leftovers, next runner.Change) runner.Change {
	return runner.Change{
		Subject: wholeCluster, Once: true,
		Plan: func(ctx context.Context) ([]runner.Change, error) { return c.planRecovery(ctx, next) },
		Around: func(ctx context.Context, work func(context.Context) error) error {
			c.checkRunLock = func() error { return kube.Guard(ctx) }
			lease := lock.New(c.client, metav1.NamespaceSystem, leaseName, c.log)
			lease.PauseInDoubt, lease.YieldToLiveHolder = true, c.env.Tenant != nil
			err := lease.Hold(ctx, func(ctx context.Context) error {
				defer context.AfterFunc(ctx, func() { c.stoppedAt.Store(new(time.Now())) })()
				stopProtecting := c.protectEarly(ctx)
				err := work(ctx)
				stopProtecting()
				if err == nil && ctx.Err() != nil && c.untouched.Load() > 0 {
					err = notRecovered(context.Cause(ctx))
				}
				untidy := c.tidyGuards(ctx)
				return firstError(err, untidy)
			})
			return c.explainVisit(err, seen)
		},
	}
}

// explainVisit words an error that concerns the visit as a whole.
func (c *cluster) explainVisit(err error, seen leftovers) error {
	switch {
	case errors.Is(err, lock.ErrBusy):
		return pending(codeLocked, awaitIt, "the rebind command is at work there, or another runner is: %v", err)
	case err != nil && seen.journals() > 0 && !c.guards.knowsNeeds():
		return notRecovered(err)
	}
	return err
}

func notRecovered(cause error) error {
	return pending(runner.CodeStillDown, "remove the cause and run again",
		"an earlier run left PVCs or workloads half-way, and this one could not get to them: %v", cause)
}

func (c *cluster) tidyGuards(ctx context.Context) error {
	ctx, cancel := c.outlast(ctx, tidyGrace)
	defer cancel()
	if err := c.guards.tidy(ctx); err != nil {
		return pending(codeUnfinished, "run again", "%v", err)
	}
	return nil
}

// These are the times, from the moment that a run is told to stop, by which each step has to end.
const (
	moveGrace    = kube.Grace
	restoreGrace = moveGrace + 3*time.Second
	tidyGrace    = restoreGrace + 2*time.Second
)

// outlast returns a context for a step that should not stop half-way. It ends some grace after the visit was told to
// stop, however late the step begins.
func (c *cluster) outlast(ctx context.Context, grace time.Duration) (context.Context, context.CancelFunc) {
	if at := c.stoppedAt.Load(); at != nil {
		grace -= time.Since(*at)
	}
	return kube.Outlast(ctx, grace)
}

func subjectOf(kind string, object metav1.Object) runner.Subject {
	return runner.Subject{Kind: kind, Namespace: object.GetNamespace(), Name: object.GetName()}
}

func claimSubject(claim metav1.Object) runner.Subject { return subjectOf(kindClaim, claim) }
