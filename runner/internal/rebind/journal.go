package rebind

import (
	"encoding/json"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/cozystack/cozymigrate/internal/kube"
)

const (
	journalAnnotation = kube.Prefix + "rebind-journal"
	// markAnnotation holds the old claim's UID on a claim that we made, until its volume names it.
	markAnnotation = kube.Prefix + "rebinding"

	journalFormat   = 1
	maxJournalBytes = 128 << 10
)

// bindingAnnotations are written by binding and provisioning. Copied, they would make the new claim Lost.
var bindingAnnotations = []string{
	"pv.kubernetes.io/bind-completed", "pv.kubernetes.io/bound-by-controller", "volume.kubernetes.io/selected-node",
	"volume.kubernetes.io/storage-provisioner", "volume.beta.kubernetes.io/storage-provisioner",
}

// journal is all that is needed to finish a rebinding. Its JSON is a stored format: see docs/formats.md.
type journal struct {
	Format        int                                  `json:"format"`
	VolumeUID     types.UID                            `json:"volumeUID"`
	ReclaimPolicy corev1.PersistentVolumeReclaimPolicy `json:"reclaimPolicy"`
	To            string                               `json:"to"`
	Claim         *corev1.PersistentVolumeClaim        `json:"claim"`

	text string // as stored
}

func newJournal(claim *corev1.PersistentVolumeClaim, volume *corev1.PersistentVolume, to string) (*journal, error) {
	j := &journal{
		Format: journalFormat, VolumeUID: volume.UID, ReclaimPolicy: volume.Spec.PersistentVolumeReclaimPolicy, To: to,
		Claim: &corev1.PersistentVolumeClaim{ObjectMeta: claim.ObjectMeta, Spec: claim.Spec},
	}
	data, err := json.Marshal(j)
	if len(data) > maxJournalBytes {
		return nil, pending("shorten its annotations", "it is too large to journal: %d KiB, and the limit is %d", len(data)>>10, maxJournalBytes>>10)
	}
	j.text = string(data)
	return j, err
}

// readJournal trusts a journal only as far as it agrees with the volume that it is on.
func readJournal(volume *corev1.PersistentVolume) (*journal, error) {
	j := &journal{text: volume.Annotations[journalAnnotation]}
	policies := []corev1.PersistentVolumeReclaimPolicy{corev1.PersistentVolumeReclaimRetain, corev1.PersistentVolumeReclaimDelete, corev1.PersistentVolumeReclaimRecycle}
	var fault string
	switch ref := volume.Spec.ClaimRef; {
	case len(j.text) > maxJournalBytes:
		fault = fmt.Sprintf("is over %d KiB", maxJournalBytes>>10)
	case json.Unmarshal([]byte(j.text), j) != nil:
		fault = "is not valid JSON"
	case j.Format > journalFormat:
		return nil, pending("run a newer build", "its rebind journal has format %d, and this build reads up to %d", j.Format, journalFormat)
	case j.Format != journalFormat || j.Claim == nil || j.Claim.UID == "" || j.To == "" || !slices.Contains(policies, j.ReclaimPolicy):
		fault = "is incomplete"
	case j.VolumeUID != volume.UID || j.Claim.Spec.VolumeName != volume.Name:
		fault = "was written for another volume"
	case ref == nil || ref.Namespace != j.Claim.Namespace || ref.Name != j.Claim.Name:
		fault = "names a claim that the volume is not reserved for"
	default:
		return j, nil
	}
	return nil, pending("recover it by hand as docs/rebinding.md describes, and remove the annotation "+journalAnnotation, "its rebind journal %s", fault)
}

func (j *journal) volumeName() string { return j.Claim.Spec.VolumeName }

// successor is the old claim with the given class.
func (j *journal) successor(class string) *corev1.PersistentVolumeClaim {
	old := j.Claim.DeepCopy()
	claim := &corev1.PersistentVolumeClaim{ObjectMeta: reborn(old.ObjectMeta), Spec: old.Spec}
	for _, key := range bindingAnnotations {
		delete(claim.Annotations, key)
	}
	metav1.SetMetaDataAnnotation(&claim.ObjectMeta, markAnnotation, string(old.UID))
	setClass(claim, class)
	return claim
}

// reborn is an object's metadata without what the server wrote.
func reborn(old metav1.ObjectMeta) metav1.ObjectMeta {
	return metav1.ObjectMeta{
		Name: old.Name, GenerateName: old.GenerateName, Namespace: old.Namespace,
		Labels: old.Labels, Annotations: old.Annotations, OwnerReferences: old.OwnerReferences,
	}
}

// ClassOf is a claim's class. It gives the beta annotation precedence, as Kubernetes does.
func ClassOf(claim *corev1.PersistentVolumeClaim) string {
	if class, found := claim.Annotations[corev1.BetaStorageClassAnnotation]; found {
		return class
	}
	if claim.Spec.StorageClassName == nil {
		return ""
	}
	return *claim.Spec.StorageClassName
}

func setClass(claim *corev1.PersistentVolumeClaim, class string) {
	claim.Spec.StorageClassName = &class
	if _, found := claim.Annotations[corev1.BetaStorageClassAnnotation]; found {
		claim.Annotations[corev1.BetaStorageClassAnnotation] = class
	}
}
