package runner_test

import (
	"context"
	"fmt"
	"net/http"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	applycorev1 "k8s.io/client-go/applyconfigurations/core/v1"

	"github.com/cozystack/cozymigrate/internal/kube"
	"github.com/cozystack/cozymigrate/internal/testbed"
	"github.com/cozystack/cozymigrate/runner"
	"github.com/cozystack/cozymigrate/runner/internal/apply"
)

// upgrade applies the ConfigMap as Helm 4 does: on the server side, and without force.
func (s *site) upgrade(data map[string]string) error {
	object := applycorev1.ConfigMap("it", s.ns).WithData(data)
	_, err := s.Client.CoreV1().ConfigMaps(s.ns).Apply(s.t.Context(), object, metav1.ApplyOptions{FieldManager: "helm"})
	return err
}

func (s *site) managers() (names []string) {
	for _, entry := range s.configMap("it").GetManagedFields() {
		names = append(names, entry.Manager)
	}
	return names
}

// strike runs a plan with a fault at one write. After a kill, the run can send nothing more.
func (s *site) strike(p plan, fault testbed.Fault) {
	ctx, kill := context.WithCancel(s.t.Context())
	defer kill()
	injector := &testbed.Injector{Fault: fault, Kill: kill}
	s.proxy.Intercept(injector.Intercept)
	defer s.proxy.Intercept(nil)
	_, _ = apply.Run(kube.Guarded(ctx, ctx.Err), s.job(s.env(s.proxy.Config, nil), p)) // A killed run fails.
	require.True(s.t, injector.Struck(), fault)
}

func (s *site) atPatch(mishap testbed.Mishap, path string, nth int) testbed.Fault {
	return testbed.Fault{Mishap: mishap, Write: testbed.Write{Request: http.MethodPatch + " " + path, Nth: nth}}
}

var changeAndAdd = editing(jq(`.data.changed = "ours" | .data.pruned = "ours" | .data.added = "ours"`))

func TestAnEditTakesNoFieldFromItsManager(t *testing.T) {
	for _, mishap := range []testbed.Mishap{"", testbed.DropReply} {
		t.Run(string(mishap), func(t *testing.T) {
			s := newSite(t)
			require.NoError(t, s.upgrade(map[string]string{"changed": "v1", "pruned": "v1"}))
			if mishap != "" {
				s.strike(changeAndAdd, s.atPatch(mishap, "/api/v1/namespaces/"+s.ns+"/configmaps/it", 1))
			}
			s.run(changeAndAdd)
			assert.Equal(t, []string{"helm"}, s.managers())

			require.NoError(t, s.upgrade(map[string]string{"changed": "v2"}))
			assert.Equal(t, map[string]any{"changed": "v2", "added": "ours"}, s.data())
			assert.NoError(t, s.upgrade(map[string]string{"added": "v3"}))
		})
	}
}

func TestAKillBetweenTheEditAndTheHandingBackBreaksNoUpgrade(t *testing.T) {
	s := newSite(t)
	require.NoError(t, s.upgrade(map[string]string{"changed": "v1"}))
	s.strike(changeAndAdd, s.atPatch(testbed.KillAfter, "/api/v1/namespaces/"+s.ns+"/configmaps/it", 1))
	require.ErrorContains(t, s.upgrade(map[string]string{"changed": "v2"}), "conflict")

	assert.Empty(t, s.run(changeAndAdd).Changes)
	assert.NoError(t, s.upgrade(map[string]string{"changed": "v2"}))
	assert.Empty(t, s.store.Keys(""))
}

func TestAnObjectThatNobodyAppliesTakesOneWrite(t *testing.T) {
	s := newSite(t)
	object := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "it"}, Data: map[string]string{"changed": "v1"}}
	_, err := s.Client.CoreV1().ConfigMaps(s.ns).Create(t.Context(), object, metav1.CreateOptions{FieldManager: "helm"})
	require.NoError(t, err)
	var tally testbed.Tally
	s.proxy.Intercept(tally.Count)
	s.run(changeAndAdd)
	assert.EqualValues(t, 1, tally.Writes.Load())
	assert.Equal(t, []string{"helm"}, s.managers())
}

