package fleet

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/json"
)

// question is what a request asks for, and so what its reply must look like.
type question struct {
	method string
	// api is false for the paths outside the resource API, such as /version and /openapi.
	api bool
	// groupVersion and resource are empty for the levels of discovery above them.
	groupVersion, resource, namespace, name, subresource string
	// converted says that the client asked for metadata or a table in place of the object.
	converted bool
	// page is the continue token that the request carries.
	page string
}

// parseQuestion reads a request to a server whose API is under prefix.
func parseQuestion(req *http.Request, prefix string) question {
	q := question{
		method: req.Method, page: req.URL.Query().Get("continue"),
		converted: strings.Contains(req.Header.Get("Accept"), "g=meta.k8s.io"),
	}
	parts := strings.Split(strings.Trim(strings.TrimPrefix(req.URL.Path, prefix), "/"), "/")
	length := map[string]int{"api": 2, "apis": 3}[parts[0]]
	if q.api = length > 0; !q.api || len(parts) < length {
		return q
	}
	q.groupVersion, parts = strings.Join(parts[1:length], "/"), parts[length:]
	if len(parts) > 2 && parts[0] == "namespaces" && parts[2] != "status" && parts[2] != "finalize" {
		q.namespace, parts = parts[1], parts[2:]
	}
	parts = append(parts, "", "", "")
	q.resource, q.name, q.subresource = parts[0], parts[1], parts[2]
	return q
}

// wantsObject tells the requests that are answered with a Kubernetes object.
func (q question) wantsObject() bool {
	return q.api && q.subresource != "log" && q.subresource != "proxy"
}

func (q question) wantsList() bool {
	return q.method == http.MethodGet && q.resource != "" && q.name == ""
}

// outline is the part of a reply that shows what it is.
type outline struct {
	APIVersion string          `json:"apiVersion"`
	Kind       string          `json:"kind"`
	Metadata   outlineMetadata `json:"metadata"`
	Items      outlineItems    `json:"items"`
}

type outlineMetadata struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	Continue  string `json:"continue"`
	Version   string `json:"resourceVersion"`
}

// outlineItems tells "items": null, which real servers send for an empty list, from no such field.
type outlineItems struct {
	raw []byte
}

func (i *outlineItems) UnmarshalJSON(data []byte) error {
	if i.raw != nil {
		return errors.New("items is given twice")
	}
	i.raw = data
	return nil
}

var discoveryKinds = []string{"APIVersions", "APIGroupList", "APIGroup", "APIGroupDiscoveryList"}

// check says why a successful reply is no answer to the question. client-go would take null, a Status or a list of
// another kind for an empty list, and so for "nothing to do". kindOf asks the server what kind the resource has.
func (q question) check(document []byte, kindOf func() (string, error)) (outline, error) {
	var reply outline
	if json.Unmarshal(document, &reply) != nil || reply.Kind == "" {
		return reply, errors.New("it is not a Kubernetes object")
	}
	var err error
	switch {
	case q.groupVersion == "":
		err = q.expect(reply, slices.Contains(discoveryKinds, reply.Kind))
	case q.resource == "":
		err = q.expect(reply, reply.Kind == "APIResourceList")
	case q.method == http.MethodDelete, q.subresource != "" && q.subresource != "status":
		// These are answered with a Status, or with a kind of their own such as Scale.
	case q.converted && reply.Kind == "Table":
	case q.wantsList():
		err = q.checkList(reply, kindOf)
	default:
		err = q.checkObject(reply, kindOf)
	}
	return reply, err
}

func (q question) expect(reply outline, right bool) error {
	if right {
		return nil
	}
	return fmt.Errorf("it is a %.64s of %.64s, which was not asked for", reply.Kind, reply.APIVersion)
}

func (q question) checkObject(reply outline, kindOf func() (string, error)) error {
	kind, err := q.kind(reply.APIVersion, reply.Kind, kindOf)
	if err != nil {
		return err
	}
	if reply.Kind != kind {
		return q.expect(reply, false)
	}
	if q.name != "" && reply.Metadata.Name != q.name || q.namespace != "" && reply.Metadata.Namespace != q.namespace {
		return errors.New("it is another object than was asked for")
	}
	return nil
}

func (q question) checkList(reply outline, kindOf func() (string, error)) error {
	claimed, conventional := strings.CutSuffix(reply.Kind, "List")
	kind, err := q.kind(reply.APIVersion, claimed, kindOf)
	if err != nil {
		return err
	}
	// A CRD may give its list any kind, but for that of the items.
	custom := !conventional && strings.Contains(q.groupVersion, ".") && claimed != kind && claimed != "Status"
	if kind == "" || reply.Kind != kind+"List" && !custom {
		return q.expect(reply, false)
	}
	var items []struct {
		Kind     string          `json:"kind"`
		Metadata outlineMetadata `json:"metadata"`
	}
	// Some empty lists have no items at all, such as the admission policies of Kubernetes 1.30.
	omitted := reply.Items.raw == nil && reply.Metadata.Version != ""
	if !omitted && json.Unmarshal(reply.Items.raw, &items) != nil {
		return errors.New("it has no list of items")
	}
	for _, item := range items {
		switch {
		case item.Metadata.Name == "":
			return errors.New("it has an item without a name")
		case item.Kind != "" && item.Kind != kind, q.namespace != "" && item.Metadata.Namespace != q.namespace:
			return errors.New("it has an item that was not asked for")
		}
	}
	if q.page != "" && reply.Metadata.Continue == q.page {
		return errors.New("its next page is the same page")
	}
	return nil
}

// kind gives the kind that the resource has in a reply of that API version, or "" if it cannot be in one.
// Most resources are named after their kind, so the server is asked only if the claimed kind does not fit.
func (q question) kind(apiVersion, claimed string, kindOf func() (string, error)) (string, error) {
	if q.converted && strings.HasPrefix(apiVersion, "meta.k8s.io/") {
		return "PartialObjectMetadata", nil
	}
	if apiVersion != q.groupVersion || claimed == "Status" && apiVersion == "v1" {
		return "", nil
	}
	plural, _ := meta.UnsafeGuessKindToResource(schema.GroupVersionKind{Kind: claimed})
	if plural.Resource == q.resource {
		return claimed, nil
	}
	return kindOf()
}
