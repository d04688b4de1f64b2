package runner_test

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"

	"github.com/cozystack/cozymigrate/internal/kube"
	"github.com/cozystack/cozymigrate/internal/testbed"
	"github.com/cozystack/cozymigrate/runner"
	"github.com/cozystack/cozymigrate/runner/internal/apply"
	"github.com/cozystack/cozymigrate/runner/internal/preview"
)

var sequences = flag.Int("sequences", 6, "how many random sequences of migrations to plan and then run")

// randomMigration changes the ConfigMaps of a namespace, whose names, labels and keys come from a few letters, so
// that migrations often meet each other's results.
func randomMigration(random *rand.Rand) plan {
	letter := func() string { return string(rune('a' + random.IntN(4))) }
	var steps []plan
	for range 1 + random.IntN(3) {
		vars := runner.Vars{"x": letter(), "y": letter()}
		selector := []string{"", "l=" + letter(), "l!=" + letter()}[random.IntN(3)]
		each := func(change func(context.Context, *runner.Object) runner.Change) plan {
			return func(_ context.Context, env *runner.Env, _ *runner.Object) changes {
				return changes{env.ForEach(configMaps, env.Namespace, selector, change)}
			}
		}
		one := func(change func(context.Context, *runner.Object) runner.Change) plan {
			return func(ctx context.Context, env *runner.Env, _ *runner.Object) changes {
				o, err := env.Get(ctx, configMaps, env.Namespace, vars["x"])
				return changes{{Err: err}, change(ctx, o)}
			}
		}
		edit := func(expression string) func(context.Context, *runner.Object) runner.Change {
			return func(_ context.Context, o *runner.Object) runner.Change { return o.Edit(runner.JQ(expression, vars)) }
		}
		choices := []plan{
			each(edit(`.data[$x] = $y`)),
			each(edit(`if .data[$x] and $x != $y then .data[$y] = .data[$x] | del(.data[$x]) end`)),
			each(edit(`.metadata.labels.l = $y`)),
			one(edit(`.metadata.labels.l = $y`)),
			one(edit(`if .data[$y] then .metadata.labels.l = "not valid" end`)),
			one(edit(`.metadata.finalizers = ["example.com/keep"]`)),
			each(edit(`del(.metadata.finalizers)`)),
			one(func(_ context.Context, o *runner.Object) runner.Change {
				return o.Delete(runner.Require(`.data[$y] == null`, vars, notYet))
			}),
			one(func(ctx context.Context, o *runner.Object) runner.Change {
				return o.Copy(ctx, runner.JQ(`.metadata.name = $y`, vars))
			}),
			func(ctx context.Context, env *runner.Env, _ *runner.Object) changes {
				return changes{env.Create(ctx, configMaps, manifest(env.Namespace, vars["x"]))}
			},
		}
		steps = append(steps, choices[random.IntN(len(choices))])
	}
	return func(ctx context.Context, env *runner.Env, it *runner.Object) (all changes) {
		for _, step := range steps {
			all = append(all, step(ctx, env, it)...)
		}
		return all
	}
}

func TestAPlanListsWhatUpThenDoes(t *testing.T) {
	for seed := range uint64(*sequences) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			s := newSite(t)
			s.Apply(t, manifest(s.ns, "a")+"\n---\n"+manifest(s.ns, "b"))
			random := rand.New(rand.NewPCG(seed, 0))
			var plans []plan
			for range 20 {
				plans = append(plans, randomMigration(random))
			}
			var tally testbed.Tally
			s.proxy.Intercept(tally.Count)
			planned := s.plan(plans...)
			require.Zero(t, tally.Writes.Load())
			require.NotEmpty(t, lines(planned...))
			for i, p := range plans {
				require.Equal(t, lines(s.run(p)), lines(planned[i]), "migration %d", i)
			}
		})
	}
}

func TestAPlanIsSeenThroughTypedClientsAndAcrossPages(t *testing.T) {
	s := newSite(t)
	for _, name := range []string{"b", "d", "f", "it"} {
		s.Apply(t, manifest(s.ns, name))
	}
	var names []string
	s.plan(func(ctx context.Context, env *runner.Env, it *runner.Object) (all changes) {
		for _, name := range []string{"a", "e", "z"} {
			all = append(all, env.Create(ctx, configMaps, manifest(s.ns, name)))
		}
		return append(all, it.Delete())
	}, func(ctx context.Context, env *runner.Env, _ *runner.Object) changes {
		list := env.Client.CoreV1().ConfigMaps(s.ns).List
		return changes{{Err: kube.Each(ctx, list, metav1.ListOptions{Limit: 2}, func(c *corev1.ConfigMap) error {
			names = append(names, c.Name)
			return nil
		})}}
	})
	assert.Equal(t, []string{"a", "b", "d", "e", "f", "z"}, names)
}

