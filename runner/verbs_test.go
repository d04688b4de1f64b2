package runner_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/kubernetes"

	"github.com/cozystack/cozymigrate/internal/testbed"
	"github.com/cozystack/cozymigrate/runner"
	"github.com/cozystack/cozymigrate/runner/internal/apply"
)

func TestAChangeIsDataAndShowsNoValue(t *testing.T) {
	s := newSite(t)
	s.set(`a: "1"`)
	setText := runner.JQ(`.data = {b: $text}`, runner.Vars{"text": `") | halt_error`})
	p := editing(setText, func(u *unstructured.Unstructured) error {
		u.SetLabels(map[string]string{"example.com/done": "yes"})
		return nil
	})
	planned := s.plan(p)[0].Changes[0]
	assert.Equal(t, apply.Item{
		ID: planned.ID, Verb: runner.VerbEdit, APIVersion: "v1", Outcome: apply.Planned,
		Subject: runner.Subject{Kind: "ConfigMap", Namespace: s.ns, Name: "it"},
		Paths:   []string{".data.a", ".data.b", ".metadata.labels"},
		Action:  "remove .data.a, set .data.b, set .metadata.labels",
	}, planned)
	assert.Equal(t, map[string]any{"a": "1"}, s.data())

	assert.Equal(t, planned.ID, s.run(p).Changes[0].ID)
	assert.Equal(t, map[string]any{"b": `") | halt_error`}, s.data())
	assert.Empty(t, s.run(p).Changes)
}

func TestAnEditIsMadeAgainOnAChangedObject(t *testing.T) {
	s := newSite(t)
	s.set(`a: "1"`)
	s.run(func(_ context.Context, _ *runner.Env, it *runner.Object) changes {
		return changes{meanwhile(func() { s.set(`a: "2"`) }), it.Edit(jq(`.data.copy //= .data.a`))}
	})
	assert.Equal(t, map[string]any{"a": "2", "copy": "2"}, s.data())
}

// The proxy acts as Cozystack's aggregated API does: it takes a stale resourceVersion, but honours a patch's test.
func TestThePreconditionHoldsWhereResourceVersionIsIgnored(t *testing.T) {
	s := newSite(t)
	s.set(`a: "1"`)
	s.proxy.Intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if before, _, found := strings.Cut(testbed.Body(r), `,{"op":"replace","path":"/metadata/resourceVersion"`); found {
			lenient, _ := http.NewRequestWithContext(r.Context(), r.Method, r.URL.String(), strings.NewReader(before+"]"))
			lenient.Header, r = r.Header, lenient
		}
		next.ServeHTTP(w, r)
	})
	s.run(func(_ context.Context, _ *runner.Env, it *runner.Object) changes {
		return changes{meanwhile(func() { s.set(`a: "2"`) }), it.Edit(jq(`.data.copy //= .data.a`))}
	})
	assert.Equal(t, map[string]any{"a": "2", "copy": "2"}, s.data())
}

func TestAPreconditionHoldsAtTheMomentOfTheDelete(t *testing.T) {
	s := newSite(t)
	s.set(`state: unused`)
	result := s.run(func(_ context.Context, _ *runner.Env, it *runner.Object) changes {
		unused := runner.Require(`.data.state == "unused"`, nil, notYet)
		return changes{meanwhile(func() { s.set(`state: used`) }), it.Delete(unused)}
	})
	assert.Equal(t, []string{": meanwhile", "it: RequirementNotMet"}, lines(result))
	assert.Equal(t, map[string]any{"state": "used"}, s.data())
}

func TestAnObjectThatNoLongerNeedsTheChangeIsSkipped(t *testing.T) {
	s := newSite(t)
	s.set(`a: "1"`)
	selected := func(u *unstructured.Unstructured) error {
		if a, _, _ := unstructured.NestedString(u.Object, "data", "a"); a != "1" {
			return runner.ErrNotNeeded
		}
		return nil
	}
	result := s.run(func(_ context.Context, _ *runner.Env, it *runner.Object) changes {
		return changes{meanwhile(func() { s.set(`a: "2"`) }), it.Delete(selected)}
	})
	assert.Equal(t, []string{": meanwhile", "it: skipped: it no longer needs the change"}, lines(result))
}

