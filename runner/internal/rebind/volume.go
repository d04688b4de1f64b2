package rebind

import (
	"context"
	"errors"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/cozystack/cozymigrate/runner"
)

// These are the writes to a volume. Each carries its preconditions, so one that arrives late changes nothing.

const retain = corev1.PersistentVolumeReclaimRetain

// volumePatch is a JSON merge patch.
type volumePatch struct {
	Metadata metadataPatch `json:"metadata"`
	Spec     struct {
		Policy   corev1.PersistentVolumeReclaimPolicy `json:"persistentVolumeReclaimPolicy"`
		Class    string                               `json:"storageClassName,omitempty"`
		ClaimRef *corev1.ObjectReference              `json:"claimRef,omitempty"`
	} `json:"spec"`
}

// opening sets Retain and the journal, which must go in one write.
func opening(j *journal) volumePatch {
	var patch volumePatch
	patch.Spec.Policy = retain
	patch.Metadata.Annotations = map[string]*string{journalAnnotation: &j.text}
	if j.policyBefore() != j.ReclaimPolicy {
		patch.Metadata.Annotations[policyAnnotation] = new(string(j.policyBefore()))
	}
	return patch
}

func (c *cluster) patchVolume(
	ctx context.Context, name string, patch volumePatch, opts metav1.PatchOptions,
) (*corev1.PersistentVolume, error) {
	return c.client.CoreV1().PersistentVolumes().Patch(ctx, name, types.MergePatchType, encode(patch), opts)
}

// checkRetained returns an error unless the volume would survive without its claim, and shows the way back.
func checkRetained(volume *corev1.PersistentVolume, j *journal) error {
	switch {
	case volume == nil || volume.DeletionTimestamp != nil:
		return fmt.Errorf("PersistentVolume/%s is gone or being deleted", j.volumeName())
	case volume.Annotations[journalAnnotation] != j.text:
		return fmt.Errorf("something removes or rewrites the annotation %s on PersistentVolume/%s",
			journalAnnotation, volume.Name)
	}
	return checkPolicy(volume)
}

func checkPolicy(volume *corev1.PersistentVolume) error {
	if policy := volume.Spec.PersistentVolumeReclaimPolicy; policy != retain {
		return fmt.Errorf("something keeps the reclaim policy of PersistentVolume/%s at %s", volume.Name, policy)
	}
	return nil
}

// secure puts back Retain and the reservation, if someone has changed either since the journal was opened.
// claim is the one that has the old claim's name, if any.
func (mv mover) secure(
	ctx context.Context, j *journal, volume *corev1.PersistentVolume, claim *corev1.PersistentVolumeClaim,
) (*corev1.PersistentVolume, error) {
	reserved := volume.Spec.ClaimRef != nil && volume.Spec.ClaimRef.UID != ""
	held := claim != nil && claim.DeletionTimestamp == nil && reservedFor(volume, claim)
	if held || reserved && volume.Spec.PersistentVolumeReclaimPolicy == retain {
		return volume, nil
	}
	patch := opening(j)
	patch.Metadata.ResourceVersion = volume.ResourceVersion
	if !reserved {
		patch.Spec.ClaimRef = &corev1.ObjectReference{
			APIVersion: "v1", Kind: kindClaim, Namespace: j.Claim.Namespace, Name: j.Claim.Name, UID: j.Claim.UID,
		}
		if claim != nil && claim.Spec.VolumeName == volume.Name {
			patch.Spec.ClaimRef.UID = claim.UID
		}
	}
	// A reservation for a claim that is gone releases the volume, so admission must be known to let Retain stand.
	for _, opts := range []metav1.PatchOptions{{DryRun: dryRun}, {}} {
		var err error
		if volume, err = mv.patchVolume(ctx, j.volumeName(), patch, opts); err != nil {
			return nil, err
		}
		if err := checkRetained(volume, j); err != nil {
			return nil, err
		}
	}
	if volume.Spec.ClaimRef == nil {
		return nil, errors.New("admission removes the volume's claimRef")
	}
	return volume, nil
}

// step is an operation of a JSON patch.
type step struct {
	Op    string `json:"op"`
	Path  string `json:"path"`
	Value string `json:"value"`
}

const (
	policyPath   = "/spec/persistentVolumeReclaimPolicy"
	claimUIDPath = "/spec/claimRef/uid"
)

func annotationPath(key string) string {
	return "/metadata/annotations/" + strings.ReplaceAll(key, "/", "~1")
}

// volumeEdit is a JSON patch, and the check that its result is what was asked for.
//
// One for a volume that has no claim needs a dry run first, since under a webhook that now forces Delete, any write
// would destroy that volume.
type volumeEdit struct {
	steps []step
	check func(*corev1.PersistentVolume) error
}

