// Package engine runs migrations: it keeps the counter, the lock and the history, and knows no particular migration.
package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/cozystack/cozymigrate/internal/kube"
	"github.com/cozystack/cozymigrate/internal/lock"
	"github.com/cozystack/cozymigrate/runner"
)

var (
	// ErrDeadline is the cause to give a context whose time is up. Any other cause is an interruption.
	ErrDeadline = errors.New("the deadline came (--timeout)")
	// ErrPending ends a strict run that has pending work.
	ErrPending = errors.New("work is pending, and --strict is set")
)

// Step is a migration in the sequence.
type Step struct {
	runner.Migration
	// Script says that the step may write the counter itself.
	Script bool
}

// unnumbered is the From of a step outside the sequence.
const unnumbered = -1

// Sequence orders Go migrations and scripts as one list. Only scripts may fill a gap between Go migrations.
func Sequence(migrations, scripts []runner.Migration) ([]Step, error) {
	var steps []Step
	for i, m := range slices.Concat(migrations, scripts) {
		if m.From < 0 || m.Name == "" || m.Plan == nil {
			return nil, fmt.Errorf("%s needs a Name, a Plan and a From of zero or more", Label(m.From, m.Name))
		}
		step := Step{m, i >= len(migrations)}
		if other, taken := find(steps, m.From); taken {
			remedy := "renumber one"
			if step.Script {
				remedy = "remove the script, or turn the Go migrations off with --no-builtin"
			}
			return nil, fmt.Errorf("migration %d is both %s and %s; %s", m.From, other.Name, m.Name, remedy)
		}
		steps = append(steps, step)
	}
	slices.SortFunc(steps, func(a, b Step) int { return cmp.Compare(a.From, b.From) })
	builtin := func(s Step) bool { return !s.Script }
	for i := 1; i < len(steps); i++ {
		if missing := steps[i-1].From + 1; steps[i].From != missing && slices.ContainsFunc(steps[:i], builtin) && slices.ContainsFunc(steps[i:], builtin) {
			return nil, fmt.Errorf("the list of migrations has a gap at %d; add that migration, or a script for it with --scripts", missing)
		}
	}
	return steps, nil
}

// DefaultTarget is the version after the last step.
func DefaultTarget(steps []Step) int {
	if len(steps) == 0 {
		return 0
	}
	return steps[len(steps)-1].From + 1
}

func find(steps []Step, from int) (Step, bool) {
	if i := slices.IndexFunc(steps, func(s Step) bool { return s.From == from }); i >= 0 {
		return steps[i], true
	}
	return Step{}, false
}

// Label names a migration for people.
func Label(from int, name string) string {
	if from == unnumbered {
		return name
	}
	return fmt.Sprintf("migration %d (%s)", from, name)
}

// Settings say where the counter is and how to run.
type Settings struct {
	Config               *rest.Config
	Namespace, ConfigMap string
	Steps                []Step
	Target               int
	Strict, DryRun       bool
	Concurrency          int
	QPS                  float32
	Log                  *slog.Logger
}

// Engine works on one counter.
type Engine struct {
	Settings
	// Env is what migrations get.
	Env *runner.Env
	// Books is a client that --qps does not limit, so that the lock and the records never queue behind the work.
	Books kubernetes.Interface

	dynamicBooks dynamic.Interface
	lock         *lock.Lock
}

// New makes an engine. It sends no request.
func New(s Settings) (*Engine, error) {
	const requestTimeout = time.Minute
	e := &Engine{Settings: s, Env: &runner.Env{
		Config:    kube.Configure(s.Config, kube.Limits{QPS: s.QPS, Timeout: requestTimeout}),
		Namespace: s.Namespace, Concurrency: s.Concurrency, QPS: s.QPS, Log: s.Log,
	}}
	var err error
	if e.Env.Client, e.Env.Dynamic, err = clients(e.Env.Config); err != nil {
		return nil, err
	}
	if e.Books, e.dynamicBooks, err = clients(kube.Configure(s.Config, kube.Limits{Timeout: requestTimeout})); err != nil {
		return nil, err
	}
	e.lock = lock.New(e.Books, s.Namespace, s.ConfigMap+"-lock", s.Log)
	return e, nil
}

func clients(cfg *rest.Config) (kubernetes.Interface, dynamic.Interface, error) {
	typed, err := kubernetes.NewForConfig(cfg)
	if err != nil {
		return nil, nil, err
	}
	untyped, err := dynamic.NewForConfig(cfg)
	return typed, untyped, err
}

// Alone runs a job that has nothing to do with the counter: no lock, no history.
func (e *Engine) Alone(ctx context.Context, name string, plan func(context.Context, *runner.Env) ([]runner.Change, error)) (Result, error) {
	result, err := e.execute(ctx, Step{Migration: runner.Migration{From: unnumbered, Name: name, Plan: plan, Deferrable: true}}, nil)
	return result, cmp.Or(err, e.strictly(result))
}

func (e *Engine) strictly(results ...Result) error {
	if e.Strict && slices.ContainsFunc(results, func(r Result) bool { return r.Counts.Pending > 0 }) {
		return ErrPending
	}
	return nil
}
