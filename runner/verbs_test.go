package runner_test

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/cozystack/cozymigrate/runner"
	"github.com/cozystack/cozymigrate/runner/runnertest"
)

var (
	configMaps = corev1.SchemeGroupVersion.WithResource("configmaps")
	secrets    = corev1.SchemeGroupVersion.WithResource("secrets")
)

type changes = []runner.Change

// site runs one-off migrations on the ConfigMap default/it.
type site struct {
	*runnertest.Cluster
	*testing.T
}

func (s site) set(data string) {
	s.Apply(`{apiVersion: v1, kind: ConfigMap, metadata: {name: it, namespace: default}, data: {` + data + `}}`)
}

func (s site) data() any { return s.Get("v1", "ConfigMap", "default/it").Object["data"] }

func migration(plan func(ctx context.Context, env *runner.Env, it *runner.Object) changes) runner.Migration {
	return runner.Migration{Name: "test", Deferrable: true, Plan: func(ctx context.Context, env *runner.Env) (changes, error) {
		it, err := env.Get(ctx, configMaps, "default", "it")
		if err != nil {
			return nil, err
		}
		return plan(ctx, env, it), nil
	}}
}

func editing(edits ...runner.Edit) runner.Migration {
	return migration(func(_ context.Context, _ *runner.Env, it *runner.Object) changes { return changes{it.Edit(edits...)} })
}

// meanwhile is a change that stands for another client's write between a plan and its apply.
func meanwhile(write func()) runner.Change {
	return runner.Change{Action: "meanwhile", Once: true, Apply: func(context.Context) error {
		write()
		return nil
	}}
}

var notYet = runner.Pending{Reason: "not yet", Remedy: "wait"}

