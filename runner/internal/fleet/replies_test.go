package fleet

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"

	"github.com/cozystack/cozymigrate/internal/kube"
	"github.com/cozystack/cozymigrate/runner"
)

// canned answers every request with one document, and opens no connection.
type canned struct {
	status      int
	contentType string
	body        string
}

func (c canned) RoundTrip(*http.Request) (*http.Response, error) {
	return &http.Response{
		StatusCode: c.status, Header: http.Header{"Content-Type": {c.contentType}},
		Body: io.NopCloser(strings.NewReader(c.body)),
	}, nil
}

func inspected(server canned) *rest.Config {
	address := &url.URL{Scheme: "https", Host: "tenant.invalid"}
	unlimited := &account{budget: &budget{share: 1 << 60}}
	return kube.Configure(&rest.Config{
		Host: address.String(), Transport: &inspector{next: server, server: address, account: unlimited},
	}, kube.Limits{})
}

func podList(items string) string {
	return `{"kind":"PodList","apiVersion":"v1","items":` + items + `}`
}

func podWith(spec string) string {
	return podList(`[{"metadata":{"name":"a","namespace":"default"},"spec":` + spec + `}]`)
}

func repeated(element string, n int) string {
	return "[" + strings.Repeat(element+",", n) + element + "]"
}

// podLists are replies to a list of pods, and a part of the error that each must give.
var podLists = map[string]struct{ body, err string }{
	"empty":             {podList(`[]`), ""},
	"null items":        {podList(`null`), ""},
	"items left out":    {`{"kind":"PodList","apiVersion":"v1","metadata":{"resourceVersion":"7"}}`, ""},
	"one pod":           {podWith(`{"nodeName":"12e45678"}`), ""},
	"null":              {`null`, "not a Kubernetes object"},
	"nothing":           {``, "not a Kubernetes object"},
	"an empty object":   {`{}`, "not a Kubernetes object"},
	"a Status":          {`{"kind":"Status","apiVersion":"v1","status":"Success"}`, "is a Status"},
	"another kind":      {`{"kind":"SecretList","apiVersion":"v1","items":[]}`, "not what was asked for"},
	"another version":   {`{"kind":"PodList","apiVersion":"v2","items":[]}`, "not what was asked for"},
	"one object":        {`{"kind":"Pod","apiVersion":"v1","items":[]}`, "not what was asked for"},
	"no items":          {`{"kind":"PodList","apiVersion":"v1"}`, "no list of items"},
	"items in capitals": {`{"kind":"PodList","apiVersion":"v1","Items":[]}`, "no list of items"},
	"items twice":       {podList(`[{}],"items":[]`), "not a Kubernetes object"},
	"a nameless item":   {podList(`[{}]`), "without a name"},
	"a stranger":        {podList(`[{"metadata":{"name":"a","namespace":"other"}}]`), "not asked for"},
	"empty items":       {podList(repeated(`{}`, 350_000)), "too large"},
	"null containers":   {podWith(`{"containers":` + repeated(`null`, 200_000) + `}`), "too large"},
	"too long":          {podWith(`{"nodeName":"` + strings.Repeat("x", maxReply) + `"}`), "too large"},
	"too deep":          {podWith(strings.Repeat(`[`, 5000) + strings.Repeat(`]`, 5000)), "too deeply"},
	"a huge quantity":   {podWith(`{"overhead":{"cpu":"1e-999999999"}}`), "out of range"},
	"a metric's target": {podWith(`{"target":{"value":"1e-999999999"}}`), "out of range"},
	"a variable":        {podWith(`{"containers":[{"env":[{"value":"12e45678"}]}]}`), ""},
	"a bare quantity":   {podWith(`{"volumes":[{"emptyDir":{"size\u004cimit":1e-999999999}}]}`), "out of range"},
}

func listPods(t *testing.T, server canned) (*corev1.PodList, error) {
	return podsOf(server).List(t.Context(), metav1.ListOptions{})
}

func podsOf(server canned) corev1client.PodInterface {
	return kubernetes.NewForConfigOrDie(inspected(server)).CoreV1().Pods("default")
}

func TestOnlyAnAnswerToTheRequestIsDecoded(t *testing.T) {
	for name, reply := range podLists {
		_, err := listPods(t, canned{http.StatusOK, jsonType, reply.body})
		if reply.err == "" {
			assert.NoError(t, err, name)
		} else {
			assert.ErrorContains(t, err, reply.err, name)
		}
	}
	_, err := listPods(t, canned{http.StatusOK, "application/yaml", podList(`[]`)})
	assert.ErrorContains(t, err, "not JSON")
	refusal := `{"details":{"causes":` + repeated(`{}`, 350_000) + `}}`
	_, err = listPods(t, canned{http.StatusForbidden, jsonType, refusal})
	assert.ErrorIs(t, err, kube.ErrTooLarge)

	other := `{"kind":"Pod","apiVersion":"v1","metadata":{"name":"b","namespace":"default"}}`
	_, err = podsOf(canned{http.StatusOK, jsonType, other}).Get(t.Context(), "a", metav1.GetOptions{})
	assert.ErrorContains(t, err, "another object")
}

