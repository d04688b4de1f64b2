package preview

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/cozystack/cozymigrate/internal/kube"
)

type transport struct {
	picture *Picture
	cluster string
	prefix  string // of the paths, where a proxy serves several clusters
	server  *server
	next    http.RoundTripper
}

// request is an HTTP request, and what its path names.
type request struct {
	*http.Request
	schema.GroupVersionResource
	collection                   collection
	namespace, name, subresource string
}

func (r request) key() string { return keyOf(r.namespace, r.name) }

// keyOf sorts as the server lists.
func keyOf(namespace, name string) string { return namespace + "/" + name }

func (t *transport) parse(req *http.Request) request {
	r := request{Request: req}
	parts := strings.Split(strings.Trim(strings.TrimPrefix(req.URL.Path, t.prefix), "/"), "/")
	take := func() (part string) {
		if len(parts) > 0 {
			part, parts = parts[0], parts[1:]
		}
		return part
	}
	if root := take(); root == "apis" {
		r.Group = take()
	} else if root != "api" {
		return r
	}
	r.Version = take()
	if len(parts) > 2 && parts[0] == "namespaces" && parts[2] != "status" && parts[2] != "finalize" {
		_, r.namespace = take(), take()
	}
	r.Resource, r.name, r.subresource = take(), take(), take()
	r.collection = collection{t.cluster, r.Group, r.Resource}
	return r
}

func (t *transport) RoundTrip(req *http.Request) (*http.Response, error) {
	r, query := t.parse(req), req.URL.Query()
	switch {
	case req.Method != http.MethodGet && query.Has("dryRun"): // It is the migration's own.
		if why := t.server.whyNoDryRun(req.Context(), r.GroupVersion()); why != "" {
			return nil, kube.Unforeseen("what a dry run of " + r.GroupResource().String() + " would say: " + why)
		}
		return t.next.RoundTrip(req)
	case req.Method != http.MethodGet:
		asking := r.Group == "authorization.k8s.io"
		if req.Context().Value(writingKey{}) == nil || asking || r.Resource == "" {
			return t.next.RoundTrip(req)
		}
		return t.write(r)
	case query.Has("watch"):
		return t.next.RoundTrip(req)
	case r.Resource == "":
		return t.discover(r)
	case r.name == "":
		return t.list(r)
	}
	return t.get(r)
}

// WrappedRoundTripper lets client-go reach the connections, to close them.
func (t *transport) WrappedRoundTripper() http.RoundTripper { return t.next }

// answer is a whole response.
type answer struct {
	code int
	body []byte
}

func (a answer) ok() bool { return a.code/100 == 2 }

// into decodes a successful answer, and tells whether there was one.
func (a answer) into(value any) bool { return a.ok() && json.Unmarshal(a.body, value) == nil }

func (a answer) err() error {
	failure := &apierrors.StatusError{}
	if json.Unmarshal(a.body, &failure.ErrStatus) != nil || failure.ErrStatus.Code == 0 {
		return apierrors.NewGenericServerResponse(a.code, "", schema.GroupResource{}, "", "", 0, true)
	}
	return failure
}

func refusal(err *apierrors.StatusError) answer {
	status := err.ErrStatus
	status.Kind, status.APIVersion = "Status", "v1"
	return jsonAnswer(int(status.Code), status)
}

func jsonAnswer(code int, value any) answer {
	body, _ := json.Marshal(value) // Only API types and decoded JSON come here.
	return answer{code, body}
}

func (a answer) to(r request) *http.Response {
	return &http.Response{
		StatusCode: a.code, Request: r.Request, Header: http.Header{"Content-Type": {runtime.ContentTypeJSON}},
		Body: io.NopCloser(bytes.NewReader(a.body)), ContentLength: int64(len(a.body)),
	}
}

// derive makes a request for JSON to the same address, with the same credentials.
func (r request) derive(method, contentType string, body []byte) *http.Request {
	req := r.Clone(r.Context())
	req.Method, req.Body, req.GetBody, req.ContentLength = method, nil, nil, int64(len(body))
	req.Header.Set("Accept", runtime.ContentTypeJSON)
	req.Header.Del("Content-Type")
	if body != nil {
		req.Header.Set("Content-Type", contentType)
		req.GetBody = func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(body)), nil }
		req.Body = io.NopCloser(bytes.NewReader(body))
	}
	return req
}

func (t *transport) send(req *http.Request) (answer, error) {
	resp, err := t.next.RoundTrip(req)
	if err != nil {
		return answer{}, err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	return answer{resp.StatusCode, body}, err
}
