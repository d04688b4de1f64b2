package rebind

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/cozystack/cozymigrate/internal/kube"
)

// A source that declares the old class will put it back. The class is immutable, so a forced apply does that by
// deleting the claim, and with it the volume.

// provenance says who else writes a claim or a StatefulSet.
type provenance struct {
	// declared says what declares its class, in words that follow its name. It is empty if nothing does.
	declared string
	// creator names what would create it again if it were missing, whether or not that declares a class.
	creator string
}

// The places in which an object has a class.
var (
	claimClassPaths = [][]string{
		{"spec", "storageClassName"},
		{"metadata", "annotations", corev1.BetaStorageClassAnnotation},
	}
	// The templates are one field, which a manager has whole or not at all.
	setClassPaths = [][]string{{"spec", "volumeClaimTemplates"}}
)

// provenanceOf needs the object's managedFields. A class that admission filled in has no manager.
func provenanceOf(object metav1.Object, classPaths [][]string) provenance {
	if owner := metav1.GetControllerOf(object); owner != nil && !is(owner, kindStatefulSet) {
		operator := owner.Kind + " " + owner.Name
		return provenance{declared: "belongs to " + operator, creator: "the controller of " + operator}
	}

	// A StatefulSet that controls a claim is no source of it. Its templates are judged apart.
	source := kube.SourceOf(&metav1.ObjectMeta{
		Labels: object.GetLabels(), Annotations: object.GetAnnotations(), ManagedFields: object.GetManagedFields(),
	})
	name := func(fallback string) string {
		if source != "" {
			return source
		}
		return fallback
	}
	declaredBy := func(who string) provenance {
		return provenance{declared: "has its class declared by " + who, creator: who}
	}
	found := provenance{creator: source}
	fromHelm := object.GetAnnotations()[helmNameAnnotation] != ""
	for _, entry := range object.GetManagedFields() {
		if entry.Subresource != "" || entry.FieldsV1 == nil {
			continue
		}
		applies, manager := entry.Operation == metav1.ManagedFieldsOperationApply, "the field manager "+entry.Manager
		// Helm 3 leaves only updates. The controller manager sets the default class on a claim that is older than it.
		if applies || fromHelm && entry.Manager != "kube-controller-manager" {
			if hasAny(entry.FieldsV1.GetRawBytes(), "f:", classPaths) {
				return declaredBy(name(manager))
			}
			found.creator = name(manager)
		}
	}
	if fromHelm && len(object.GetManagedFields()) == 0 {
		return declaredBy(source) // Nothing shows that the chart leaves the class out.
	}
	if applied := object.GetAnnotations()[corev1.LastAppliedConfigAnnotation]; applied != "" {
		found.creator = name("a manifest given to kubectl apply")
		if hasAny([]byte(applied), "", classPaths) {
			return declaredBy(found.creator)
		}
	}
	return found
}

// hasAny tells whether a JSON document has a value at one of the paths, each key of which takes a prefix.
func hasAny(document []byte, prefix string, paths [][]string) bool {
	return slices.ContainsFunc(paths, func(path []string) bool {
		value := json.RawMessage(document)
		for _, key := range path {
			var fields map[string]json.RawMessage
			if json.Unmarshal(value, &fields) != nil {
				return false
			}
			value = fields[prefix+key]
		}
		return value != nil && string(value) != "null"
	})
}

// declaredError spells out the order, because any other loses the claim: a forced apply also replaces a claim whose
// source has changed first, or has dropped the class.
func declaredError(declared, to string) error {
	return pending(codeDeclared,
		fmt.Sprintf("in this order: suspend that source, run again with --declared=move, change the class to %s "+
			"in the source, resume it. Do not edit the source first: a forced apply would delete the volume", to),
		"%s, which would put the old class back", declared)
}

// declaredWarning goes with a move under --declared=move.
func declaredWarning(m *candidate) string {
	warning := fmt.Sprintf("%s; change the class to %s there before it is applied again", m.declared, m.to)
	return warning + restorePolicyAdvice(m.volume.Name, m.volume.Spec.PersistentVolumeReclaimPolicy)
}

func restorePolicyAdvice(volume string, policy corev1.PersistentVolumeReclaimPolicy) string {
	if policy == corev1.PersistentVolumeReclaimRetain {
		return ""
	}
	return fmt.Sprintf(". The volume stays Retain; once the source agrees and the claim is still Bound to it, run: "+
		`kubectl patch pv %s -p '{"spec":{"persistentVolumeReclaimPolicy":"%s"}}'`, volume, policy)
}

// ownerWarnings names the custom resources that own an object without controlling it, and so may know its class.
func ownerWarnings(kind string, object metav1.Object, from string) (warnings []string) {
	for _, owner := range object.GetOwnerReferences() {
		if strings.Contains(owner.APIVersion, ".") && !isController(owner) {
			warnings = append(warnings, fmt.Sprintf("%s %s is owned by %s %s; if that says %s, change it there",
				kind, object.GetName(), owner.Kind, owner.Name, from))
		}
	}
	return warnings
}