func TestTheEventsOfAWatchAreHeldToTheSameLimits(t *testing.T) {
	event := func(spec string) string {
		return `{"type":"ADDED","object":{"kind":"Pod","apiVersion":"v1","spec":` + spec + "}}\n"
	}
	for _, bad := range []string{repeated(`{}`, 350_000), repeated("{}\n", 350_000)} {
		server := canned{http.StatusOK, jsonType, event(`{}`) + event(`{"containers":`+bad+`}`) + event(`{}`)}
		watch, err := podsOf(server).Watch(t.Context(), metav1.ListOptions{})
		require.NoError(t, err)
		var seen []string
		for event := range watch.ResultChan() {
			seen = append(seen, string(event.Type))
		}
		assert.Equal(t, []string{"ADDED", "ERROR"}, seen)
	}
}

// A check that turned down a real server's answer would leave its tenant pending for ever.
func TestARealServersAnswersAllPass(t *testing.T) {
	s := newSite(t, 1)
	s.Apply(t, `
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: mice.example.com}
spec:
  group: example.com
  scope: Cluster
  names: {plural: mice, kind: Mouse, listKind: Nest}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]`)
	listed := 0
	s.job.Migration.Plan = func(ctx context.Context, env *runner.Env) ([]runner.Change, error) {
		lists, err := env.Client.Discovery().ServerPreferredResources()
		assert.NoError(t, err)
		_, err = env.Client.Discovery().OpenAPIV3().Paths()
		assert.NoError(t, err)
		for _, list := range lists {
			for _, served := range list.APIResources {
				if !strings.Contains(served.Verbs.String(), "watch") {
					continue
				}
				resource := schema.FromAPIVersionAndKind(list.GroupVersion, "").GroupVersion().WithResource(served.Name)
				_, err := metadata.NewForConfigOrDie(env.Config).Resource(resource).List(ctx, metav1.ListOptions{})
				assert.NoError(t, err)
				objects, err := env.List(ctx, resource, "", "")
				if listed++; assert.NoError(t, err) && len(objects) > 0 {
					_, err = env.Get(ctx, resource, objects[0].GetNamespace(), objects[0].GetName())
					assert.NoError(t, err)
				}
			}
		}
		return nil, nil
	}
	assert.Empty(t, s.run().Changes)
	assert.Greater(t, listed, 50)
}

func allocated(do func()) int64 {
	var before, after runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&before)
	do()
	runtime.GC()
	runtime.ReadMemStats(&after)
	return int64(after.HeapAlloc) - int64(before.HeapAlloc)
}

func TestTheWeightCoversWhatDecodingKeeps(t *testing.T) {
	const n = 5000
	for _, document := range []string{
		podWith(`{"ephemeralContainers":` + repeated(`null`, n) + `}`),
		podWith(`{"volumes":` + repeated(`{"rbd":{},"iscsi":{},"csi":{}}`, n) + `}`),
		podWith(`{"containers":` + repeated(`{"resources":{"limits":{"a":"1"}}}`, n) + `}`),
		podList(repeated(`{"metadata":{"name":"a"}}`, n)),
	} {
		weight, err := weigh([]byte(document))
		require.NoError(t, err)
		for _, into := range []any{&corev1.PodList{}, &unstructured.UnstructuredList{}} {
			kept := allocated(func() { require.NoError(t, json.Unmarshal([]byte(document), into)) })
			assert.Less(t, kept, weight*5/4, "%T of %.100s", into, document)
			runtime.KeepAlive(into)
		}
	}
}

// FuzzReplies checks that no reply crashes a client, and that a list which passes has lost none of its items.
func FuzzReplies(f *testing.F) {
	for _, reply := range podLists {
		if len(reply.body) < 1000 {
			f.Add(reply.body, true)
		}
	}
	f.Add(`{"kind":"Status","apiVersion":"v1","status":"Failure","code":403,"message":"no"}`, false)
	f.Fuzz(func(t *testing.T, body string, ok bool) {
		server := canned{http.StatusForbidden, jsonType, body}
		if ok {
			server.status = http.StatusOK
		}
		pods := dynamic.NewForConfigOrDie(inspected(server)).Resource(corev1.SchemeGroupVersion.WithResource("pods"))
		if _, err := pods.Namespace("default").Get(t.Context(), "a", metav1.GetOptions{}); err == nil {
			require.True(t, ok)
		}
		list, err := listPods(t, server)
		if err != nil {
			return
		}
		var plain map[string]any
		require.True(t, ok)
		if json.Unmarshal([]byte(body), &plain) != nil {
			return // It has a number that is no float64.
		}
		require.Equal(t, "PodList", plain["kind"])
		if list.ResourceVersion == "" {
			require.Contains(t, plain, "items")
		}
		items, _ := plain["items"].([]any)
		require.Len(t, list.Items, len(items))
	})
}

// FuzzKubeconfig checks that whatever is accepted names no file or program, and that no error quotes the input.
func FuzzKubeconfig(f *testing.F) {
	for _, user := range []string{`token: hunter2`, `tokenFile: hunter2`, `exec: {command: hunter2}`, `as: hunter2`} {
		f.Add(fmt.Appendf(nil, `{current-context: c, contexts: [{name: c, context: {cluster: c, user: u}}],
  clusters: [{name: c, cluster: {server: "https://tenant.invalid"}}], users: [{name: u, user: {%s}}]}`, user))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		cfg, err := parseKubeconfig(data)
		if err != nil {
			require.NotContains(t, err.Error(), "hunter2")
			return
		}
		require.True(t, strings.HasPrefix(strings.ToLower(cfg.Host), "https://"))
		require.Empty(t, cfg.CAFile+cfg.CertFile+cfg.KeyFile+cfg.BearerTokenFile)
		require.Nil(t, cfg.ExecProvider)
		require.Nil(t, cfg.AuthProvider)
	})
}
