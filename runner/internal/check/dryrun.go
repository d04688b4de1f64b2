package check

import (
	"context"
	"encoding/json"
	"errors"
	"reflect"
	"regexp"
	"strings"

	jsonpatch "github.com/evanphx/json-patch/v5"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/cozystack/cozymigrate/internal/kube"
	"github.com/cozystack/cozymigrate/internal/text"
	"github.com/cozystack/cozymigrate/runner"
	"github.com/cozystack/cozymigrate/runner/internal/record"
)

// errNoPatch replaces the errors of making a patch, which quote the object.
var errNoPatch = errors.New("its fields do not have the types that its kind needs")

// byAdmission tells the answer of a webhook or a policy, whose author may have it quote anything.
var byAdmission = regexp.MustCompile(`admission webhook|AdmissionPolicy`)

// write is what an upgrade does to an object that the next revision has. old and live may be nil.
type write struct {
	id              identity
	resource        kube.Resource
	old, next, live *unstructured.Unstructured
}

// tryWrite sends the request that Helm would send, as a dry run.
func (u *upgrade) tryWrite(ctx context.Context, w write) {
	const question = "whether the server accepts it"
	subject := w.id.subject()
	aggregated, err := kube.Aggregated(ctx, u.env.Client.Discovery().RESTClient(), w.resource.GroupVersion())
	if err != nil {
		u.unknown(subject, question, err)
		return
	}
	if aggregated {
		if w.live == nil || !reflect.DeepEqual(w.old, w.next) {
			u.untried(subject, "an aggregated API serves it, and such a server may take a dry run for a real write")
		}
		return
	}

	err = u.send(ctx, w)
	_, makesNamespace := u.next[identity{namespaceKind, types.NamespacedName{Name: w.id.Namespace}}]
	why := runner.Pending{Code: refused, Remedy: refusalRemedy(w)}
	switch {
	case err == nil:
		return
	case isMissingNamespace(err) && makesNamespace:
		u.untried(subject, "the upgrade has yet to create its namespace")
		return
	case isMissingNamespace(err):
		why.Reason, why.Remedy = "its namespace does not exist", "create the namespace, or render it in the chart"
	case errors.Is(err, errNoPatch):
		why.Reason = err.Error()
	case len(conflicts(err)) > 0:
		why.Reason = "another manager owns " + text.Some(conflicts(err)) + ", so Helm 4's apply fails"
		why.Remedy = "upgrade with --force-conflicts, or render the values that those fields have now"
	case strings.Contains(err.Error(), "failed to create typed patch object"): // a 500, which can quote values
		why.Reason = "it has a field that its kind lacks, or one of the wrong type, so Helm 4's apply fails"
		why.Remedy = "correct the chart; `kubectl apply --server-side --dry-run=server` names the field"
	case kube.IsRefusal(err):
		// Quota and Pod Security explain themselves without quoting values. Other answers can quote the manifest.
		confidential := !apierrors.IsForbidden(err) || byAdmission.MatchString(err.Error()) ||
			w.id.Kind == "Secret" || w.id.Kind == "HelmRelease"
		why.Reason = "the API server would refuse it: " + kube.Unquoted(err, confidential)
	default:
		u.unknown(subject, question, errors.New(kube.Unquoted(err, true)))
		return
	}
	u.report(subject, why)
}

// refusalRemedy never advises deleting what holds data.
func refusalRemedy(w write) string {
	const immutable = "correct the chart; or, to change an immutable field, have a migration delete the object first"
	switch {
	case w.live != nil && w.id.GroupKind == statefulSetKind:
		return immutable + ", as an orphan, so that its pods and PVCs stay"
	case w.live != nil && lossOf(w.id.GroupKind) == "":
		return immutable
	}
	return "correct the chart or its values, or exempt the object from the policy that refuses it"
}

