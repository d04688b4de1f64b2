// Package runnertest tests migrations on a real kube-apiserver and etcd, on loopback.
//
// The servers are built from Go modules on first use, which takes minutes, and are cached.
// COZYMIGRATE_CONTROL_PLANE can name a folder of ready-made binaries instead.
package runnertest

import (
	"context"
	"log/slog"
	"testing"

	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/rest"

	"github.com/cozystack/cozymigrate/internal/testbed"
	"github.com/cozystack/cozymigrate/runner"
	"github.com/cozystack/cozymigrate/runner/internal/engine"
)

const (
	namespace = "cozy-system"
	counter   = "runnertest-version"
)

// Options say what a cluster needs beyond an API server.
type Options struct {
	// Controllers starts a controller manager, for garbage collection, workloads and volumes. No pod ever runs.
	Controllers bool
	// Flux installs the HelmRelease CRD.
	Flux bool
}

// Cluster lasts as long as its test. Migrations get cozy-system, which exists, as Env.Namespace.
type Cluster struct {
	// Config is an administrator's.
	Config *rest.Config

	t       testing.TB
	options Options
	bed     *testbed.Cluster
}

// Start starts a cluster, in a few seconds.
func Start(t testing.TB, options Options) *Cluster {
	t.Helper()
	bed := testbed.Start(t, testbed.Options{Controllers: options.Controllers})
	bed.Namespace(t, namespace)
	if options.Flux {
		bed.InstallFlux(t)
	}
	return &Cluster{Config: bed.Config, t: t, options: options, bed: bed}
}

// Apply applies YAML documents on the server side, in order.
func (c *Cluster) Apply(manifests string) {
	c.t.Helper()
	c.bed.Apply(c.t, manifests)
}

// Get reads an object, or returns nil if there is none. The name is "namespace/name" for a namespaced kind.
func (c *Cluster) Get(apiVersion, kind, name string) *unstructured.Unstructured {
	c.t.Helper()
	return c.bed.Get(c.t, apiVersion, kind, name)
}

// Result is what a migration did, or would do.
type Result struct {
	// Changes are lines of the form "Kind/namespace/name: action".
	Changes []string
	// Pending are lines of the form "Kind/namespace/name: reason; remedy".
	Pending []string
	// Err is why the run failed, and so was not stamped.
	Err error
}

// Plan plans a migration as the plan command does. flags are for the migration's own Flags.
func (c *Cluster) Plan(m runner.Migration, flags ...string) Result {
	c.t.Helper()
	c.prepare(m, flags)
	return c.up(c.t.Context(), c.Config, m, true)
}

// Run runs a migration as the up command does, with the counter set to its From.
func (c *Cluster) Run(m runner.Migration, flags ...string) Result {
	c.t.Helper()
	c.prepare(m, flags)
	return c.up(c.t.Context(), c.Config, m, false)
}

func (c *Cluster) prepare(m runner.Migration, flags []string) {
	c.t.Helper()
	set := pflag.NewFlagSet(m.Name, pflag.ContinueOnError)
	if m.Flags != nil {
		m.Flags(set)
	}
	testbed.Must(c.t, set.Parse(flags))
	c.bed.Applyf(c.t, `{apiVersion: v1, kind: ConfigMap, metadata: {name: %s, namespace: %s}, data: {version: "%d"}}`, counter, namespace, m.From)
}

func (c *Cluster) up(ctx context.Context, cfg *rest.Config, m runner.Migration, dryRun bool) (result Result) {
	c.t.Helper()
	steps, err := engine.Sequence([]runner.Migration{m}, nil)
	testbed.Must(c.t, err)
	e, err := engine.New(engine.Settings{
		Config: cfg, Namespace: namespace, ConfigMap: counter, Steps: steps, Target: m.From + 1,
		DryRun: dryRun, Concurrency: 32, Log: slog.New(slog.DiscardHandler),
	})
	testbed.Must(c.t, err)

	var report *engine.Report
	if report, result.Err = e.Up(ctx, nil); report == nil || len(report.Migrations) == 0 {
		return result
	}
	for _, item := range report.Migrations[0].Changes {
		switch item.Outcome {
		case engine.Pending:
			result.Pending = append(result.Pending, item.Problem())
		case engine.Planned, engine.Done:
			result.Changes = append(result.Changes, item.Where()+": "+item.Action)
		}
	}
	return result
}