func TestVerbs(t *testing.T) {
	c := runnertest.Start(t, runnertest.Options{})
	for name, test := range map[string]func(site){
		"a plan shows paths and writes nothing": func(s site) {
			s.set(`a: "1"`)
			m := editing(runner.JQ(`.data = {b: $text}`, runner.Vars{"text": `") | halt_error`}), func(u *unstructured.Unstructured) error {
				u.SetLabels(map[string]string{"example.com/done": "yes"})
				return nil
			})
			want := []string{"ConfigMap/default/it: remove .data.a, set .data.b, set .metadata.labels"}
			assert.Equal(s, want, c.Plan(m).Changes)
			assert.Equal(s, map[string]any{"a": "1"}, s.data())
			assert.Equal(s, want, c.Run(m).Changes)
			assert.Equal(s, map[string]any{"b": `") | halt_error`}, s.data())
			assert.Zero(s, c.Run(m))
		},
		"an edit is made again on a changed object": func(s site) {
			s.set(`a: "1"`)
			require.NoError(s, c.Run(migration(func(_ context.Context, _ *runner.Env, it *runner.Object) changes {
				return changes{meanwhile(func() { s.set(`a: "2"`) }), it.Edit(runner.JQ(`.data.copy //= .data.a`, nil))}
			})).Err)
			assert.Equal(s, map[string]any{"a": "2", "copy": "2"}, s.data())
		},
		"a precondition holds at the moment of the delete": func(s site) {
			s.set(`state: unused`)
			result := c.Run(migration(func(_ context.Context, _ *runner.Env, it *runner.Object) changes {
				return changes{meanwhile(func() { s.set(`state: used`) }), it.Delete(runner.Require(`.data.state == "unused"`, nil, notYet))}
			}))
			assert.Equal(s, []string{"ConfigMap/default/it: not yet; wait"}, result.Pending)
			assert.Equal(s, map[string]any{"state": "used"}, s.data())
		},
		"yq edits a Secret, and no value is shown": func(s site) {
			c.Apply(`{apiVersion: v1, kind: Secret, metadata: {name: it, namespace: default}, stringData: {values.yaml: "# keep me\npassword: hunter2\n"}}`)
			edit := func(e runner.Edit) runnertest.Result {
				return c.Run(runner.Migration{Name: "test", Deferrable: true, Plan: func(ctx context.Context, env *runner.Env) (changes, error) {
					secret, err := env.Get(ctx, secrets, "default", "it")
					return changes{secret.Edit(e)}, err
				}})
			}
			assert.Equal(s, []string{"Secret/default/it: set .auth in values.yaml"}, edit(runner.YQ("values.yaml", `.auth.token = $token`, runner.Vars{"token": "007"})).Changes)
			stored, err := base64.StdEncoding.DecodeString(c.Get("v1", "Secret", "default/it").Object["data"].(map[string]any)["values.yaml"].(string))
			require.NoError(s, err)
			assert.Equal(s, "# keep me\npassword: hunter2\nauth:\n  token: \"007\"\n", string(stored))

			result := edit(runner.JQ(`.data["values.yaml"] | @base64d | error`, nil))
			assert.Len(s, result.Pending, 1)
			assert.NotContains(s, fmt.Sprint(result), "hunter2")
		},
		"a wait that runs out holds back what follows": func(s site) {
			s.set(`ready: "no"`)
			m := migration(func(ctx context.Context, env *runner.Env, _ *runner.Object) changes {
				return changes{
					env.Wait(configMaps, "default", "it", `.data.ready == "yes"`, nil, time.Millisecond),
					env.Create(ctx, configMaps, `{apiVersion: v1, kind: ConfigMap, metadata: {name: next, namespace: default}}`),
				}
			})
			assert.Len(s, c.Run(m).Pending, 2)
			assert.Nil(s, c.Get("v1", "ConfigMap", "default/next"))
			s.set(`ready: "yes"`)
			assert.Empty(s, c.Run(m).Pending)
			assert.NotNil(s, c.Get("v1", "ConfigMap", "default/next"))
		},
		"a refusal is pending, and fails a migration that cannot finish late": func(s site) {
			m := editing(runner.JQ(`.metadata.labels.bad = "not a label"`, nil))
			result := c.Run(m)
			require.NoError(s, result.Err)
			assert.Contains(s, result.Pending[0], "the API server refused it")
			m.Deferrable = false
			assert.ErrorContains(s, c.Run(m).Err, "ConfigMap/default/it")
		},
		"an edit that is never finished stops": func(s site) {
			s.set(`a: ""`)
			assert.Contains(s, c.Run(editing(runner.JQ(`.data.a += "x"`, nil))).Pending[0], "needed again each time")
		},
		"an author's mistakes fail the run": func(s site) {
			assert.ErrorContains(s, c.Run(editing(runner.JQ(`.data |`, nil))).Err, "jq expression")
			assert.ErrorContains(s, c.Run(editing(runner.JQ(`.metadata.name = "other"`, nil))).Err, "keep the object's name")
			assert.ErrorContains(s, c.Run(editing(func(*unstructured.Unstructured) error { return errors.New("no") })).Err, "ConfigMap/default/it: no")
			assert.ErrorContains(s, c.Run(editing(func(*unstructured.Unstructured) error { panic("oops") })).Err, "panic: oops")
			assert.Nil(s, c.Get("coordination.k8s.io/v1", "Lease", "cozy-system/runnertest-version-lock").Object["spec"].(map[string]any)["holderIdentity"])
		},
		"a plan cannot write": func(s site) {
			assert.ErrorContains(s, c.Run(migration(func(ctx context.Context, env *runner.Env, _ *runner.Object) changes {
				return changes{{Err: env.Client.CoreV1().ConfigMaps("default").Delete(ctx, "it", metav1.DeleteOptions{})}}
			})).Err, "a plan may only read")
			assert.NotNil(s, s.data())
		},
	} {
		s := site{c, t}
		require.NoError(t, c.Run(editing(runner.JQ(`del(.data, .metadata.labels)`, nil))).Err)
		s.set(`a: "1"`)
		t.Run(name, func(t *testing.T) {
			s.T = t
			test(s)
		})
	}
}
