package rebind

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	autoscalingv2 "k8s.io/api/autoscaling/v2"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
)

// survey is what a plan knows of a cluster. It takes one list of each kind, however many claims there are.
type survey struct {
	*cluster

	claims     []*corev1.PersistentVolumeClaim // of the old class
	classOf    map[types.NamespacedName]string // of all claims that pass the filters
	sets       []*appsv1.StatefulSet           // that have claim templates
	provenance map[types.UID]provenance        // of those claims and sets

	volumes    map[string]*corev1.PersistentVolume
	classes    map[string]*storagev1.StorageClass
	namespaces map[string]*corev1.Namespace
	quotas     []*corev1.ResourceQuota
	pods       map[types.NamespacedName][]*corev1.Pod // by claim

	// awaitingSource has the claims that moved as declared ones, and whose volumes are still Retain for it.
	awaitingSource []metav1.ObjectMeta

	// These are only read for --in-use=restart.
	replicaSets []*appsv1.ReplicaSet
	deployments []*appsv1.Deployment
	jobs        []*batchv1.Job // that are running
	autoscalers []*autoscalingv2.HorizontalPodAutoscaler
}

func takeSurvey(ctx context.Context, c *cluster) (*survey, error) {
	s := &survey{
		cluster: c, classOf: map[types.NamespacedName]string{}, provenance: map[types.UID]provenance{},
		pods: map[types.NamespacedName][]*corev1.Pod{},
	}
	if err := s.readClaims(ctx); err != nil {
		return nil, fmt.Errorf("listing PVCs: %w", err)
	}
	if err := s.readSets(ctx); err != nil {
		return nil, fmt.Errorf("listing StatefulSets: %w", err)
	}
	stale := func(set *appsv1.StatefulSet) bool { return len(templatesOfClass(set, c.From)) > 0 }
	if len(s.claims) == 0 && !slices.ContainsFunc(s.sets, stale) {
		return &survey{cluster: c}, nil
	}
	for _, read := range []func(context.Context) error{s.readStorage, s.readClasses, s.readPods, s.readControllers} {
		if err := read(ctx); err != nil {
			return nil, err
		}
	}
	return s, nil
}

func (s *survey) readClaims(ctx context.Context) error {
	list := s.client.CoreV1().PersistentVolumeClaims(s.Namespace).List
	_, err := collect(ctx, list, "", func(claim *corev1.PersistentVolumeClaim) bool {
		if !s.Selector.Matches(labels.Set(claim.Labels)) {
			return false
		}
		class := ClassOf(claim)
		if s.classOf[nameOf(claim)] = class; class == s.From {
			s.provenance[claim.UID] = provenanceOf(claim, claimClassPaths)
			claim.ManagedFields = nil
			s.claims = append(s.claims, claim)
			return true
		}
		// Only this much is kept of it, and so counts towards the limit.
		*claim = corev1.PersistentVolumeClaim{
			ObjectMeta: metav1.ObjectMeta{Namespace: claim.Namespace, Name: claim.Name},
			Spec:       corev1.PersistentVolumeClaimSpec{StorageClassName: &class},
		}
		return true
	})
	return err
}

func (s *survey) readSets(ctx context.Context) (err error) {
	list := s.client.AppsV1().StatefulSets(s.Namespace).List
	s.sets, err = collect(ctx, list, "", func(set *appsv1.StatefulSet) bool {
		if len(set.Spec.VolumeClaimTemplates) == 0 {
			return false
		}
		s.provenance[set.UID] = provenanceOf(set, setClassPaths)
		set.ManagedFields, set.Spec.Template = nil, corev1.PodTemplateSpec{}
		delete(set.Annotations, corev1.LastAppliedConfigAnnotation)
		return true
	})
	return err
}

func (s *survey) readStorage(ctx context.Context) error {
	core := s.client.CoreV1()
	volumes, err := collect(ctx, core.PersistentVolumes().List, "", func(volume *corev1.PersistentVolume) bool {
		volume.ManagedFields = nil
		ref := volume.Spec.ClaimRef
		if ref == nil {
			return false
		}
		if metav1.HasAnnotation(volume.ObjectMeta, policyAnnotation) &&
			volume.Spec.PersistentVolumeReclaimPolicy == retain {
			s.awaitingSource = append(s.awaitingSource, metav1.ObjectMeta{Namespace: ref.Namespace, Name: ref.Name})
			return true
		}
		return s.classOf[types.NamespacedName{Namespace: ref.Namespace, Name: ref.Name}] == s.From
	})
	if err != nil {
		return err
	}
	namespaces, err := collect(ctx, core.Namespaces().List, "", func(namespace *corev1.Namespace) bool {
		namespace.ManagedFields, namespace.Labels = nil, nil
		return true
	})
	if err != nil {
		return err
	}
	s.volumes, s.namespaces = byName(volumes), byName(namespaces)
	s.quotas, err = collect[*corev1.ResourceQuota](ctx, core.ResourceQuotas(s.Namespace).List, "", nil)
	return err
}

