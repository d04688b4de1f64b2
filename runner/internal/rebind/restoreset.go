package rebind

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/cozystack/cozymigrate/internal/kube"
	"github.com/cozystack/cozymigrate/runner"
)

// maxReplicas bounds the claims that are looked for on a journal's word.
const maxReplicas = 10_000

// restoreSet brings a StatefulSet back from wherever its roll stopped.
func (r restarter) restoreSet(ctx context.Context, j *workloadJournal) error {
	old := j.StatefulSet
	set, err := r.awaitSettled(ctx, old)
	switch {
	case err != nil:
	case set == nil:
		set, err = r.createSet(ctx, j)
	case set.UID != j.UID:
		err = r.resumeSet(ctx, j, set)
	case deletesClaims(old) && !deletesClaims(set):
		set, err = r.patchRetention(ctx, old, old.Spec.PersistentVolumeClaimRetentionPolicy)
		if err == nil && !deletesClaims(set) {
			j.changed = cameBackChanged(old, errors.New("admission keeps its retention policy at Retain"))
		}
	}
	if err != nil {
		return err
	}
	if err := r.objects.adopt(ctx, dependentsFor(set, j), set.UID); err != nil {
		return pending(codeUnfinished, "allow that request, then run again", "%v", err)
	}
	return r.returnFields(ctx, set, old)
}

// createSet gives the new class to each template whose claims have begun to move.
func (r restarter) createSet(ctx context.Context, j *workloadJournal) (*appsv1.StatefulSet, error) {
	old := j.StatefulSet
	if err := r.checkCompanions(ctx, j); err != nil {
		return nil, err
	}
	// The controller would put an empty claim in the place of one that is missing.
	if err := r.checkData(ctx, j, claimsToFind(j)); err != nil {
		return nil, err
	}
	claims, err := r.claimsOfSet(ctx, old)
	if err != nil {
		return nil, err
	}
	classes := map[string]string{}
	for _, claim := range claims {
		if template, _ := templateOf(old, claim); template != nil && ClassOf(template) != ClassOf(claim) {
			classes[template.Name] = j.Classes[template.Name]
		}
	}
	successor := successorSet(old, classes)
	if successor.OwnerReferences, err = r.objects.liveOwners(ctx, old); err != nil {
		return nil, err
	}

	sets := r.client.AppsV1().StatefulSets(old.Namespace)
	set, err := sets.Create(ctx, successor, metav1.CreateOptions{})
	if apierrors.IsAlreadyExists(err) {
		return sets.Get(ctx, old.Name, metav1.GetOptions{})
	}
	if err != nil {
		return nil, err
	}
	if err := checkSameSet(set, successor); err != nil {
		j.changed = cameBackChanged(old, err)
	}
	return set, nil
}

func cameBackChanged(set *appsv1.StatefulSet, how error) error {
	return pending(runner.CodeRefused, "check its spec, and "+exemptIt,
		"StatefulSet %s came back changed: %v", set.Name, how)
}

// resumeSet is for a set that has been created again already, by an earlier attempt or by someone else.
func (r restarter) resumeSet(ctx context.Context, j *workloadJournal, set *appsv1.StatefulSet) error {
	moved := maps.Clone(j.Volumes)
	maps.DeleteFunc(moved, func(_, volume string) bool { return volume == "" })
	if err := r.checkData(ctx, j, moved); err != nil {
		return err
	}
	// A controller that the guard has refused for long waits minutes before it tries again, unless the set changes.
	sets := r.client.AppsV1().StatefulSets(set.Namespace)
	for _, mark := range []*string{new(string(j.UID)), nil} {
		touch := metadataPatch{UID: set.UID, Annotations: map[string]*string{markAnnotation: mark}}
		if _, err := sets.Patch(ctx, set.Name, types.MergePatchType, touch.bytes(), metav1.PatchOptions{}); err != nil {
			return err
		}
	}
	return nil
}

// claimsToFind are the claims without which a set must not start. The released build did not list them.
func claimsToFind(j *workloadJournal) map[string]string {
	if !j.fromReleasedBuild() {
		return j.Volumes
	}
	set, claims := j.StatefulSet, map[string]string{}
	for _, template := range set.Spec.VolumeClaimTemplates {
		for i := int32(0); i < replicas(set) && len(claims) < maxReplicas; i++ {
			claims[template.Name+"-"+podName(set, firstOrdinal(set)+i)] = ""
		}
	}
	return claims
}