func TestWhateverCanUndoAnEditIsNamed(t *testing.T) {
	s := newSite(t)
	for metadata, source := range map[string]string{
		`labels: {kustomize.toolkit.fluxcd.io/name: a, kustomize.toolkit.fluxcd.io/namespace: b}`:  "Flux Kustomization b/a",
		`annotations: {meta.helm.sh/release-name: a, meta.helm.sh/release-namespace: b}`:           "Helm release b/a",
		`annotations: {argocd.argoproj.io/tracking-id: a}`:                                         "Argo CD",
		`labels: {argocd.argoproj.io/instance: a}`:                                                 "Argo CD application a",
		`ownerReferences: [{apiVersion: x/v1, kind: Operator, name: a, uid: u, controller: true}]`: "Operator a",
	} {
		s.Applyf(t, `{apiVersion: v1, kind: ConfigMap, metadata: {name: it, namespace: %s, %s}}`, s.ns, metadata)
		assert.Contains(t, s.plan(changeAndAdd)[0].Changes[0].Warnings[0], source)
	}
}

func TestAHeldFieldIsAlwaysRestored(t *testing.T) {
	s := newSite(t)
	path := "/apis/example.com/v1/namespaces/" + s.ns + "/gadgets/it"
	p := withGadget(func(_ context.Context, _ *runner.Env, it *runner.Object) changes {
		if it.Object["spec"].(map[string]any)["colour"] == "blue" {
			return nil // Nothing in the plan says that a hold was cut short.
		}
		held := runner.Require(`.spec.suspend and .spec.size == 0`, nil, notYet)
		return changes{it.Suspend(runner.Hold(it, "spec.size", 0, it.Edit(held, jq(`.spec.colour = "blue"`))))}
	})
	finished := map[string]any{"colour": "blue", "size": int64(3)}

	s.setGadget(`colour: red, size: 3`)
	planned := lines(s.plan(p)...)
	var tally testbed.Tally
	s.proxy.Intercept(tally.Count)
	assert.Equal(t, planned, lines(s.run(p)))
	assert.Len(t, planned, 3)
	assert.Equal(t, finished, s.gadget().Object["spec"])

	for nth := range int(tally.Writes.Load()) {
		for _, mishap := range []testbed.Mishap{testbed.KillBefore, testbed.KillAfter, testbed.DropReply} {
			s.Delete(t, "example.com/v1", "Gadget", s.ns+"/it")
			s.setGadget(`colour: red, size: 3`)
			s.strike(p, s.atPatch(mishap, path, nth+1))
			assert.Empty(t, s.run(p).Pending())
			assert.Equal(t, finished, s.gadget().Object["spec"], "%s patch %d", mishap, nth+1)
			assert.Len(t, s.gadget().GetManagedFields(), 1, "%s patch %d", mishap, nth+1)
			assert.Empty(t, s.store.Keys(""))
		}
	}
}

func TestAHoldThatCannotBeRestoredIsUrgent(t *testing.T) {
	s := newSite(t)
	s.setGadget(`size: 3`)
	refuse := testbed.Failing(http.MethodPatch, "/gadgets/", http.StatusForbidden, "frozen")
	p := withGadget(func(_ context.Context, _ *runner.Env, it *runner.Object) changes {
		return changes{it.Suspend(meanwhile(func() { s.proxy.Intercept(refuse) }))}
	})
	assert.True(t, s.run(p).Has(runner.CodeLeftDown))
	assert.Equal(t, []string{"it: StillDown"}, lines(s.run(p)))

	s.proxy.Intercept(nil)
	recovery := s.job(s.env(s.Config, nil), p)
	recovery.Scope = apply.Recovery
	result, err := apply.Run(t.Context(), recovery)
	require.NoError(t, err)
	assert.Equal(t, apply.Counts{Done: 1}, result.Counts)
	assert.Equal(t, map[string]any{"size": int64(3)}, s.gadget().Object["spec"])
}

func TestStepsNeverRunWithoutTheirHold(t *testing.T) {
	s := newSite(t)
	s.setGadget(`size: 3`)
	var ran atomic.Int32
	p := withGadget(func(_ context.Context, _ *runner.Env, it *runner.Object) (all changes) {
		for i := range 16 {
			all = append(all, it.Suspend(runner.Change{Action: fmt.Sprint(i), Once: true, Apply: func(context.Context) error {
				ran.Add(1)
				for range i {
					assert.Contains(t, s.gadget().Object["spec"], "suspend")
				}
				return nil
			}}))
		}
		return changes{runner.Parallel(all...)}
	})
	job := s.job(s.env(s.Config, nil), p)
	job.Blockers = []apply.Item{{Subject: runner.Subject{Kind: "Gadget", Namespace: s.ns, Name: "it"}}}
	_, err := apply.Run(t.Context(), job)
	require.NoError(t, err)
	assert.Zero(t, ran.Load())

	assert.Empty(t, s.run(p).Pending())
	assert.EqualValues(t, 16, ran.Load())
	assert.Equal(t, map[string]any{"size": int64(3)}, s.gadget().Object["spec"])
}