// handingOver moves the volume's reservation straight from the old claim's UID to the new one's, so that it is never
// open to any other claim, not even one of the same name.
func handingOver(j *journal, volume *corev1.PersistentVolume, claim *corev1.PersistentVolumeClaim) volumeEdit {
	steps := []step{
		{"test", claimUIDPath, string(volume.Spec.ClaimRef.UID)},
		{"add", policyPath, string(retain)},
		{"add", claimUIDPath, string(claim.UID)},
		{"add", "/spec/claimRef/resourceVersion", claim.ResourceVersion},
		{"add", "/spec/storageClassName", ClassOf(claim)},
	}
	if _, found := volume.Annotations[corev1.BetaStorageClassAnnotation]; found {
		steps = append(steps, step{"add", annotationPath(corev1.BetaStorageClassAnnotation), ClassOf(claim)})
	}
	return volumeEdit{steps, func(v *corev1.PersistentVolume) error {
		if !reservedFor(v, claim) {
			return errors.New("admission rewrites its claimRef")
		}
		return checkRetained(v, j)
	}}
}

// closeJournal restores the reclaim policy. Delete would destroy a Released volume, so it must be Bound to claim.
func (mv mover) closeJournal(ctx context.Context, j *journal, claim *corev1.PersistentVolumeClaim) error {
	steps := []step{
		{"test", claimUIDPath, string(claim.UID)},
		{"test", "/status/phase", string(corev1.VolumeBound)},
		{"remove", annotationPath(journalAnnotation), ""},
	}
	policy := j.ReclaimPolicy
	if ClassOf(claim) == ClassOf(j.Claim) && policy != j.policyBefore() {
		// The claim has the class that its source declares, so the volume needs no protection from that.
		policy = j.policyBefore()
		note := annotationPath(policyAnnotation)
		steps = append(steps, step{"add", note, ""}, step{"remove", note, ""}) // Removing alone fails if it is gone.
	}
	steps = append(steps, step{"add", policyPath, string(policy)})
	closing := volumeEdit{steps, func(v *corev1.PersistentVolume) error {
		return firstError(checkClosed(v), checkRestored(v, policy))
	}}
	_, err := mv.patchJournalled(ctx, j, closing, metav1.PatchOptions{})
	return err
}

func checkRestored(volume *corev1.PersistentVolume, policy corev1.PersistentVolumeReclaimPolicy) error {
	switch got := volume.Spec.PersistentVolumeReclaimPolicy; {
	case policy == retain:
		return checkStaysRetain(volume)
	case got != policy:
		return pending(runner.CodeRefused,
			"if that is not wanted, exempt it from the webhook that does so, and run: "+howToSetPolicy(volume, policy),
			"the move is over, but PersistentVolume/%s has the reclaim policy %s, and not %s", volume.Name, got, policy)
	}
	return nil
}

func howToSetPolicy(volume *corev1.PersistentVolume, policy corev1.PersistentVolumeReclaimPolicy) string {
	return fmt.Sprintf(`kubectl patch pv %s -p '{"spec":{"persistentVolumeReclaimPolicy":"%s"}}'`, volume.Name, policy)
}

// abandonJournal ends a journal whose claim is not to come back. The volume stays Retain.
func (mv mover) abandonJournal(ctx context.Context, j *journal) error {
	abandoning := volumeEdit{
		steps: []step{{"remove", annotationPath(journalAnnotation), ""}},
		check: func(v *corev1.PersistentVolume) error { return firstError(checkPolicy(v), checkClosed(v)) },
	}
	_, err := mv.patchJournalled(ctx, j, abandoning, metav1.PatchOptions{DryRun: dryRun})
	if err == nil {
		_, err = mv.patchJournalled(ctx, j, abandoning, metav1.PatchOptions{})
	}
	return err
}

func checkClosed(volume *corev1.PersistentVolume) error {
	if journalled(volume) {
		return errors.New("admission puts its journal back")
	}
	return nil
}

// patchJournalled edits the volume if it still has this journal, and checks the result.
func (mv mover) patchJournalled(
	ctx context.Context, j *journal, edit volumeEdit, opts metav1.PatchOptions,
) (*corev1.PersistentVolume, error) {
	patch := encode(append([]step{{"test", annotationPath(journalAnnotation), j.text}}, edit.steps...))
	reply, err := mv.client.CoreV1().PersistentVolumes().Patch(ctx, j.volumeName(), types.JSONPatchType, patch, opts)
	if err == nil {
		return reply, edit.check(reply)
	}
	// Only the reply may have been lost.
	if volume, _ := mv.getVolume(ctx, j.volumeName()); volume != nil && edit.check(volume) == nil {
		return volume, nil
	}
	return nil, err
}

func journalled(volume *corev1.PersistentVolume) bool {
	return metav1.HasAnnotation(volume.ObjectMeta, journalAnnotation)
}

// reservedFor takes a volume that may be nil.
func reservedFor(volume *corev1.PersistentVolume, claim *corev1.PersistentVolumeClaim) bool {
	return volume != nil && volume.Spec.ClaimRef != nil && volume.Spec.ClaimRef.UID == claim.UID
}
