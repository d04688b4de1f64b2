package cli

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/cozystack/cozymigrate/internal/kube"
	"github.com/cozystack/cozymigrate/internal/lock"
	"github.com/cozystack/cozymigrate/runner"
	"github.com/cozystack/cozymigrate/runner/internal/apply"
	"github.com/cozystack/cozymigrate/runner/internal/engine"
	"github.com/cozystack/cozymigrate/runner/internal/storageversion"
)

const (
	watchLease = "cozymigrate-storage-versions"
	pollEvery  = 5 * time.Second
	// resyncEvery bounds how late a change is noticed that no poll shows, such as an upgrade of Kubernetes.
	resyncEvery = 5 * time.Minute
	firstRetry  = 15 * time.Second
)

// watcher repeats `storage-versions --all` whenever there may be something new to do.
type watcher struct {
	engine  *engine.Engine
	options storageversion.Options
	lock    *lock.Lock

	registry                     *prometheus.Registry
	runs                         *prometheus.CounterVec
	leader, pending, lastSuccess prometheus.Gauge
}

func newWatcher(e *engine.Engine, options storageversion.Options) *watcher {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	metrics := promauto.With(prometheus.WrapRegistererWithPrefix("cozymigrate_storage_", registry))
	objects := metrics.NewCounterVec(prometheus.CounterOpts{Name: "objects_total", Help: "Objects rewritten or refused."},
		[]string{"resource", "outcome"})
	options.All, options.Recurring = true, true
	options.Count = func(resource string, rewritten, refused int) {
		objects.WithLabelValues(resource, "rewritten").Add(float64(rewritten))
		objects.WithLabelValues(resource, "refused").Add(float64(refused))
	}
	gauge := func(name, help string) prometheus.Gauge {
		return metrics.NewGauge(prometheus.GaugeOpts{Name: name, Help: help})
	}
	runs := metrics.NewCounterVec(prometheus.CounterOpts{Name: "runs_total", Help: "Runs by outcome."},
		[]string{"outcome"})
	return &watcher{
		engine: e, options: options, lock: lock.New(e.Unlimited, e.Namespace, watchLease, e.Log), registry: registry,
		runs:        runs,
		leader:      gauge("leader", "1 while this process is the leader."),
		pending:     gauge("pending", "Resources and APIs that the last run left pending."),
		lastSuccess: gauge("last_success_timestamp_seconds", "When a run last left nothing to do."),
	}
}

// serve answers probes and stands for election until ctx ends.
func (w *watcher) serve(ctx context.Context, address string) error {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
	if err != nil {
		return fmt.Errorf("%w; choose another address with --listen", err)
	}
	mux := http.NewServeMux()
	mux.HandleFunc("GET /healthz", func(reply http.ResponseWriter, _ *http.Request) { fmt.Fprintln(reply, "ok") })
	mux.HandleFunc("GET /readyz", w.ready)
	mux.Handle("GET /metrics", promhttp.HandlerFor(w.registry, promhttp.HandlerOpts{}))
	server := &http.Server{Handler: mux, ReadHeaderTimeout: 10 * time.Second}
	defer server.Close()
	serving, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	go func() { stop(server.Serve(listener)) }()
	w.engine.Log.Info("serving probes and metrics", "address", listener.Addr().String())

	for {
		err := w.lock.Hold(serving, w.lead)
		if ctx.Err() != nil {
			return nil // being told to stop is how a controller ends
		}
		if !errors.Is(err, lock.ErrLost) {
			return err
		}
		w.engine.Log.Warn("no longer the leader; standing by")
	}
}

// ready holds for a standby too: it asks only that the process could take over.
func (w *watcher) ready(reply http.ResponseWriter, request *http.Request) {
	if _, _, err := w.lock.Holder(kube.WithPatience(request.Context(), 0)); err != nil {
		http.Error(reply, "cannot read "+w.lock.String(), http.StatusServiceUnavailable)
		return
	}
	fmt.Fprintln(reply, "ok")
}

func (w *watcher) lead(ctx context.Context) error {
	w.engine.Log.Info("leading", "identity", w.lock.Identity())
	w.leader.Set(1)
	defer w.leader.Set(0)
	defer w.pending.Set(0)
	var seen string
	var due time.Time
	for retry := firstRetry; ; {
		now, err := w.options.Fingerprint(ctx, w.engine.Env)
		if err != nil {
			now = "" // the run meets the same error, and reports it
		}
		if now != seen || time.Now().After(due) {
			wait := resyncEvery
			if w.run(ctx) {
				retry = firstRetry
			} else {
				wait, retry = retry, min(2*retry, resyncEvery)
			}
			seen, due = now, time.Now().Add(wait)
		}
		if err := kube.Sleep(ctx, pollEvery); err != nil {
			return err
		}
	}
}

// run tells whether it left nothing to do.
func (w *watcher) run(ctx context.Context) bool {
	result, err := w.engine.Alone(ctx, runner.Migration{Name: storageVersions, Plan: w.options.Plan})
	if ctx.Err() != nil {
		return false
	}
	w.runs.WithLabelValues(string(result.Outcome)).Inc()
	for _, item := range result.Changes {
		switch item.Outcome {
		case apply.Pending:
			w.engine.Log.Warn("pending", "object", item.Where(), "code", item.Code,
				"reason", item.Reason, "remedy", item.Remedy)
		case apply.Skipped:
			w.engine.Log.Info("skipped", "object", item.Where(), "reason", item.Action)
		}
	}
	if err != nil {
		w.engine.Log.Error("run failed", "error", err)
		return false
	}
	w.pending.Set(float64(result.Counts.Pending))
	if result.Counts.Pending > 0 {
		return false
	}
	w.lastSuccess.SetToCurrentTime()
	return true
}