func (s *survey) readClasses(ctx context.Context) error {
	classes, err := collect[*storagev1.StorageClass](ctx, s.client.StorageV1().StorageClasses().List, "", nil)
	s.classes = byName(classes)
	return err
}

func (s *survey) readPods(ctx context.Context) error {
	pods, err := collect(ctx, s.client.CoreV1().Pods(s.Namespace).List, "", func(pod *corev1.Pod) bool {
		return uses(pod, func(claim types.NamespacedName) bool { return s.classOf[claim] == s.From })
	})
	for _, pod := range pods {
		for _, claim := range claimsOf(pod) {
			s.pods[claim] = append(s.pods[claim], pod)
		}
	}
	return err
}

func (s *survey) readControllers(ctx context.Context) (err error) {
	if !s.Restart || len(s.pods) == 0 {
		return nil
	}
	apps := s.client.AppsV1()
	s.replicaSets, err = collect(ctx, apps.ReplicaSets(s.Namespace).List, "", func(set *appsv1.ReplicaSet) bool {
		*set = appsv1.ReplicaSet{ObjectMeta: identity(set)}
		return true
	})
	if err != nil {
		return err
	}
	s.deployments, err = collect(ctx, apps.Deployments(s.Namespace).List, "", func(deployment *appsv1.Deployment) bool {
		*deployment = appsv1.Deployment{ObjectMeta: identity(deployment)}
		return true
	})
	if err != nil {
		return err
	}
	s.jobs, err = collect(ctx, s.client.BatchV1().Jobs(s.Namespace).List, "", func(job *batchv1.Job) bool {
		finished := slices.ContainsFunc(job.Status.Conditions, func(c batchv1.JobCondition) bool {
			return (c.Type == batchv1.JobComplete || c.Type == batchv1.JobFailed) && c.Status == corev1.ConditionTrue
		})
		*job = batchv1.Job{ObjectMeta: identity(job)}
		return !finished
	})
	if err != nil {
		return err
	}
	autoscalers := s.client.AutoscalingV2().HorizontalPodAutoscalers(s.Namespace)
	s.autoscalers, err = collect[*autoscalingv2.HorizontalPodAutoscaler](ctx, autoscalers.List, "", nil)
	return err
}

// identity is the part of an object's metadata that says what it is and whose.
func identity(object metav1.Object) metav1.ObjectMeta {
	return metav1.ObjectMeta{
		Namespace: object.GetNamespace(), Name: object.GetName(), UID: object.GetUID(),
		OwnerReferences: object.GetOwnerReferences(),
	}
}

// namespaceOf is empty for a namespace that the list did not have.
func (s *survey) namespaceOf(object metav1.Object) *corev1.Namespace {
	if namespace := s.namespaces[object.GetNamespace()]; namespace != nil {
		return namespace
	}
	return &corev1.Namespace{}
}

// defaultClass is the newest class that is marked as the default, as for Kubernetes itself, but never the old one.
func (s *survey) defaultClass() string {
	var defaults []*storagev1.StorageClass
	for _, class := range s.classes {
		if class.Annotations["storageclass.kubernetes.io/is-default-class"] == "true" && class.Name != s.From {
			defaults = append(defaults, class)
		}
	}
	if len(defaults) == 0 {
		return DefaultClass // No class has that name, so the claim is pending.
	}
	return slices.MaxFunc(defaults, func(a, b *storagev1.StorageClass) int {
		return cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time), cmp.Compare(b.Name, a.Name))
	}).Name
}

func byName[T metav1.Object](objects []T) map[string]T {
	index := make(map[string]T, len(objects))
	for _, object := range objects {
		index[object.GetName()] = object
	}
	return index
}

// findOwner finds the object that an owner reference points to, or returns nil.
func findOwner[T metav1.Object](objects []T, owner *metav1.OwnerReference) (found T) {
	if i := slices.IndexFunc(objects, func(o T) bool { return o.GetUID() == owner.UID }); i >= 0 {
		return objects[i]
	}
	return found
}
