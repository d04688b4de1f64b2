// Package rebind moves bound claims to another storage class, on the same volumes. It moves no data.
//
// A claim's class is immutable, so the claim is deleted and made again. docs/rebinding.md has the steps,
// and why each is safe to be killed at.
package rebind

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/kubernetes"

	"github.com/cozystack/cozymigrate/internal/kube"
	"github.com/cozystack/cozymigrate/internal/lock"
	"github.com/cozystack/cozymigrate/runner"
)

// OptOutAnnotation leaves alone the claims of a tenant, a namespace or a claim on which it is "true".
const OptOutAnnotation = kube.Prefix + "skip-rebind"

// OptedOut reads OptOutAnnotation.
func OptedOut(object metav1.Object) bool {
	annotations := object.GetAnnotations()
	return annotations[OptOutAnnotation] == "true" || annotations["apps.cozystack.io-"+OptOutAnnotation] == "true"
}

// DefaultClass is the target that stands for the cluster's default class.
const DefaultClass = "@default"

// maxInFlight keeps within a controller manager's default 20 requests a second. More claims at once would
// finish no sooner, and each would be unusable for longer.
const maxInFlight = 4

const goOn = "run again: it goes on from where it stopped"

// Lock is the Lease that the rebind command holds: a second run would take its journals for a dead run's.
func Lock(client kubernetes.Interface, log *slog.Logger) *lock.Lock {
	return lock.New(client, metav1.NamespaceSystem, "cozymigrate-rebind", log)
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

// Plan returns all the work in a cluster as one change.
func Plan(env *runner.Env, opts Options) runner.Change {
	c := newCluster(env, opts)
	return c.recoverThen(runner.Change{Plan: c.planMoves})
}

// Recover returns the change that finishes what earlier runs began.
func Recover(env *runner.Env, opts Options) runner.Change {
	return newCluster(env, opts).recoverThen(runner.Change{})
}

// Cluster is the rebinding of one cluster in one run.
type Cluster struct {
	Options
	Client      kubernetes.Interface
	Cluster     string
	Concurrency int
	slots       chan struct{}

	waitedForClass bool
	resumed        map[string]bool      // volumes whose journal this run took up
	followers      map[string]*follower // by namespace
	halfDone       sync.Map             // of runner.Subject → error, for what this run could not finish
	access         sync.Map             // of permission → func() error
}

func newCluster(env *runner.Env, opts Options) *Cluster {
	if opts.Selector == nil {
		opts.Selector = labels.Everything()
	}
	c := &Cluster{
		Options: opts, Client: env.Client, Concurrency: env.Concurrency,
		slots: make(chan struct{}, min(env.Concurrency, maxInFlight)), resumed: map[string]bool{}, followers: map[string]*follower{},
	}
	if env.Tenant != nil {
		c.Cluster = env.Tenant.Namespace + "/" + env.Tenant.Name
	}
	return c
}

// recoverThen returns the change that finishes what earlier runs left half-done, and only then handles next.
// Claims come back before their workloads do, or a StatefulSet would make itself empty ones.
func (c *Cluster) recoverThen(next runner.Change) runner.Change {
	next.Subject = runner.Subject{Cluster: c.Cluster, Kind: "Cluster"}
	for _, find := range []func(context.Context) ([]runner.Change, error){c.unfinishedWorkloads, c.unfinishedClaims} {
		then := next
		next = runner.Change{Subject: next.Subject, Once: true, Plan: func(ctx context.Context) ([]runner.Change, error) {
			unfinished, err := find(ctx)
			return append(unfinished, then), c.unreadable(ctx, err)
		}}
	}
	return next
}

func (c *Cluster) subject(kind string, object metav1.Object) runner.Subject {
	return runner.Subject{Cluster: c.Cluster, Kind: kind, Namespace: object.GetNamespace(), Name: object.GetName()}
}

func (c *Cluster) claimSubject(claim metav1.Object) runner.Subject {
	return c.subject("PersistentVolumeClaim", claim)
}

// change makes a piece of work that takes a slot, and whose errors concern its subject alone.
func (c *Cluster) change(subject runner.Subject, action string, apply func(context.Context) error) runner.Change {
	return runner.Change{Subject: subject, Action: action, Independent: true, Apply: func(ctx context.Context) error {
		select {
		case c.slots <- struct{}{}:
			defer func() { <-c.slots }()
			return confine(ctx, apply(ctx), goOn)
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}}
}

// track remembers how work with a journal ended, because a later plan cannot see a claim or a set that is away.
func (c *Cluster) track(subject runner.Subject, err error) error {
	if err == nil || errors.Is(err, errUndone) {
		c.halfDone.Delete(subject)
	} else {
		c.halfDone.Store(subject, confine(context.Background(), err, goOn))
	}
	return err
}

func (c *Cluster) tracked() (changes []runner.Change) {
	for subject, err := range c.halfDone.Range {
		changes = append(changes, runner.Change{Subject: subject.(runner.Subject), Independent: true, Err: err.(error)})
	}
	return changes
}

// unreadable judges an error in reading the cluster as a whole.
func (c *Cluster) unreadable(ctx context.Context, err error) error {
	if c.Cluster == "" {
		return err
	}
	return confine(ctx, err, "check the tenant's API server and the rights of its kubeconfig, then run again")
}

func confine(ctx context.Context, err error, remedy string) error {
	if _, known := errors.AsType[*runner.Pending](err); known || err == nil || ctx.Err() != nil && errors.Is(err, context.Cause(ctx)) {
		return err
	}
	return &runner.Pending{Reason: err.Error(), Remedy: remedy}
}

func pending(remedy, format string, args ...any) error {
	return &runner.Pending{Reason: fmt.Sprintf(format, args...), Remedy: remedy}
}
