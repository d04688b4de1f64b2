package rebind

import (
	"cmp"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/cozystack/cozymigrate/internal/text"
)

// These checks go by the survey alone. They find what could keep the old claim from going or the new one from coming.

var busyConditions = []corev1.PersistentVolumeClaimConditionType{
	corev1.PersistentVolumeClaimResizing, corev1.PersistentVolumeClaimFileSystemResizePending,
	corev1.PersistentVolumeClaimControllerResizeError, corev1.PersistentVolumeClaimNodeResizeError,
	corev1.PersistentVolumeClaimVolumeModifyingVolume, corev1.PersistentVolumeClaimVolumeModifyVolumeError,
}

// checkPair looks at a claim and its volume alone. volume may be nil.
func checkPair(claim *corev1.PersistentVolumeClaim, volume *corev1.PersistentVolume) error {
	finalizers := slices.DeleteFunc(slices.Clone(claim.Finalizers), func(finalizer string) bool {
		return finalizer == "kubernetes.io/pvc-protection"
	})
	switch {
	case claim.DeletionTimestamp != nil:
		return pending(codeBusy, awaitIt, "it is being deleted")
	case claim.Status.Phase != corev1.ClaimBound:
		return pending(codeNotBound, "let it bind, or create it again with the new class",
			"it is %s, not Bound", claim.Status.Phase)
	case !reservedFor(volume, claim) || volume.Status.Phase != corev1.VolumeBound || volume.DeletionTimestamp != nil:
		return pending(codeNotBound, "repair the volume, then run again",
			"PersistentVolume/%s is missing, being deleted, or not Bound to it", claim.Spec.VolumeName)
	case journalled(volume):
		return pending(codeUnfinished, "run again",
			"PersistentVolume/%s has the journal of an unfinished rebinding", volume.Name)
	case len(finalizers) > 0:
		return pending(codeBusy, "let their owners release it, then run again",
			"it has the finalizers %s", text.Some(finalizers))
	case isChanging(claim):
		return pending(codeBusy, awaitIt, "a resize or modification is under way")
	case slices.ContainsFunc(claim.OwnerReferences, func(o metav1.OwnerReference) bool { return o.Kind == "Pod" }):
		return pending(codeInUse, "change the class in the pod's template; this PVC goes when its pod does",
			"it is ephemeral: a pod owns it")
	}
	return nil
}

func isChanging(claim *corev1.PersistentVolumeClaim) bool {
	status := claim.Status
	return len(status.AllocatedResourceStatuses) > 0 || status.ModifyVolumeStatus != nil ||
		claim.Spec.Resources.Requests.Storage().Cmp(*status.Capacity.Storage()) > 0 ||
		slices.ContainsFunc(status.Conditions, func(c corev1.PersistentVolumeClaimCondition) bool {
			return c.Status == corev1.ConditionTrue && slices.Contains(busyConditions, c.Type)
		})
}

// checkClass refuses a class of another provisioner, since no data is moved.
func (s *survey) checkClass(m *candidate) error {
	from, to := s.classes[s.From], s.classes[m.to]
	if to == nil {
		return pending(codeNoClass, "create it, or wait for Flux to deliver it, then run again",
			"the target StorageClass %s does not exist", m.to)
	}
	annotations := m.volume.Annotations
	drivers := []string{annotations["pv.kubernetes.io/provisioned-by"], annotations["pv.kubernetes.io/migrated-to"]}
	if csi := m.volume.Spec.CSI; csi != nil {
		drivers = []string{csi.Driver}
	} else if drivers[0] == "" && from != nil {
		drivers = []string{from.Provisioner}
	}
	if !slices.Contains(drivers, to.Provisioner) {
		return pending(codeNoClass, "choose a class of the volume's own provisioner; rebinding moves no data",
			"StorageClass %s has provisioner %s, but that of the volume is %s",
			m.to, to.Provisioner, cmp.Or(drivers[0], "unknown"))
	}
	return nil
}

func (s *survey) checkUndeclared(m *candidate) error {
	if m.declared != "" && !s.MoveDeclared {
		return declaredError(m.declared, m.to, len(m.pods) > 0 || m.ofReplica())
	}
	return nil
}

// checkUsers decides whether the pods and the controllers that use a claim can be got out of the way.
func (s *survey) checkUsers(m *candidate) error {
	switch {
	case !s.Restart && len(m.pods) > 0:
		return pending(codeInUse, "stop or delete the pods and run again, or use --in-use=restart",
			"in use by %s", podNames(m.pods))
	case !s.Restart && m.ofReplica():
		return m.needsRestart()
	}
	for _, pod := range m.pods {
		if err := s.checkPod(m, pod); err != nil {
			return err
		}
	}
	if m.ofReplica() {
		return checkSet(m.set)
	}
	return nil
}

