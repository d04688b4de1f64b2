// Package engine runs a sequence of migrations: it keeps the counter, the lock and the history, and knows no
// particular migration. Package apply carries out each one.
package engine

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/cozystack/cozymigrate/internal/kube"
	"github.com/cozystack/cozymigrate/internal/lock"
	"github.com/cozystack/cozymigrate/runner"
	"github.com/cozystack/cozymigrate/runner/internal/apply"
	"github.com/cozystack/cozymigrate/runner/internal/fleet"
	"github.com/cozystack/cozymigrate/runner/internal/history"
	"github.com/cozystack/cozymigrate/runner/internal/preview"
	"github.com/cozystack/cozymigrate/runner/internal/status"
)

var (
	// ErrPending ends a strict run that has pending work.
	ErrPending = errors.New("work is pending, and --strict is set")
	// ErrLeftDown ends a run that took something down and could not bring it back.
	ErrLeftDown = errors.New("this run took something down and could not bring it back")
)

// UsageError is a mistake in the command line or in the migrations, which no retry can cure.
type UsageError struct{ Err error }

func (e UsageError) Error() string { return e.Err.Error() }

func (e UsageError) Unwrap() error { return e.Err }

const requestTimeout = time.Minute

// Settings say where the counter is, which migrations there are, and how to run them.
type Settings struct {
	Config               *rest.Config
	Namespace, ConfigMap string
	Catalog
	Choice Choice
	// Check, if set, is what `up` does last, whatever the counter says.
	Check *Check

	// MigrateIfMissing starts at the first migration where there is neither a counter nor a history.
	// Without it, that is a fresh install.
	MigrateIfMissing bool
	// CounterLabels go on a counter that the engine creates.
	CounterLabels map[string]string

	Strict, DryRun bool
	Concurrency    int
	QPS            float32
	Tenants        fleet.Options
	Log            *slog.Logger
	Progress       runner.Progress
	// Confirm asks a person a question. It is nil if there is nobody to ask.
	Confirm func(ctx context.Context, question string) bool
}

// Check is a job that is due in every run.
type Check struct {
	runner.Migration
	// Twin tells a numbered migration that does the same work. The check then runs in its place, under its number.
	Twin func(runner.Migration) bool
}

// Engine works on one counter.
type Engine struct {
	Settings
	// Env is what migrations get.
	Env *runner.Env
	// Unlimited is a client that --qps does not limit, so that locks and records never queue behind the work.
	Unlimited kubernetes.Interface

	picture    *preview.Picture // nil unless this is a dry run
	configMaps history.ConfigMaps
	lock       locker
	publisher  publisher
}

// locker and publisher are, with history.ConfigMaps, all that the engine itself needs of a cluster.
type (
	locker interface {
		Hold(ctx context.Context, work func(context.Context) error) error
		Confirm(context.Context) error
		Holder(context.Context) (holder string, expired bool, err error)
		Identity() string
	}
	publisher interface {
		Announce(context.Context, status.Event)
		Publish(ctx context.Context, s *status.Status, running string)
	}
)

// New makes an engine. It sends no request.
func New(s Settings) (*Engine, error) {
	env := &runner.Env{
		Config:    kube.Configure(s.Config, kube.Limits{QPS: s.QPS, Timeout: requestTimeout}),
		Namespace: s.Namespace, Counter: s.ConfigMap, Concurrency: s.Concurrency, QPS: s.QPS,
		Log: s.Log, Progress: s.Progress, DryRun: s.DryRun,
	}
	var picture *preview.Picture
	if s.DryRun {
		picture = &preview.Picture{}
		env.Config = picture.Wrap(env.Config, "")
	}
	var err error
	if env.Client, env.Dynamic, err = kube.Clients(env.Config); err != nil {
		return nil, err
	}
	typed, untyped, err := kube.Clients(kube.Configure(s.Config, kube.Limits{Timeout: requestTimeout}))
	if err != nil {
		return nil, err
	}
	return &Engine{
		Settings: s, Env: env, Unlimited: typed, picture: picture,
		configMaps: typed.CoreV1().ConfigMaps(s.Namespace),
		lock:       lock.New(typed, s.Namespace, s.ConfigMap+"-lock", s.Log),
		publisher: status.Publisher{
			Client: typed, Dynamic: untyped, Namespace: s.Namespace, Name: s.ConfigMap, Log: s.Log,
		},
	}, nil
}

// Alone runs a job that has nothing to do with the counter, with no lock and no history.
func (e *Engine) Alone(ctx context.Context, m runner.Migration) (apply.Result, error) {
	m.From, m.Deferrable = apply.Unnumbered, true
	result, err := execute(ctx, apply.Job{Migration: m, Env: e.Env, Picture: e.picture}, e.Tenants)
	return result, e.verdict(err, result)
}

// execute carries out a job in this cluster, or in each tenant.
func execute(ctx context.Context, job apply.Job, tenants fleet.Options) (apply.Result, error) {
	if job.Migration.InTenants {
		return fleet.Run(ctx, job, tenants)
	}
	return apply.Run(ctx, job)
}

// verdict is the error that ends a run: something left down counts most, then a failure, then pending work.
func (e *Engine) verdict(failure error, results ...apply.Result) error {
	for _, result := range results {
		for _, item := range result.Changes {
			if item.Code == runner.CodeLeftDown && !e.DryRun {
				return errors.Join(leftDown{item}, failure)
			}
		}
	}
	if failure != nil {
		return failure
	}
	for _, result := range results {
		if e.stopsAt(result) {
			return ErrPending
		}
	}
	return nil
}

// stopsAt tells whether a result has pending work that a strict run does not pass.
func (e *Engine) stopsAt(result apply.Result) bool { return e.Strict && outstanding(result.Pending()) }

// outstanding tells whether some of the pending items are of a kind that can fail a run.
func outstanding(items []apply.Item) bool {
	for _, item := range items {
		if !item.Code.Tolerated() {
			return true
		}
	}
	return false
}

type leftDown struct{ item apply.Item }

func (e leftDown) Error() string { return ErrLeftDown.Error() + ": " + e.item.Problem() }

func (leftDown) Unwrap() error { return ErrLeftDown }
