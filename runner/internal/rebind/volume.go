package rebind

import (
	"context"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// The three writes to a volume. Each carries its preconditions, so one that arrives late changes nothing.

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

// retained is the volume with Retain and the journal, which go in one write.
func retained(volume *corev1.PersistentVolume, j *journal) *corev1.PersistentVolume {
	volume = volume.DeepCopy()
	volume.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimRetain
	metav1.SetMetaDataAnnotation(&volume.ObjectMeta, journalAnnotation, j.text)
	return volume
}

// patchTo sends the difference between two states of a volume, on condition that it is still in the first.
func (c *Cluster) patchTo(ctx context.Context, before, after *corev1.PersistentVolume, opts metav1.PatchOptions) error {
	var patch struct {
		Metadata metadataPatch `json:"metadata"`
		Spec     struct {
			Policy corev1.PersistentVolumeReclaimPolicy `json:"persistentVolumeReclaimPolicy"`
			Class  string                               `json:"storageClassName,omitempty"`
		} `json:"spec"`
	}
	patch.Metadata = metadataPatch{ResourceVersion: before.ResourceVersion, Annotations: map[string]*string{journalAnnotation: new(after.Annotations[journalAnnotation])}}
	patch.Spec.Policy, patch.Spec.Class = after.Spec.PersistentVolumeReclaimPolicy, after.Spec.StorageClassName
	_, err := c.Client.CoreV1().PersistentVolumes().Patch(ctx, before.Name, types.MergePatchType, encode(patch), opts)
	return err
}

// handOver moves the volume's reservation straight from the old claim's UID to the new one's,
// so that it is never open to any other claim, not even one of the same name.
func (c *Cluster) handOver(ctx context.Context, j *journal, volume *corev1.PersistentVolume, claim *corev1.PersistentVolumeClaim) error {
	steps := []step{
		{"test", claimUIDPath, string(volume.Spec.ClaimRef.UID)},
		{"add", claimUIDPath, string(claim.UID)},
		{"add", "/spec/claimRef/resourceVersion", claim.ResourceVersion},
		{"add", "/spec/storageClassName", ClassOf(claim)},
	}
	if _, found := volume.Annotations[corev1.BetaStorageClassAnnotation]; found {
		steps = append(steps, step{"add", annotationPath(corev1.BetaStorageClassAnnotation), ClassOf(claim)})
	}
	return c.patchJournalled(ctx, j, steps, func(v *corev1.PersistentVolume) bool { return reservedFor(v, claim) })
}

// closeJournal restores the reclaim policy. Delete would destroy a Released volume, so it must be Bound to claim.
func (c *Cluster) closeJournal(ctx context.Context, j *journal, claim *corev1.PersistentVolumeClaim) error {
	return c.patchJournalled(ctx, j, []step{
		{"test", claimUIDPath, string(claim.UID)},
		{"test", "/status/phase", string(corev1.VolumeBound)},
		{"add", policyPath, string(j.ReclaimPolicy)},
		{"remove", annotationPath(journalAnnotation), ""},
	}, func(v *corev1.PersistentVolume) bool { return reservedFor(v, claim) && !journalled(v) })
}

// patchJournalled patches the volume if it still has this journal. After an error, done tells whether only the reply was lost.
func (c *Cluster) patchJournalled(ctx context.Context, j *journal, steps []step, done func(*corev1.PersistentVolume) bool) error {
	steps = append([]step{{"test", annotationPath(journalAnnotation), j.text}}, steps...)
	_, err := c.Client.CoreV1().PersistentVolumes().Patch(ctx, j.volumeName(), types.JSONPatchType, encode(steps), metav1.PatchOptions{})
	if err != nil {
		if volume, readErr := c.getVolume(ctx, j.volumeName()); readErr == nil && done(volume) {
			return nil
		}
	}
	return err
}

func (c *Cluster) getVolume(ctx context.Context, name string) (*corev1.PersistentVolume, error) {
	return c.Client.CoreV1().PersistentVolumes().Get(ctx, name, metav1.GetOptions{})
}

func journalled(volume *corev1.PersistentVolume) bool {
	return metav1.HasAnnotation(volume.ObjectMeta, journalAnnotation)
}

func reservedFor(volume *corev1.PersistentVolume, claim *corev1.PersistentVolumeClaim) bool {
	return volume.Spec.ClaimRef != nil && volume.Spec.ClaimRef.UID == claim.UID
}