func TestAListThatIsUnderWayDoesNotMeetItsOwnPlannedChanges(t *testing.T) {
	s := newSite(t)
	for _, name := range []string{"a", "b", "it"} {
		s.Apply(t, manifest(s.ns, name))
	}
	env := s.env(s.Config, &preview.Picture{})
	client := env.Client.CoreV1().ConfigMaps(s.ns)
	var names []string
	err := kube.Each(t.Context(), client.List, metav1.ListOptions{Limit: 1}, func(c *corev1.ConfigMap) error {
		names, c.Labels = append(names, c.Name), map[string]string{"seen": "yes"}
		_, err := client.Update(preview.Writing(t.Context()), c, metav1.UpdateOptions{})
		return err
	})
	require.NoError(t, err)
	assert.Equal(t, []string{"a", "b", "it"}, names)
}

func TestAPlanIsSeenByAListThatOutlivesItsSnapshot(t *testing.T) {
	s := newSite(t)
	for _, name := range []string{"a", "b", "it"} {
		s.Apply(t, manifest(s.ns, name))
	}
	var expired atomic.Bool
	s.proxy.Intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		token := r.URL.Query().Get("continue")
		if token == "" || expired.Swap(true) {
			r.URL.RawQuery = strings.Replace(r.URL.RawQuery, "continue=fresh", "continue=", 1)
			next.ServeHTTP(w, r)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(http.StatusGone)
		fmt.Fprintf(w, `{"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": 410, "reason": "Expired",
			"metadata": {"continue": %q}}`, "fresh"+token)
	})
	var names []string
	s.plan(func(ctx context.Context, env *runner.Env, it *runner.Object) changes {
		return changes{env.Create(ctx, configMaps, manifest(s.ns, "aa")), it.Delete()}
	}, func(ctx context.Context, env *runner.Env, _ *runner.Object) changes {
		list := env.Client.CoreV1().ConfigMaps(s.ns).List
		return changes{{Err: kube.Each(ctx, list, metav1.ListOptions{Limit: 2}, func(c *corev1.ConfigMap) error {
			names = append(names, c.Name)
			return nil
		})}}
	})
	assert.True(t, expired.Load())
	assert.Equal(t, []string{"a", "aa", "b"}, names)
}

func TestAPlanSaysWhichRequestsItCannotForesee(t *testing.T) {
	s := newSite(t)
	s.Applyf(t, `{apiVersion: autoscaling/v1, kind: HorizontalPodAutoscaler, metadata: {name: it, namespace: %s},
  spec: {maxReplicas: 2, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: it}}}`, s.ns)
	for gap, request := range map[string]func(context.Context, kubernetes.Interface) error{
		"the names that the server will generate": func(ctx context.Context, c kubernetes.Interface) error {
			nameless := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{GenerateName: "some-"}}
			_, err := c.CoreV1().ConfigMaps(s.ns).Create(ctx, nameless, metav1.CreateOptions{})
			return err
		},
		"a write other than": func(ctx context.Context, c kubernetes.Interface) error {
			return c.CoreV1().ConfigMaps(s.ns).DeleteCollection(ctx, metav1.DeleteOptions{}, metav1.ListOptions{})
		},
		"read at version v2": func(ctx context.Context, c kubernetes.Interface) error {
			_, err := c.AutoscalingV1().HorizontalPodAutoscalers(s.ns).
				Patch(ctx, "it", types.MergePatchType, []byte(`{"spec":{"maxReplicas":3}}`), metav1.PatchOptions{})
			require.NoError(t, err)
			_, err = c.AutoscalingV2().HorizontalPodAutoscalers(s.ns).Get(ctx, "it", metav1.GetOptions{})
			return err
		},
	} {
		result := s.plan(func(_ context.Context, env *runner.Env, _ *runner.Object) changes {
			do := func(ctx context.Context) error { return request(ctx, env.Client) }
			return changes{{Action: "write", Apply: do, Preview: do, Once: true}}
		})[0]
		assert.True(t, result.Opaque, gap)
		assert.Contains(t, strings.Join(result.Unknown, "\n"), gap)
	}
}

func TestAPlanShowsASecondPhase(t *testing.T) {
	s := newSite(t)
	twoPhases := func(ctx context.Context, env *runner.Env, it *runner.Object) changes {
		return changes{env.Create(ctx, configMaps, manifest(s.ns, "it")), it.Edit(jq(`.data.a = "1"`))}
	}
	assert.Equal(t, []string{"it: create", "it: set .data"}, lines(s.plan(twoPhases)...))
}