func TestYQEditsASecretAndNoValueIsShown(t *testing.T) {
	s := newSite(t)
	s.Applyf(t, `{apiVersion: v1, kind: Secret, metadata: {name: it, namespace: %s},
  stringData: {values.yaml: "# keep me\npassword: hunter2\n"}}`, s.ns)
	edit := func(e runner.Edit) apply.Result {
		return s.run(func(ctx context.Context, env *runner.Env, _ *runner.Object) changes {
			secret, err := env.Get(ctx, secrets, s.ns, "it")
			require.NoError(t, err)
			return changes{secret.Edit(e)}
		})
	}
	result := edit(runner.YQ("values.yaml", `.auth.token = $token`, runner.Vars{"token": "007"}))
	assert.Equal(t, []string{"it: set .auth in values.yaml"}, lines(result))
	secret, err := s.Client.CoreV1().Secrets(s.ns).Get(t.Context(), "it", metav1.GetOptions{})
	require.NoError(t, err)
	assert.Equal(t, "# keep me\npassword: hunter2\nauth:\n  token: \"007\"\n", string(secret.Data["values.yaml"]))

	result = edit(jq(`.data["values.yaml"] | @base64d | error`))
	assert.Equal(t, []string{"it: BadData"}, lines(result))
	assert.NotContains(t, fmt.Sprint(result), "hunter2")
}

func TestAWaitThatRunsOutHoldsBackWhatFollows(t *testing.T) {
	s := newSite(t)
	s.set(`ready: "no"`)
	p := func(ctx context.Context, env *runner.Env, _ *runner.Object) changes {
		return changes{
			env.Wait(configMaps, s.ns, "it", `.data.ready == "yes"`, nil, time.Millisecond),
			env.Create(ctx, configMaps, manifest(s.ns, "next")),
		}
	}
	assert.Equal(t, []string{"it: TimedOut", "next: HeldBack"}, lines(s.run(p)))
	assert.Nil(t, s.configMap("next"))
	s.set(`ready: "yes"`)
	assert.Empty(t, s.run(p).Pending())
	assert.NotNil(t, s.configMap("next"))
}

func TestAWaitWithOtherVariablesIsAnotherWait(t *testing.T) {
	s := newSite(t)
	s.set(`ready: first`)
	result := s.run(func(_ context.Context, env *runner.Env, it *runner.Object) changes {
		wait := func(stage string) runner.Change {
			return env.Wait(configMaps, s.ns, "it", `.data.ready == $stage`, runner.Vars{"stage": stage}, time.Millisecond)
		}
		if it.GetLabels() == nil {
			return changes{wait("first"), it.Edit(jq(`.metadata.labels.stage = "second"`))}
		}
		return changes{wait("second"), it.Delete()}
	})
	assert.True(t, result.Has(runner.CodeTimedOut))
	assert.NotNil(t, s.configMap("it"))
}

func TestEachChangeOfAPlanSeesThoseBeforeIt(t *testing.T) {
	s := newSite(t)
	s.set(`a: "1"`)
	threeEdits := func(_ context.Context, _ *runner.Env, it *runner.Object) changes {
		return changes{it.Edit(jq(`.data.paused = "yes"`)), it.Edit(jq(`.data.a = "2"`)), it.Edit(jq(`del(.data.paused)`))}
	}
	want := []string{"it: set .data.paused", "it: set .data.a", "it: remove .data.paused"}
	assert.Equal(t, want, lines(s.plan(threeEdits)...))
	assert.Equal(t, want, lines(s.run(threeEdits)))
	assert.Equal(t, map[string]any{"a": "2"}, s.data())

	s.run(editing(jq(`.metadata.finalizers = ["example.com/keep"]`)))
	releaseAndDelete := func(_ context.Context, _ *runner.Env, it *runner.Object) changes {
		free := runner.Require(`.metadata.finalizers == null`, nil, notYet)
		return changes{it.Edit(jq(`del(.metadata.finalizers)`)), it.Delete(free)}
	}
	want = []string{"it: remove .metadata.finalizers", "it: delete"}
	assert.Equal(t, want, lines(s.plan(releaseAndDelete)...))
	assert.Equal(t, want, lines(s.run(releaseAndDelete)))
	assert.Nil(t, s.configMap("it"))
}