func (u *upgrade) untried(subject runner.Subject, why string) {
	u.report(subject, runner.Pending{
		Code: couldNotTell, Reason: "it was not tried, since " + why, Remedy: "try the upgrade on a test cluster",
	})
}

func (u *upgrade) send(ctx context.Context, w write) error {
	client := u.env.Dynamic.Resource(w.resource.GroupVersionResource).Namespace(w.id.Namespace)
	target, dryRun := u.asSent(w.id, w.next), []string{metav1.DryRunAll}
	if u.serverSide {
		options := metav1.ApplyOptions{DryRun: dryRun, FieldManager: "helm"}
		if u.underFlux {
			options.FieldManager, options.Force = "helm-controller", true
		}
		_, err := client.Apply(ctx, w.id.Name, target, options)
		return err
	}
	if w.live == nil {
		_, err := client.Create(ctx, target, metav1.CreateOptions{DryRun: dryRun})
		return err
	}
	original := target // Helm has no other for an object that it adopts
	if w.old != nil {
		original = u.asSent(w.id, w.old)
	}
	patchType, patch, err := clientSidePatch(original, target, w.live)
	if err != nil {
		return errNoPatch
	}
	_, err = client.Patch(ctx, w.id.Name, patchType, patch, metav1.PatchOptions{DryRun: dryRun})
	return err
}

// asSent adds what Helm adds to an object.
func (u *upgrade) asSent(id identity, content *unstructured.Unstructured) *unstructured.Unstructured {
	object := content.DeepCopy()
	object.SetNamespace(id.Namespace)
	set := func(field, key, value string) {
		// Charts often leave labels or annotations null.
		if entries, _, _ := unstructured.NestedFieldNoCopy(object.Object, "metadata", field); entries == nil {
			unstructured.RemoveNestedField(object.Object, "metadata", field)
		}
		_ = unstructured.SetNestedField(object.Object, value, "metadata", field, key) // the server refuses other types
	}
	set("labels", record.ManagedByLabel, record.ManagedByHelm)
	set("annotations", record.NameAnnotation, u.release.Name)
	set("annotations", record.NamespaceAnnotation, u.release.Namespace)
	return object
}

// clientSidePatch makes Helm 3's patch: a three-way merge for a built-in kind, and for any other the difference
// between the two revisions.
func clientSidePatch(original, target, live *unstructured.Unstructured) (types.PatchType, []byte, error) {
	var texts [3][]byte
	for i, object := range []*unstructured.Unstructured{original, target, live} {
		var err error
		if texts[i], err = json.Marshal(object.Object); err != nil {
			return "", nil, err
		}
	}
	if !scheme.Scheme.Recognizes(target.GroupVersionKind()) {
		patch, err := jsonpatch.CreateMergePatch(texts[0], texts[1])
		return types.MergePatchType, patch, err
	}
	typed, err := scheme.Scheme.New(target.GroupVersionKind())
	if err != nil {
		return "", nil, err
	}
	strategy, err := strategicpatch.NewPatchMetaFromStruct(typed)
	if err != nil {
		return "", nil, err
	}
	patch, err := strategicpatch.CreateThreeWayMergePatch(texts[0], texts[1], texts[2], strategy, true)
	return types.StrategicMergePatchType, patch, err
}

func details(err error) metav1.StatusDetails {
	if answer, ok := errors.AsType[*apierrors.StatusError](err); ok && answer.ErrStatus.Details != nil {
		return *answer.ErrStatus.Details
	}
	return metav1.StatusDetails{}
}

func isMissingNamespace(err error) bool {
	return apierrors.IsNotFound(err) && details(err).Kind == "namespaces"
}

// conflicts lists the fields over which a server-side apply failed.
func conflicts(err error) (fields []string) {
	for _, cause := range details(err).Causes {
		if cause.Type == metav1.CauseTypeFieldManagerConflict {
			fields = append(fields, cause.Field)
		}
	}
	return fields
}
