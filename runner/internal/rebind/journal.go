package rebind

import (
	"encoding/json"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/cozystack/cozymigrate/internal/kube"
	"github.com/cozystack/cozymigrate/runner"
)

const (
	journalAnnotation = kube.Prefix + "rebind-journal"
	// markAnnotation holds the old claim's UID on a claim that we made, until its volume names it.
	markAnnotation = kube.Prefix + "rebinding"
	// policyAnnotation stays on the volume of a declared claim, and says which reclaim policy it had.
	policyAnnotation = kube.Prefix + "original-reclaim-policy"

	// journalFormat cannot rise while a rollback may run a build that reads only 1. Such a build ignores new fields.
	journalFormat   = 1
	maxJournalBytes = 128 << 10
)

// bindingAnnotations are written by binding and provisioning. Copied, they would make the new claim Lost.
var bindingAnnotations = []string{
	"pv.kubernetes.io/bind-completed", "pv.kubernetes.io/bound-by-controller", "volume.kubernetes.io/selected-node",
	"volume.kubernetes.io/storage-provisioner", "volume.beta.kubernetes.io/storage-provisioner",
}

// journal is all that is needed to finish a claim's move. Its JSON is a stored format: see docs/formats.md.
type journal struct {
	Format    int       `json:"format"`
	VolumeUID types.UID `json:"volumeUID"`
	// ReclaimPolicy is the policy that the volume has after the move.
	ReclaimPolicy corev1.PersistentVolumeReclaimPolicy `json:"reclaimPolicy"`
	To            string                               `json:"to"`
	Claim         *corev1.PersistentVolumeClaim        `json:"claim"`

	// OriginalPolicy is set for a declared claim, whose ReclaimPolicy is Retain whatever the volume had.
	OriginalPolicy corev1.PersistentVolumeReclaimPolicy `json:"originalPolicy,omitempty"`
	Dependents     []dependent                          `json:"dependents,omitempty"`
	origin

	text string // as stored
}

func newJournal(m *candidate, claim *corev1.PersistentVolumeClaim, volume *corev1.PersistentVolume) *journal {
	j := &journal{
		Format: journalFormat, To: m.to,
		VolumeUID: volume.UID, ReclaimPolicy: volume.Spec.PersistentVolumeReclaimPolicy,
		Claim:  &corev1.PersistentVolumeClaim{ObjectMeta: claim.ObjectMeta, Spec: claim.Spec},
		origin: origin{NamespaceUID: m.namespaceUID},
	}
	if m.declared != "" {
		j.OriginalPolicy, j.ReclaimPolicy = j.ReclaimPolicy, retain
	}
	return j
}

// seal fixes the text that is stored.
func (j *journal) seal() error {
	if j.text = string(encode(j)); len(j.text) > maxJournalBytes {
		return pending(runner.CodeBadData, "shorten its annotations, or have it own fewer objects",
			"it is too large to journal: %d KiB, and the limit is %d", len(j.text)>>10, maxJournalBytes>>10)
	}
	return nil
}

// readJournal trusts a journal only as far as it agrees with the volume that it is on.
func readJournal(volume *corev1.PersistentVolume) (*journal, error) {
	j := &journal{text: volume.Annotations[journalAnnotation]}
	var fault string
	switch ref := volume.Spec.ClaimRef; {
	case len(j.text) > maxJournalBytes:
		fault = fmt.Sprintf("is over %d KiB", maxJournalBytes>>10)
	case json.Unmarshal([]byte(j.text), j) != nil:
		fault = "is not valid JSON"
	case j.Format > journalFormat:
		return nil, pending(badJournalCode(volume), "run a newer build",
			"its rebind journal has format %d, and this build reads up to %d", j.Format, journalFormat)
	case !j.complete():
		fault = "is incomplete"
	case j.VolumeUID != volume.UID || j.volumeName() != volume.Name:
		fault = "was written for another volume"
	case ref != nil && (ref.Namespace != j.Claim.Namespace || ref.Name != j.Claim.Name):
		return nil, pending(runner.CodeStillDown, recoverByHand,
			"its rebind journal names PVC %s/%s, which the volume is not reserved for",
			j.Claim.Namespace, j.Claim.Name)
	default:
		return j, nil
	}
	return nil, pending(badJournalCode(volume), recoverByHand, "its rebind journal %s", fault)
}

const recoverByHand = "recover it by hand as docs/rebinding.md describes, and remove the annotation " +
	journalAnnotation

// badJournalCode is urgent unless the volume has a claim.
func badJournalCode(volume *corev1.PersistentVolume) runner.Code {
	if volume.Status.Phase == corev1.VolumeBound {
		return codeBadJournal
	}
	return runner.CodeStillDown
}

func (j *journal) complete() bool {
	policies := []corev1.PersistentVolumeReclaimPolicy{
		retain, corev1.PersistentVolumeReclaimDelete, corev1.PersistentVolumeReclaimRecycle,
	}
	return j.Format == journalFormat && j.To != "" &&
		j.Claim != nil && j.Claim.UID != "" && j.Claim.Namespace != "" && j.Claim.Name != "" &&
		slices.Contains(policies, j.ReclaimPolicy) && slices.Contains(policies, j.policyBefore())
}

func (j *journal) volumeName() string { return j.Claim.Spec.VolumeName }

func (j *journal) policyBefore() corev1.PersistentVolumeReclaimPolicy {
	if j.OriginalPolicy != "" {
		return j.OriginalPolicy
	}
	return j.ReclaimPolicy
}

// successorOf is the claim to create in place of an old one.
func successorOf(old *corev1.PersistentVolumeClaim, class string) *corev1.PersistentVolumeClaim {
	old = old.DeepCopy()
	claim := &corev1.PersistentVolumeClaim{ObjectMeta: withoutServerFields(old.ObjectMeta), Spec: old.Spec}
	for _, key := range bindingAnnotations {
		delete(claim.Annotations, key)
	}
	metav1.SetMetaDataAnnotation(&claim.ObjectMeta, markAnnotation, string(old.UID))
	setClass(claim, class)
	return claim
}

// succeeds tells the claim that a move created from one that something else did.
func succeeds(claim, old *corev1.PersistentVolumeClaim) bool {
	return claim.Annotations[markAnnotation] == string(old.UID) && claim.Spec.VolumeName == old.Spec.VolumeName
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