func TestAnEditThatCannotHoldNamesTheTrueCause(t *testing.T) {
	s := newSite(t)
	s.setGadget(`size: 2`)
	for expression, cause := range map[string]string{
		`.spec.unknown = 1`:                "prunes, defaults or rewrites",
		`del(.spec.size)`:                  "prunes, defaults or rewrites",
		`.spec.colour = (now | tostring)`:  "never gives the same result twice",
		`.metadata.labels.bad = "not one"`: "the API server refused it",
	} {
		p := withGadget(editing(jq(expression)))
		for _, result := range append(s.plan(p), s.run(p)) {
			require.Len(t, result.Pending(), 1, expression)
			assert.Contains(t, result.Pending()[0].Reason, cause, expression)
		}
	}
}

func TestAnEditReachesTheStatus(t *testing.T) {
	s := newSite(t)
	s.setGadget(`colour: red`)
	p := withGadget(editing(jq(`if .spec.colour then .status.colour = .spec.colour | del(.spec.colour) end`)))
	want := []string{"it: remove .spec.colour, set .status"}
	assert.Equal(t, want, lines(s.plan(p)...))
	assert.Equal(t, want, lines(s.run(p)))
	assert.Equal(t, map[string]any{"colour": "red"}, s.gadget().Object["status"])
	assert.Equal(t, map[string]any{"size": int64(1)}, s.gadget().Object["spec"])
}

func TestAnAuthorsMistakesFailTheRun(t *testing.T) {
	s := newSite(t)
	s.set(`a: "1"`)
	for complaint, p := range map[string]plan{
		"jq expression":          editing(jq(`.data |`)),
		"keep the object's name": editing(jq(`.metadata.name = "other"`)),
		"/it: no":                editing(func(*unstructured.Unstructured) error { return errors.New("no") }),
		"panic: oops":            editing(func(*unstructured.Unstructured) error { panic("oops") }),
		"a plan may only read": func(ctx context.Context, env *runner.Env, _ *runner.Object) changes {
			return changes{{Err: env.Client.CoreV1().ConfigMaps(s.ns).Delete(ctx, "it", metav1.DeleteOptions{})}}
		},
	} {
		_, err := s.try(p)
		assert.ErrorContains(t, err, complaint)
	}
	assert.Equal(t, map[string]any{"a": "1"}, s.data())
}

func TestExpressionsStopWithTheRun(t *testing.T) {
	s := newSite(t)
	s.set(`a: "b: 1"`)
	for _, expression := range []runner.Edit{jq(`last(repeat(.))`), runner.YQ("a", ".b = 2", nil)} {
		ctx, stop := context.WithCancelCause(t.Context())
		var stopped error
		job := s.job(s.env(s.Config, nil), func(_ context.Context, _ *runner.Env, it *runner.Object) changes {
			stopped = it.Edit(func(*unstructured.Unstructured) error {
				stop(apply.ErrDeadline)
				return nil
			}, expression).Err
			return nil
		})
		job.Migration.Deferrable = false
		_, err := apply.Run(ctx, job)
		require.NoError(t, err)
		assert.ErrorIs(t, stopped, apply.ErrDeadline)
	}
}

