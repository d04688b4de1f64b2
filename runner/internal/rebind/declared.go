package rebind

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"

	"github.com/cozystack/cozymigrate/internal/kube"
	"github.com/cozystack/cozymigrate/runner"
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
func declaredError(declared, to string, inUse bool) error {
	return pending(codeDeclared,
		fmt.Sprintf("in this order: suspend that source, run again with --declared=move%s, check that the PVC has the "+
			"class %s, change the class in the source, resume it. Do not edit the source sooner: a forced apply would "+
			"delete the volume", because(inUse, " --in-use=restart"), to),
		"%s, which would put the old class back", declared)
}

// declaredWarning goes with a move under --declared=move.
func declaredWarning(m *candidate) string {
	return m.declared + "; " + afterDeclaredMove(m.to, m.volume, m.volume.Spec.PersistentVolumeReclaimPolicy)
}

// afterDeclaredMove is worded before the move, which may yet be refused or undone, so it takes nothing for granted.
func afterDeclaredMove(to string, volume *corev1.PersistentVolume, policy corev1.PersistentVolumeReclaimPolicy) string {
	policy = cmp.Or(corev1.PersistentVolumeReclaimPolicy(volume.Annotations[policyAnnotation]), policy)
	advice := fmt.Sprintf("once the PVC has the class %s, and no sooner, change the class in that source", to)
	if policy != corev1.PersistentVolumeReclaimDelete && policy != corev1.PersistentVolumeReclaimRecycle {
		return advice
	}
	return advice + ". A move leaves the volume Retain; once the source agrees and the PVC is still Bound to it, run: " +
		howToSetPolicy(volume, policy)
}

const setVolumesWarning = "a forced apply of its old templates would delete all its PVCs, so all their volumes " +
	"become Retain; once the source agrees, give each the reclaim policy in its annotation " + policyAnnotation

// retainVolumes protects the claims that go when a declared set does, whether or not they move. Once the set has a
// new template, a forced apply of the old one deletes it.
func (r *roll) retainVolumes(ctx context.Context) error {
	if !r.declared || !deletesClaims(r.set) {
		return nil
	}
	claims, err := r.claimsOfSet(ctx, r.set)
	if err != nil {
		return err
	}
	for _, claim := range claims {
		if claim.Spec.VolumeName == "" {
			continue
		}
		if err := retry.RetryOnConflict(kube.Conflicts, func() error { return r.retainVolumeOf(ctx, claim) }); err != nil {
			return err
		}
	}
	return nil
}

func (c *cluster) retainVolumeOf(ctx context.Context, claim *corev1.PersistentVolumeClaim) error {
	volume, err := c.getVolume(ctx, claim.Spec.VolumeName)
	if err != nil || !reservedFor(volume, claim) || volume.Spec.PersistentVolumeReclaimPolicy == retain {
		return err
	}
	var patch volumePatch
	patch.Spec.Policy, patch.Metadata.ResourceVersion = retain, volume.ResourceVersion
	patch.Metadata.Annotations = map[string]*string{
		policyAnnotation: new(string(volume.Spec.PersistentVolumeReclaimPolicy)),
	}
	if volume, err = c.patchVolume(ctx, volume.Name, patch, metav1.PatchOptions{}); err != nil {
		return err
	}
	return checkStaysRetain(volume)
}

func checkStaysRetain(volume *corev1.PersistentVolume) error {
	if err := checkPolicy(volume); err != nil {
		return pending(runner.CodeRefused, "exempt it from the webhook that does so, set it to Retain, and run again",
			"its volume should stay Retain, but %v", err)
	}
	return nil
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