// checkPod notes the workload to stop in order to be rid of a pod.
func (s *survey) checkPod(m *candidate, pod *corev1.Pod) error {
	const byHand = "stop it yourself, then run again"
	switch owner := metav1.GetControllerOf(pod); {
	case pod.DeletionTimestamp != nil && time.Since(pod.DeletionTimestamp.Time) > time.Minute:
		return pending(codeInUse, "find what keeps it, such as a lost node, then run again",
			"in use by Pod/%s, which should have stopped long ago", pod.Name)
	case is(owner, "Job") && findOwner(s.jobs, owner) != nil:
		return pending(codeInUse, awaitIt, "in use by Pod/%s of the running Job %s", pod.Name, owner.Name)
	case disposable(pod):
		return nil
	case m.ofReplica() && pod.Name == podName(m.set, m.ordinal) && (owner == nil || owner.UID == m.set.UID):
		return nil
	case owner == nil:
		return pending(codeInUse, byHand, "in use by Pod/%s, which nothing would bring back", pod.Name)
	case is(owner, kindReplicaSet) && !m.ofReplica():
		workload, err := s.scalableOf(owner)
		if err == nil && !slices.Contains(m.scaled, workload) {
			m.scaled = append(m.scaled, workload)
		}
		return err
	default:
		return pending(codeInUse, byHand,
			"in use by Pod/%s of %s %s, which cannot be restarted safely for this PVC",
			pod.Name, owner.Kind, owner.Name)
	}
}

// scalableOf finds what to scale in order to stop the pods of a ReplicaSet.
func (s *survey) scalableOf(owner *metav1.OwnerReference) (scalable, error) {
	replicaSet := findOwner(s.replicaSets, owner)
	if replicaSet == nil {
		return scalable{}, pending(codeBusy, awaitIt, "in use by a pod of ReplicaSet %s, which is gone", owner.Name)
	}
	w := scalable{kindReplicaSet, replicaSet.Namespace, replicaSet.Name, replicaSet.UID}
	controller := metav1.GetControllerOf(replicaSet)
	if is(controller, kindDeployment) {
		if deployment := findOwner(s.deployments, controller); deployment != nil {
			w = scalable{kindDeployment, deployment.Namespace, deployment.Name, deployment.UID}
			controller = metav1.GetControllerOf(deployment)
		}
	}
	if controller != nil {
		return w, pending(codeCannotRestart, "stop the workload through that object, then run again",
			"%s %s belongs to %s %s, whose operator would undo a restart",
			w.kind, w.name, controller.Kind, controller.Name)
	}
	// An ordinary autoscaler leaves a workload at zero alone. One that scales from zero, as KEDA's do, would not.
	for _, autoscaler := range s.autoscalers {
		target, least := autoscaler.Spec.ScaleTargetRef, autoscaler.Spec.MinReplicas
		if autoscaler.Namespace == w.namespace && target.Kind == w.kind && target.Name == w.name &&
			(least != nil && *least == 0 || metav1.GetControllerOf(autoscaler) != nil) {
			return w, pending(codeCannotRestart, "pause the autoscaler and stop the workload yourself, then run again",
				"HorizontalPodAutoscaler %s could start %s %s while its PVC is away", autoscaler.Name, w.kind, w.name)
		}
	}
	return w, nil
}

// chargeQuota charges the claim to its new class in the survey's quotas, so that the claims of one plan add up.
// Limits that know no class need only hold as they are: the old claim gives back what the new one takes.
func (s *survey) chargeQuota(m *candidate) error {
	class := corev1.ResourceName(m.to + ".storageclass.storage.k8s.io/")
	extra := corev1.ResourceList{
		class + corev1.ResourcePersistentVolumeClaims: resource.MustParse("1"),
		class + corev1.ResourceRequestsStorage:        *m.claim.Spec.Resources.Requests.Storage(),
		corev1.ResourcePersistentVolumeClaims:         {},
		corev1.ResourceRequestsStorage:                {},
		"count/persistentvolumeclaims":                {},
	}
	var charges []func()
	for _, quota := range s.quotas {
		if quota.Namespace != m.claim.Namespace || len(quota.Spec.Scopes) > 0 {
			continue
		}
		for name, amount := range extra {
			hard, limited := quota.Spec.Hard[name]
			if !limited {
				continue
			}
			used, counted := quota.Status.Used[name]
			used = used.DeepCopy()
			if used.Add(amount); !counted || used.Cmp(hard) > 0 {
				return pending(codeQuota, "raise the quota, then run again",
					"ResourceQuota %s has no room for the new PVC: %s would be %s of %s",
					quota.Name, name, &used, &hard)
			}
			charges = append(charges, func() { quota.Status.Used[name] = used })
		}
	}
	for _, charge := range charges {
		charge()
	}
	return nil
}

func exceedsQuota(err error) bool {
	return apierrors.IsForbidden(err) && strings.Contains(err.Error(), "exceeded quota")
}
