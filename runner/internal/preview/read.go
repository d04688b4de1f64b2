package preview

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/cozystack/cozymigrate/internal/kube"
)

func (t *transport) get(r request) (*http.Response, error) {
	object, found := t.picture.get(r.collection, r.key())
	switch {
	case found && object.data == nil, !found && t.plannedKind(r) != "":
		return notFound(r).to(r), nil
	case found && object.version != r.Version:
		return nil, otherVersion(r)
	case found && (r.subresource == "" || r.subresource == "status"):
		return answer{http.StatusOK, object.data}.to(r), nil
	}
	return t.next.RoundTrip(r.Request)
}

func notFound(r request) answer { return refusal(apierrors.NewNotFound(r.GroupResource(), r.name)) }

func otherVersion(r request) error {
	return kube.Unforeseen(fmt.Sprintf("how the planned changes to %s read at version %s", r.GroupResource(), r.Version))
}

// page is a list whose items stay undecoded.
type page struct {
	metav1.TypeMeta `json:",inline"`
	Metadata        metav1.ListMeta   `json:"metadata"`
	Items           []json.RawMessage `json:"items"`
}

// separator joins the last key of a page to the server's continue token. It can occur in neither.
const separator = "%"

// list lays the planned objects over one page. The server lists in the order of keys, so each planned object belongs
// to the page whose stretch of keys it falls in.
func (t *transport) list(r request) (*http.Response, error) {
	query := r.URL.Query()
	after, token, ours := strings.Cut(query.Get("continue"), separator)
	kind := t.plannedKind(r)
	// A list that began before any change to its collection sees none, as it would not in the server's snapshot.
	if !ours && kind == "" && (query.Get("continue") != "" || !t.picture.touches(r.collection)) {
		return t.next.RoundTrip(r.Request)
	}

	p := page{TypeMeta: metav1.TypeMeta{APIVersion: r.GroupVersion().String(), Kind: kind + "List"}}
	if kind != "" {
		reportGap(r.Context(), fmt.Sprintf("what others will create of %s, which is not installed yet", r.GroupResource()))
	} else {
		reply, err := t.send(pageRequest(r, token))
		if err != nil {
			return nil, err
		}
		if !reply.into(&p) {
			return goingOnAfter(after, reply).to(r), nil
		}
	}

	items := map[string]json.RawMessage{}
	last := after
	for _, item := range p.Items {
		var header struct {
			Metadata struct{ Namespace, Name string }
		}
		if err := json.Unmarshal(item, &header); err != nil {
			return nil, fmt.Errorf("%w: an item of the list is no object", kube.ErrBadReply)
		}
		key := keyOf(header.Metadata.Namespace, header.Metadata.Name)
		items[key], last = item, max(last, key)
	}
	more := p.Metadata.Continue != ""
	changed := t.picture.where(r.collection, func(key string) bool {
		inNamespace := r.namespace == "" || strings.HasPrefix(key, r.namespace+"/")
		return inNamespace && key > after && (key <= last || !more)
	})
	for key, object := range changed {
		if object.data != nil && object.version != r.Version {
			return nil, otherVersion(r)
		}
		if items[key] = object.data; !selected(object.data, query) {
			delete(items, key)
		}
	}

	p.Items, p.Metadata.RemainingItemCount = []json.RawMessage{}, nil
	for _, key := range slices.Sorted(maps.Keys(items)) {
		p.Items = append(p.Items, items[key])
	}
	if more {
		p.Metadata.Continue = last + separator + p.Metadata.Continue
	}
	return jsonAnswer(http.StatusOK, p).to(r), nil
}

// goingOnAfter adds the last key to the token that a refusal offers in place of an expired one.
func goingOnAfter(key string, reply answer) answer {
	failure, _ := errors.AsType[*apierrors.StatusError](reply.err())
	if failure == nil || failure.ErrStatus.Continue == "" {
		return reply
	}
	failure.ErrStatus.Continue = key + separator + failure.ErrStatus.Continue
	return refusal(failure)
}

func pageRequest(r request, token string) *http.Request {
	req := r.derive(http.MethodGet, "", nil)
	if strings.Contains(r.Header.Get("Accept"), "as=PartialObjectMetadataList") {
		req.Header.Set("Accept", "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1")
	}
	if token != "" {
		query := req.URL.Query()
		query.Set("continue", token)
		req.URL.RawQuery = query.Encode()
	}
	return req
}

// selected tells whether a planned object exists and matches a list's selectors. The server has checked their syntax.
func selected(data []byte, query url.Values) bool {
	byLabel, byField := query.Get("labelSelector"), query.Get("fieldSelector")
	if data == nil || byLabel+byField == "" {
		return data != nil
	}
	var object unstructured.Unstructured
	labelSelector, labelErr := labels.Parse(byLabel)
	fieldSelector, fieldErr := fields.ParseSelector(byField)
	if labelErr != nil || fieldErr != nil || object.UnmarshalJSON(data) != nil {
		return false
	}
	values := fields.Set{}
	for _, term := range fieldSelector.Requirements() {
		if value, found, _ := unstructured.NestedFieldNoCopy(object.Object, strings.Split(term.Field, ".")...); found {
			values[term.Field] = fmt.Sprint(value)
		}
	}
	return labelSelector.Matches(labels.Set(object.GetLabels())) && fieldSelector.Matches(values)
}