func TestAbsenceIsToldFromAWrongVersionAndFromAFailure(t *testing.T) {
	s := newSite(t)
	ctx, env := t.Context(), s.env(s.proxy.Config, nil)
	for _, name := range []string{"gad", "Gadget", "gadgets.example.com", "gadgets.v1.example.com"} {
		found, err := env.Find(ctx, name)
		require.NoError(t, err, name)
		assert.Equal(t, runner.Resource{GroupVersionResource: gadgets, Kind: "Gadget", Namespaced: true}, found)
	}
	for _, name := range []string{"nothings", "nothings.example.com", "nothings.example.org"} {
		_, err := env.Find(ctx, name)
		assert.ErrorIs(t, err, runner.ErrNotInstalled, name)
	}

	absent, wrongVersion := gadgets, gadgets
	absent.Resource, wrongVersion.Version = "nothings", "v2"
	object, err := env.Get(ctx, absent, s.ns, "it")
	assert.Nil(t, object)
	require.NoError(t, err)
	_, err = env.List(ctx, absent, "", "")
	assert.True(t, apierrors.IsNotFound(err) && errors.Is(err, runner.ErrNotInstalled), err)

	_, getErr := env.Get(ctx, wrongVersion, s.ns, "it")
	_, listErr := env.List(ctx, wrongVersion, "", "")
	for _, err := range []error{getErr, listErr} {
		require.ErrorContains(t, err, "does not serve v2, only v1")
		assert.False(t, apierrors.IsNotFound(err) || errors.Is(err, runner.ErrNotInstalled))
	}

	for _, code := range []int{http.StatusForbidden, http.StatusNotFound} {
		s.proxy.Intercept(testbed.Failing(http.MethodGet, "/apis/example.com", code, "broken"))
		_, findErr := env.Find(ctx, "gadgets.example.com")
		_, listErr := env.List(ctx, gadgets, "", "")
		for _, err := range []error{findErr, listErr} {
			require.Error(t, err)
			assert.False(t, apierrors.IsNotFound(err) || errors.Is(err, runner.ErrNotInstalled), err)
		}
	}
}

func TestCopyAndOrphan(t *testing.T) {
	s := newSite(t)
	s.setGadget(`colour: red`)
	s.run(withGadget(editing(jq(`.status.ready = true`))))
	var policy string
	s.proxy.Intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if testbed.Matches(r, http.MethodDelete, "/gadgets/") {
			policy = testbed.Body(r)
		}
		next.ServeHTTP(w, r)
	})
	assert.Equal(t, []string{"it: BadData"}, lines(s.run(withGadget(
		func(ctx context.Context, _ *runner.Env, it *runner.Object) changes { return changes{it.Copy(ctx)} }))))

	result := s.run(withGadget(func(ctx context.Context, _ *runner.Env, it *runner.Object) changes {
		return changes{it.Copy(ctx, jq(`.metadata.name = "new"`)), it.Orphan()}
	}))
	assert.Equal(t, apply.Counts{Done: 2}, result.Counts)
	copied := s.Get(t, "example.com/v1", "Gadget", s.ns+"/new")
	assert.Equal(t, s.gadget().Object["spec"], copied.Object["spec"])
	assert.NotContains(t, copied.Object, "status")
	assert.Contains(t, policy, "Orphan")
	assert.Equal(t, []string{metav1.FinalizerOrphanDependents}, s.gadget().GetFinalizers())
}

func TestAQueryTakesObjectsAsVariables(t *testing.T) {
	s := newSite(t)
	s.set(`a: "1"`)
	all, err := s.env(s.Config, nil).List(t.Context(), configMaps, s.ns, "")
	require.NoError(t, err)
	query, err := runner.Compile(`{names: [$all[].metadata.name], same: ($one == .), big: ($n + 1)}`, "all", "one", "n")
	require.NoError(t, err)
	type answer struct {
		Names []string
		Same  bool
		Big   int64
	}
	var got answer
	bound := query.With("all", all).With("one", all[0]).With("n", int64(1234567890123456789))
	require.NoError(t, bound.Ask(t.Context(), all[0], &got))
	assert.Equal(t, answer{[]string{"it"}, true, 1234567890123456790}, got)
	assert.ErrorContains(t, query.With("other", 1).Ask(t.Context(), nil, &got), "not compiled with $other")
}

func TestALibraryWritesThroughConfigForOnlyInAnApply(t *testing.T) {
	s := newSite(t)
	library := func(ctx context.Context, env *runner.Env) error {
		object := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "it"}}
		client := kubernetes.NewForConfigOrDie(env.ConfigFor(ctx)).CoreV1().ConfigMaps(s.ns)
		_, err := client.Create(context.Background(), object, metav1.CreateOptions{})
		return err
	}
	s.run(func(ctx context.Context, env *runner.Env, _ *runner.Object) changes {
		assert.ErrorContains(t, library(ctx, env), "a plan may only read")
		return changes{{Action: "write", Once: true, Apply: func(ctx context.Context) error { return library(ctx, env) }}}
	})
	assert.NotNil(t, s.configMap("it"))
}

