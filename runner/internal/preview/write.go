package preview

import (
	"encoding/json"
	"io"
	"net/http"
	"path"
	"slices"

	evanphx "github.com/evanphx/json-patch/v5"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/uuid"

	"github.com/cozystack/cozymigrate/internal/jsonpatch"
	"github.com/cozystack/cozymigrate/internal/kube"
)

const (
	dependent = "they depend on earlier changes of the plan"

	errUnusual = kube.Unforeseen("what follows from a write other than a creation, an update, a patch or a deletion")
)

// write answers a write as the server would, and keeps the result in the picture.
func (t *transport) write(r request) (*http.Response, error) {
	var body []byte
	var err error
	if r.Body != nil {
		defer r.Body.Close()
		if body, err = io.ReadAll(r.Body); err != nil {
			return nil, err
		}
	}
	var reply answer
	switch {
	case r.Method == http.MethodPost && r.name == "":
		reply, err = t.create(r, body)
	case r.name == "" || r.Method == http.MethodPost || r.subresource != "" && r.subresource != "status":
		err = errUnusual
	case r.Method == http.MethodDelete:
		reply, err = t.remove(r, body)
	default:
		reply, err = t.update(r, body)
	}
	if err != nil {
		return nil, err
	}
	return reply.to(r), nil
}

func (t *transport) create(r request, body []byte) (answer, error) {
	var object unstructured.Unstructured
	if object.UnmarshalJSON(body) != nil || object.GetName() == "" {
		return answer{}, kube.Unforeseen("the names that the server will generate")
	}
	r.name = object.GetName()
	earlier, known := t.picture.get(r.collection, r.key())
	if earlier.data != nil {
		return refusal(apierrors.NewAlreadyExists(r.GroupResource(), r.name)), nil
	}
	object.SetUID(uuid.NewUUID())
	return t.createAs(r, &object, known)
}

// createAs asks the server whether it would create an object, and keeps what it makes of it. replacing says that
// the server may still have an object of that name, which the plan deletes first.
func (t *transport) createAs(r request, object *unstructured.Unstructured, replacing bool) (answer, error) {
	uid, deleted := object.GetUID(), object.GetDeletionTimestamp()
	status, hasStatus := object.Object["status"]
	namespace, _ := t.picture.get(collection{t.cluster, "", "namespaces"}, keyOf("", r.namespace))
	if namespace.created || t.plannedKind(r) != "" {
		unchecked(r, dependent)
	} else {
		object.SetResourceVersion("")
		req := r.derive(http.MethodPost, runtime.ContentTypeJSON, jsonAnswer(0, object.Object).body)
		if r.Method != http.MethodPost {
			req.URL.Path, req.URL.RawPath = path.Dir(req.URL.Path), ""
		}
		reply, err := t.dryRun(r, req)
		switch {
		case err != nil:
			return answer{}, err
		case reply == nil, replacing && apierrors.IsAlreadyExists(reply.err()): // The name is checked last.
		case !reply.into(object):
			return *reply, nil
		}
	}
	if hasStatus && r.Method != http.MethodPost {
		object.Object["status"] = status
	}
	object.SetNamespace(r.namespace)
	object.SetUID(uid)
	object.SetResourceVersion("1")
	object.SetDeletionTimestamp(deleted)
	return t.keep(r, object, true)
}

// keep puts an object into the picture, and answers with it.
func (t *transport) keep(r request, object *unstructured.Unstructured, created bool) (answer, error) {
	reply := jsonAnswer(http.StatusOK, object.Object)
	kept := planned{version: r.Version, data: reply.body, created: created}
	if object.GetDeletionTimestamp() != nil && len(object.GetFinalizers()) == 0 {
		kept.data = nil
	}
	return reply, t.picture.put(r.collection, r.key(), kept)
}

func (t *transport) update(r request, body []byte) (answer, error) {
	earlier, known := t.picture.get(r.collection, r.key())
	switch {
	case known && earlier.data == nil:
		return notFound(r), nil
	case known && earlier.version != r.Version:
		return answer{}, otherVersion(r)
	case known:
		return t.updateAgain(r, earlier, body)
	}
	reply, err := t.dryRun(r, r.derive(r.Method, r.Header.Get("Content-Type"), body))
	if err != nil {
		return answer{}, err
	}
	if reply != nil {
		object := &unstructured.Unstructured{}
		if !reply.into(object) {
			return *reply, nil
		}
		return t.keep(r, object, false)
	}
	stored, err := t.stored(r)
	if err != nil || !stored.ok() {
		return stored, err
	}
	object, refused, err := updated(r, stored.body, body)
	if object == nil {
		return refused, err
	}
	return t.keep(r, object, false)
}