func TestAPlanGoesOnPastAKindThatItCreates(t *testing.T) {
	s := newSite(t)
	results := s.plan(func(ctx context.Context, env *runner.Env, _ *runner.Object) changes {
		return changes{env.Create(ctx, crds, definition("sprockets", "Sprocket"))}
	}, func(ctx context.Context, env *runner.Env, _ *runner.Object) changes {
		sprockets, err := env.Find(ctx, "sprockets.example.com")
		require.NoError(t, err)
		label := func(_ context.Context, o *runner.Object) runner.Change { return o.Edit(jq(`.metadata.labels.a = "b"`)) }
		first := `{apiVersion: example.com/v1, kind: Sprocket, metadata: {name: first, namespace: ` + s.ns + `}}`
		return changes{
			env.Create(ctx, sprockets.GroupVersionResource, first),
			env.ForEach(sprockets.GroupVersionResource, "", "", label),
		}
	})
	assert.Equal(t, []string{"first: create", "first: set .metadata.labels"}, lines(results[1]))
	assert.Contains(t, strings.Join(results[1].Unknown, "\n"), "not installed yet")
}

func TestAPlanDoesNotJudgeByASchemaThatItReplaces(t *testing.T) {
	s := newSite(t)
	s.setGadget(`size: 2`)
	results := s.plan(func(ctx context.Context, env *runner.Env, _ *runner.Object) changes {
		crd, err := env.Get(ctx, crds, "", "gadgets.example.com")
		require.NoError(t, err)
		return changes{
			crd.Edit(jq(`.spec.versions[0].schema.openAPIV3Schema.properties.spec.properties.new.type = "string"`)),
		}
	}, withGadget(editing(jq(`.spec.new = "x"`))))
	assert.Equal(t, []string{"it: set .spec.new"}, lines(results[1]))
}

func TestAPlanWorksWithReadOnlyCredentials(t *testing.T) {
	s := newSite(t)
	s.set(`a: "1"`)
	s.Applyf(t, `
{apiVersion: v1, kind: ServiceAccount, metadata: {name: reader, namespace: %[1]s}}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: reader, namespace: %[1]s},
  rules: [{apiGroups: [""], resources: [configmaps], verbs: [get, list]}]}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: reader, namespace: %[1]s},
  roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: reader},
  subjects: [{kind: ServiceAccount, name: reader, namespace: %[1]s}]}`, s.ns)
	reader := s.As(t, s.ns, "reader")
	testbed.Eventually(t, "the role", func() error {
		_, err := s.env(reader, nil).Get(t.Context(), configMaps, s.ns, "it")
		return err
	})
	results := s.planAs(reader, editing(jq(`.data.b = "2"`)),
		func(ctx context.Context, _ *runner.Env, it *runner.Object) changes {
			edited := runner.Require(`.data.b == "2"`, nil, notYet)
			return changes{it.Copy(ctx, jq(`.metadata.name = "new"`)), it.Delete(edited)}
		})
	assert.Equal(t, apply.Counts{Planned: 2}, results[1].Counts)
	assert.Contains(t, results[0].Unknown[0], "may not make the dry run")
}

func TestNoDryRunGoesToAnAggregatedAPI(t *testing.T) {
	s := newSite(t)
	s.setGadget(`size: 2`)
	for answer, why := range map[string]string{
		`{"kind":"APIService","spec":{"service":{"name":"api"}}}`: "it is an aggregated API",
		`null`: "its APIService cannot be read",
	} {
		s.proxy.Intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
			assert.Equal(t, http.MethodGet, r.Method)
			if !strings.Contains(r.URL.Path, "/apiservices/") {
				next.ServeHTTP(w, r)
				return
			}
			w.Header().Set("Content-Type", "application/json")
			fmt.Fprint(w, answer)
		})
		results := s.plan(withGadget(editing(jq(`.spec.size = 3`))), withGadget(editing(jq(`.spec.size = 3`))),
			withGadget(func(_ context.Context, _ *runner.Env, it *runner.Object) changes { return changes{it.Delete()} }))
		assert.Equal(t, []string{"it: set .spec.size", "it: delete"}, lines(results...))
		assert.Contains(t, results[0].Unknown[0], why)

		own := s.plan(func(ctx context.Context, env *runner.Env, _ *runner.Object) changes {
			_, err := env.Dynamic.Resource(gadgets).Namespace(s.ns).
				Update(ctx, s.gadget(), metav1.UpdateOptions{DryRun: []string{metav1.DryRunAll}})
			return changes{{Err: err}}
		})
		assert.Contains(t, own[0].Unknown[0], why)
	}
}