// checkCompanions holds back a set whose app looks uninstalled. Looks are no proof, so the journal stays until a
// person has decided. A companion can also go by accident, so if that is the only sign, the set counts as down.
func (r restarter) checkCompanions(ctx context.Context, j *workloadJournal) error {
	if j.lossAccepted {
		return nil
	}
	code := codeRemoved
	sign, err := r.signOfRemoval(ctx, j)
	if sign == "" && err == nil {
		code = runner.CodeStillDown
		sign, err = r.missingCompanion(ctx, j)
	}
	if sign == "" || err != nil {
		return err
	}
	remedy := fmt.Sprintf("if it was, delete any pods that are left of it, and run: %s; "+
		"to have it back all the same, run: %s", j.howToEnd(), j.howToForce())
	return pending(code, remedy,
		"StatefulSet %s is not created again, as its app seems to be removed: %s", j.Name, sign)
}

func (r restarter) missingCompanion(ctx context.Context, j *workloadJournal) (string, error) {
	for _, at := range j.Companions {
		object, err := r.objects.get(ctx, at)
		if ignoreGone(err) != nil {
			return "", err
		}
		if object == nil || object.DeletionTimestamp != nil {
			return at.String() + " is gone", nil
		}
	}
	return "", nil
}

// signOfRemoval finds what only a deliberate removal leaves behind.
func (r restarter) signOfRemoval(ctx context.Context, j *workloadJournal) (string, error) {
	if j.fromReleasedBuild() && helmDeletes(j.StatefulSet) {
		release, err := r.findRelease(ctx, j.StatefulSet)
		return because(err == nil && release == nil, "Helm has no record of its release"), err
	}
	if j.Revision == "" || j.deletedByUs {
		return "", nil
	}
	revision, err := r.objects.get(ctx, address{"apps", "v1", "controllerrevisions", j.Namespace, j.Revision})
	cascaded := err == nil && (revision == nil || len(revision.OwnerReferences) > 0)
	return because(cascaded, "someone deleted it along with its pods"), err
}

// deleteOrphans deletes the pods that would have gone with a removed set, had its roll not taken them from it.
func (r restarter) deleteOrphans(ctx context.Context, set *appsv1.StatefulSet) error {
	pods := r.client.CoreV1().Pods(set.Namespace)
	opts := metav1.ListOptions{LabelSelector: metav1.FormatLabelSelector(set.Spec.Selector)}
	return kube.Each(ctx, pods.List, opts, func(pod *corev1.Pod) error {
		ordinal, err := strconv.ParseInt(pod.Labels[appsv1.PodIndexLabel], 10, 32)
		if err != nil || pod.Name != podName(set, int32(ordinal)) || len(pod.OwnerReferences) > 0 {
			return nil //nolint:nilerr // A pod without an index is no StatefulSet's.
		}
		if err := pods.Delete(ctx, pod.Name, onlyThis(pod)); !goneAlready(err) {
			return err
		}
		return nil
	})
}

// dependentsFor keeps the claims from a set that someone has given another retention policy.
func dependentsFor(set *appsv1.StatefulSet, j *workloadJournal) []dependent {
	if string(encode(set.Spec.PersistentVolumeClaimRetentionPolicy)) ==
		string(encode(j.StatefulSet.Spec.PersistentVolumeClaimRetentionPolicy)) {
		return j.Dependents
	}
	return slices.DeleteFunc(slices.Clone(j.Dependents), func(d dependent) bool { return d.UID == "" })
}

// returnFields gives the fields that we wrote back to their managers, so that their next server-side apply meets no
// conflict.
func (r restarter) returnFields(ctx context.Context, set, old *appsv1.StatefulSet) error {
	ours := func(entry metav1.ManagedFieldsEntry) bool { return entry.Manager == fieldManager }
	if !slices.ContainsFunc(set.ManagedFields, ours) {
		return nil
	}
	patch := metadataPatch{UID: set.UID, ManagedFields: old.ManagedFields}
	sets := r.client.AppsV1().StatefulSets(set.Namespace)
	_, err := sets.Patch(ctx, set.Name, types.MergePatchType, patch.bytes(), metav1.PatchOptions{})
	if !goneAlready(err) {
		return pending(codeUnfinished, "allow that request, then run again",
			"the fields of StatefulSet %s cannot be given back to their managers: %v", set.Name, withoutSecrets(err))
	}
	return nil
}

func (r restarter) countSet(ctx context.Context, j *workloadJournal) (ready, wanted int32, err error) {
	set, err := r.getSet(ctx, j.StatefulSet)
	if set == nil || set.DeletionTimestamp != nil {
		return 0, 0, err
	}
	ready, err = r.readyReplicas(ctx, set)
	return ready, replicas(set), err
}