// updateAgain asks the server about all the planned edits of an object together, since it has seen none of them.
func (t *transport) updateAgain(r request, earlier planned, body []byte) (answer, error) {
	object, refused, err := updated(r, earlier.data, body)
	if object == nil {
		return refused, err
	}
	if r.subresource != "" {
		unchecked(r, dependent)
		return t.keep(r, object, earlier.created)
	}
	if earlier.created {
		return t.createAs(r, object, true)
	}
	stored, err := t.stored(r)
	var original unstructured.Unstructured
	if err != nil || !stored.into(&original) {
		return stored, err
	}
	operations := slices.DeleteFunc(jsonpatch.Diff(original.Object, object.Object), func(op jsonpatch.Operation) bool {
		return op.Path[0] == "metadata" && len(op.Path) > 1 && slices.Contains(bookkeeping, op.Path[1])
	})
	if len(operations) == 0 {
		return t.keep(r, object, false)
	}
	patch, err := jsonpatch.Encode(operations, "")
	if err != nil {
		return answer{}, err
	}
	reply, err := t.dryRun(r, r.derive(http.MethodPatch, string(types.JSONPatchType), patch))
	if err != nil {
		return answer{}, err
	}
	if reply == nil {
		return t.keep(r, object, false)
	}
	accepted := &unstructured.Unstructured{}
	if !reply.into(accepted) {
		return *reply, nil
	}
	if status, has := object.Object["status"]; has {
		accepted.Object["status"] = status
	}
	accepted.SetDeletionTimestamp(object.GetDeletionTimestamp())
	return t.keep(r, accepted, false)
}

// bookkeeping are the metadata that only the server writes.
var bookkeeping = []string{
	"managedFields", "generation", "resourceVersion", "deletionTimestamp", "deletionGracePeriodSeconds",
}

// stored reads an object from the server itself.
func (t *transport) stored(r request) (answer, error) {
	req := r.derive(http.MethodGet, "", nil)
	req.URL.RawQuery = ""
	if r.subresource != "" {
		req.URL.Path, req.URL.RawPath = req.URL.Path[:len(req.URL.Path)-len("/"+r.subresource)], ""
	}
	return t.send(req)
}

// updated makes an update or a patch in memory. If the object is nil, the answer says why.
func updated(r request, current, body []byte) (*unstructured.Unstructured, answer, error) {
	var err error
	switch contentType := types.PatchType(r.Header.Get("Content-Type")); {
	case r.Method == http.MethodPut:
	case contentType == types.MergePatchType:
		body, err = evanphx.MergePatch(current, body)
	case contentType == types.JSONPatchType:
		var patch evanphx.Patch
		if patch, err = evanphx.DecodePatch(body); err == nil {
			body, err = patch.Apply(current)
		}
	default:
		return nil, answer{}, kube.Unforeseen("what follows from a patch that only the server can merge")
	}
	object := &unstructured.Unstructured{}
	if err != nil || object.UnmarshalJSON(body) != nil {
		misfit := apierrors.NewConflict(r.GroupResource(), r.name, evanphx.ErrTestFailed)
		return nil, refusal(misfit), nil //nolint:nilerr // The server would answer so.
	}
	return object, answer{}, nil
}

func (t *transport) remove(r request, body []byte) (answer, error) {
	var options metav1.DeleteOptions
	_ = json.Unmarshal(body, &options) // A deletion may have no options.
	if len(options.DryRun) > 0 {
		return answer{}, errUnusual
	}
	earlier, known := t.picture.get(r.collection, r.key())
	current := answer{http.StatusOK, earlier.data}
	if known && earlier.data == nil {
		return notFound(r), nil
	}
	if !known {
		var err error
		if current, err = t.stored(r); err != nil || !current.ok() {
			return current, err
		}
	}
	if !earlier.created {
		// It has no body, because the server would then ignore dryRun in the query.
		reply, err := t.dryRun(r, r.derive(http.MethodDelete, "", nil))
		switch {
		case err != nil:
			return answer{}, err
		case reply == nil || reply.ok():
		case known: // The server judged the object without its planned edits, which may lift the protection.
			unchecked(r, dependent)
		default:
			return *reply, nil
		}
	}
	object := &unstructured.Unstructured{}
	if object.UnmarshalJSON(current.body) != nil {
		return answer{}, kube.ErrBadReply
	}
	if len(object.GetFinalizers()) > 0 {
		reportGap(r.Context(), "when controllers will let go of the deleted objects that have finalizers")
	}
	object.SetDeletionTimestamp(new(metav1.Now()))
	return t.keep(r, object, earlier.created)
}
