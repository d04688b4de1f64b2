package runner_test

import (
	"context"
	"fmt"
	"log/slog"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/cozystack/cozymigrate/internal/kube"
	"github.com/cozystack/cozymigrate/internal/testbed"
	"github.com/cozystack/cozymigrate/runner"
	"github.com/cozystack/cozymigrate/runner/internal/apply"
	"github.com/cozystack/cozymigrate/runner/internal/apply/applytest"
	"github.com/cozystack/cozymigrate/runner/internal/preview"
)

type (
	changes = []runner.Change
	// plan is a migration that is given the ConfigMap "it", if there is one.
	plan func(ctx context.Context, env *runner.Env, it *runner.Object) changes
)

var (
	configMaps = corev1.SchemeGroupVersion.WithResource("configmaps")
	secrets    = corev1.SchemeGroupVersion.WithResource("secrets")
	crds       = schema.GroupVersionResource{
		Group: "apiextensions.k8s.io", Version: "v1", Resource: "customresourcedefinitions",
	}
	gadgets = schema.GroupVersionResource{Group: "example.com", Version: "v1", Resource: "gadgets"}

	notYet = runner.Pending{Reason: "not yet", Remedy: "wait"}
)

func definition(plural, kind string) string {
	return fmt.Sprintf(`
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: %[1]s.example.com}
spec:
  group: example.com
  scope: Namespaced
  names: {plural: %[1]s, kind: %[2]s, shortNames: [%.3[1]s]}
  versions:
  - name: v1
    served: true
    storage: true
    subresources: {status: {}}
    schema:
      openAPIV3Schema:
        type: object
        properties:
          spec:
            type: object
            properties: {size: {type: integer, default: 1}, suspend: {type: boolean}, colour: {type: string}}
          status: {type: object, x-kubernetes-preserve-unknown-fields: true}
`, plural, kind)
}

var (
	shared = testbed.Shared[*testbed.Cluster]{Start: func(t testbed.T) *testbed.Cluster {
		c := testbed.Start(t, testbed.Options{})
		c.Apply(t, definition("gadgets", "Gadget"))
		c.Get(t, "example.com/v1", "Gadget", "default/wait-until-served")
		return c
	}}
	namespaces atomic.Int32
)

// site is a namespace of its own, in which migrations run through the apply loop and a proxy.
type site struct {
	*testbed.Cluster
	t     *testing.T
	ns    string
	proxy *testbed.Proxy
	store applytest.Store
}

func newSite(t *testing.T) *site {
	c := shared.Get(t)
	t.Parallel()
	return siteIn(t, c)
}

func siteIn(t *testing.T, c *testbed.Cluster) *site {
	s := &site{Cluster: c, t: t, ns: fmt.Sprint("ns", namespaces.Add(1)), proxy: c.Proxy(t, nil)}
	c.Applyf(t, `{apiVersion: v1, kind: Namespace, metadata: {name: %s}}`, s.ns)
	return s
}

func (s *site) set(data string) {
	s.Applyf(s.t, `{apiVersion: v1, kind: ConfigMap, metadata: {name: it, namespace: %s}, data: {%s}}`, s.ns, data)
}

func (s *site) configMap(name string) *unstructured.Unstructured {
	u, err := kube.GetUnstructured(s.t.Context(), s.Dynamic.Resource(configMaps).Namespace(s.ns), name)
	require.NoError(s.t, err)
	return u
}

func (s *site) data() any { return s.configMap("it").Object["data"] }

func (s *site) setGadget(spec string) {
	s.Applyf(s.t, `{apiVersion: example.com/v1, kind: Gadget, metadata: {name: it, namespace: %s}, spec: {%s}}`,
		s.ns, spec)
}

func (s *site) gadget() *unstructured.Unstructured {
	u, err := s.Dynamic.Resource(gadgets).Namespace(s.ns).Get(s.t.Context(), "it", metav1.GetOptions{})
	require.NoError(s.t, err)
	return u
}

// env connects through the proxy. With a picture it is a dry run.
func (s *site) env(cfg *rest.Config, picture *preview.Picture) *runner.Env {
	if cfg = kube.Configure(cfg, kube.Limits{}); picture != nil {
		cfg = picture.Wrap(cfg, "")
	}
	return &runner.Env{
		Client: kubernetes.NewForConfigOrDie(cfg), Dynamic: dynamic.NewForConfigOrDie(cfg), Config: cfg,
		Namespace: s.ns, Concurrency: 8, Log: slog.New(slog.DiscardHandler), DryRun: picture != nil,
	}
}

func (s *site) job(env *runner.Env, p plan) apply.Job {
	return apply.Job{Env: env, Store: &s.store, Migration: runner.Migration{
		Name: "test", Deferrable: true,
		Plan: func(ctx context.Context, env *runner.Env) (changes, error) {
			it, err := env.Get(ctx, configMaps, s.ns, "it")
			if err != nil {
				return nil, err
			}
			return p(ctx, env, it), nil
		},
	}}
}

func (s *site) try(p plan) (apply.Result, error) {
	return apply.Run(s.t.Context(), s.job(s.env(s.proxy.Config, nil), p))
}

func (s *site) run(p plan) apply.Result {
	s.t.Helper()
	result, err := s.try(p)
	require.NoError(s.t, err)
	return result
}

// plan plans migrations one after another, as the plan command does.
func (s *site) plan(plans ...plan) (results []apply.Result) {
	s.t.Helper()
	return s.planAs(s.proxy.Config, plans...)
}

func (s *site) planAs(cfg *rest.Config, plans ...plan) (results []apply.Result) {
	s.t.Helper()
	env := s.env(cfg, &preview.Picture{})
	for _, p := range plans {
		result, err := apply.Run(s.t.Context(), s.job(env, p))
		require.NoError(s.t, err)
		results = append(results, result)
	}
	return results
}

func editing(edits ...runner.Edit) plan {
	return func(_ context.Context, _ *runner.Env, it *runner.Object) changes { return changes{it.Edit(edits...)} }
}

// withGadget gives a plan the Gadget "it" in place of the ConfigMap.
func withGadget(p plan) plan {
	return func(ctx context.Context, env *runner.Env, _ *runner.Object) changes {
		gadget, err := env.Get(ctx, gadgets, env.Namespace, "it")
		if err != nil {
			return changes{{Err: err}}
		}
		return p(ctx, env, gadget)
	}
}

func jq(expression string) runner.Edit { return runner.JQ(expression, nil) }

// meanwhile is a change that stands for another client's write between a plan and its apply.
func meanwhile(write func()) runner.Change {
	return runner.Change{Action: "meanwhile", Once: true, Apply: func(context.Context) error {
		write()
		return nil
	}}
}

// lines gives each change as "name: action", or as "name: code" if it is pending.
func lines(results ...apply.Result) (all []string) {
	for _, result := range results {
		for _, item := range result.Changes {
			if item.Outcome == apply.Pending {
				all = append(all, item.Name+": "+string(item.Code))
			} else {
				all = append(all, item.Name+": "+item.Action)
			}
		}
	}
	return all
}

func manifest(ns, name string) string {
	return fmt.Sprintf(`{apiVersion: v1, kind: ConfigMap, metadata: {name: %s, namespace: %s}}`, name, ns)
}