func TestAListOfLargeObjectsIsReadInSmallPages(t *testing.T) {
	s := newSite(t)
	const count = 24
	for i := range count {
		_, err := s.Client.CoreV1().ConfigMaps(s.ns).Create(t.Context(), &corev1.ConfigMap{
			ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("c", i)}, Data: map[string]string{"a": strings.Repeat("x", 400<<10)},
		}, metav1.CreateOptions{})
		require.NoError(t, err)
	}
	var limits []string
	s.proxy.Intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if r.URL.Query().Has("continue") {
			limits = append(limits, r.URL.Query().Get("limit"))
		}
		next.ServeHTTP(w, r)
	})
	all, err := s.env(s.proxy.Config, nil).List(t.Context(), configMaps, s.ns, "")
	require.NoError(t, err)
	assert.Len(t, all, count)
	assert.Equal(t, []string{"5", "5", "5", "5"}, limits)
}

func TestARefusedEditStaysPendingThoughAnotherEditOfTheObjectSucceeds(t *testing.T) {
	s := newSite(t)
	s.set(`a: "1"`)
	result := s.run(func(ctx context.Context, env *runner.Env, it *runner.Object) changes {
		other := env.Create(ctx, configMaps, manifest(s.ns, "first"))
		if other.Apply == nil {
			other = it.Edit(jq(`.data.a = "2"`))
		}
		return changes{runner.Parallel(it.Edit(jq(`.metadata.labels.bad = "not one"`)), other)}
	})
	assert.Equal(t, apply.Counts{Done: 2, Pending: 1}, result.Counts)
}

func TestAFurtherEditOfTheSameFieldIsNewWork(t *testing.T) {
	s := newSite(t)
	s.set(`stage: "0", values.yaml: "{a: 1, b: 1, c: 1, d: 1, e: 1}"`)
	result := s.run(func(_ context.Context, _ *runner.Env, it *runner.Object) changes {
		if it.Object["data"].(map[string]any)["stage"] == "0" {
			return changes{it.Edit(jq(`.data.stage = "1"`)), it.Edit(jq(`.data.stage = "2"`))}
		}
		firstKey := runner.YQ("values.yaml", `(keys | .[0] // "none") as $k | del(.[$k])`, nil)
		return changes{it.Edit(jq(`.data.stage = "3"`)), it.Edit(firstKey)}
	})
	assert.Empty(t, result.Pending())
	assert.Equal(t, map[string]any{"stage": "3", "values.yaml": "{}"}, s.data())
}

func TestAnEditWithOnceIsMadeOnce(t *testing.T) {
	s := newSite(t)
	s.set(`a: ""`)
	result := s.run(func(ctx context.Context, _ *runner.Env, it *runner.Object) changes {
		c := it.Edit(jq(`.data.a += "x"`), func(*unstructured.Unstructured) error { return ctx.Err() })
		c.Once = true
		return changes{meanwhile(func() { s.set(`a: "y"`) }), c}
	})
	assert.Empty(t, result.Pending())
	assert.Equal(t, map[string]any{"a": "yx"}, s.data())
}

func TestACopyHasWhatEarlierWorkDoesToItsOriginal(t *testing.T) {
	s := newSite(t)
	s.set(`a: "1"`)
	move := func(ctx context.Context, _ *runner.Env, it *runner.Object) changes {
		return changes{it.Copy(ctx, jq(`.metadata.name = "new"`)), it.Delete()}
	}
	job := s.job(s.env(s.Config, nil), move)
	job.Blockers = []apply.Item{{Subject: runner.Subject{Kind: "ConfigMap", Namespace: s.ns, Name: "it"}}}
	_, err := apply.Run(t.Context(), job)
	require.NoError(t, err)
	assert.Nil(t, s.configMap("new"))

	s.run(func(ctx context.Context, env *runner.Env, it *runner.Object) changes {
		return append(changes{it.Edit(jq(`.data.a = "2"`))}, move(ctx, env, it)...)
	})
	assert.Equal(t, map[string]any{"a": "2"}, s.configMap("new").Object["data"])
}
