package rebind

import (
	"cmp"
	"context"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	autoscalingv2 "k8s.io/api/autoscaling/v2"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
)

// survey is what a plan knows of a cluster. It takes one list of each kind, however many claims there are.
type survey struct {
	claims  []*corev1.PersistentVolumeClaim // of the old class
	classOf map[types.NamespacedName]string // of all claims that pass the filters
	sets    []*appsv1.StatefulSet

	volumes    map[string]*corev1.PersistentVolume
	classes    map[string]*storagev1.StorageClass
	namespaces map[string]*corev1.Namespace
	quotas     []*corev1.ResourceQuota
	pods       map[types.NamespacedName][]*corev1.Pod // by claim

	// Only for --in-use=restart.
	replicaSets []*appsv1.ReplicaSet
	deployments []*appsv1.Deployment
	jobs        []*batchv1.Job
	autoscalers []*autoscalingv2.HorizontalPodAutoscaler
}

func (c *Cluster) survey(ctx context.Context) (s *survey, err error) {
	core, apps := c.Client.CoreV1(), c.Client.AppsV1()
	s = &survey{classOf: map[types.NamespacedName]string{}, pods: map[types.NamespacedName][]*corev1.Pod{}}
	if _, err = collect(ctx, core.PersistentVolumeClaims(c.Namespace).List, "", func(claim *corev1.PersistentVolumeClaim) bool {
		if !c.Selector.Matches(labels.Set(claim.Labels)) {
			return false
		}
		claim.ManagedFields = nil
		if s.classOf[nameOf(claim)] = ClassOf(claim); ClassOf(claim) == c.From {
			s.claims = append(s.claims, claim)
		} else { // only this much is kept of it, and so counts towards the limit
			*claim = corev1.PersistentVolumeClaim{
				ObjectMeta: metav1.ObjectMeta{Namespace: claim.Namespace, Name: claim.Name},
				Spec:       corev1.PersistentVolumeClaimSpec{StorageClassName: new(ClassOf(claim))},
			}
		}
		return true
	}); err != nil {
		return nil, err
	}
	if s.sets, err = collect(ctx, apps.StatefulSets(c.Namespace).List, "", func(set *appsv1.StatefulSet) bool {
		set.ManagedFields = nil
		return len(set.Spec.VolumeClaimTemplates) > 0
	}); err != nil {
		return nil, err
	}
	if len(s.claims) == 0 && !slices.ContainsFunc(s.sets, func(set *appsv1.StatefulSet) bool { return len(c.staleTemplates(set)) > 0 }) {
		return &survey{}, nil
	}
	if err := c.surveyStorage(ctx, s); err != nil {
		return nil, err
	}
	return s, c.surveyWorkloads(ctx, s)
}

func (c *Cluster) surveyStorage(ctx context.Context, s *survey) (err error) {
	core := c.Client.CoreV1()
	volumes, volumesErr := collect(ctx, core.PersistentVolumes().List, "", func(volume *corev1.PersistentVolume) bool {
		volume.ManagedFields = nil
		ref := volume.Spec.ClaimRef
		return ref != nil && s.classOf[types.NamespacedName{Namespace: ref.Namespace, Name: ref.Name}] == c.From
	})
	if volumesErr != nil {
		return volumesErr
	}
	namespaces, err := collect[*corev1.Namespace](ctx, core.Namespaces().List, "", nil)
	if err != nil {
		return err
	}
	s.volumes, s.namespaces = byName(volumes), byName(namespaces)
	if s.quotas, err = collect[*corev1.ResourceQuota](ctx, core.ResourceQuotas(c.Namespace).List, "", nil); err != nil {
		return err
	}
	return c.surveyClasses(ctx, s)
}

func (c *Cluster) surveyClasses(ctx context.Context, s *survey) error {
	classes, err := collect[*storagev1.StorageClass](ctx, c.Client.StorageV1().StorageClasses().List, "", nil)
	s.classes = byName(classes)
	return err
}

func (c *Cluster) surveyWorkloads(ctx context.Context, s *survey) (err error) {
	claimsIn, podsIn := map[string]int{}, map[string]int{}
	for _, claim := range s.claims {
		claimsIn[claim.Namespace]++
	}
	pods, err := collect(ctx, c.Client.CoreV1().Pods(c.Namespace).List, "", func(pod *corev1.Pod) bool {
		if claimsIn[pod.Namespace] > 0 {
			podsIn[pod.Namespace]++
		}
		return uses(pod, func(claim types.NamespacedName) bool { return s.classOf[claim] == c.From })
	})
	for namespace, claims := range claimsIn {
		if (claims > manyClaims || podsIn[namespace] > pageSize) && c.followers[namespace] == nil {
			c.followers[namespace] = &follower{lifetime: ctx, used: sets.New[string]()}
		}
	}
	for _, pod := range pods {
		for _, claim := range claimsOf(pod) {
			s.pods[claim] = append(s.pods[claim], pod)
		}
	}
	if err != nil || !c.Restart || len(pods) == 0 {
		return err
	}
	var errs [4]error
	s.replicaSets, errs[0] = collect(ctx, c.Client.AppsV1().ReplicaSets(c.Namespace).List, "", func(set *appsv1.ReplicaSet) bool {
		set.ManagedFields, set.Spec.Template = nil, corev1.PodTemplateSpec{}
		return true
	})
	s.deployments, errs[1] = collect(ctx, c.Client.AppsV1().Deployments(c.Namespace).List, "", func(deployment *appsv1.Deployment) bool {
		deployment.ManagedFields, deployment.Spec.Template = nil, corev1.PodTemplateSpec{}
		return true
	})
	s.jobs, errs[2] = collect(ctx, c.Client.BatchV1().Jobs(c.Namespace).List, "", func(job *batchv1.Job) bool {
		job.ManagedFields, job.Spec.Template = nil, corev1.PodTemplateSpec{}
		return !slices.ContainsFunc(job.Status.Conditions, func(c batchv1.JobCondition) bool {
			return (c.Type == batchv1.JobComplete || c.Type == batchv1.JobFailed) && c.Status == corev1.ConditionTrue
		})
	})
	s.autoscalers, errs[3] = collect[*autoscalingv2.HorizontalPodAutoscaler](ctx, c.Client.AutoscalingV2().HorizontalPodAutoscalers(c.Namespace).List, "", nil)
	return cmp.Or(errs[:]...)
}

// defaultClass is the newest class that is marked as the default, as for Kubernetes itself.
func (s *survey) defaultClass(except string) string {
	var newest *storagev1.StorageClass
	for _, class := range s.classes {
		if class.Annotations["storageclass.kubernetes.io/is-default-class"] == "true" && class.Name != except &&
			(newest == nil || cmp.Or(class.CreationTimestamp.Compare(newest.CreationTimestamp.Time), cmp.Compare(newest.Name, class.Name)) > 0) {
			newest = class
		}
	}
	if newest == nil {
		return DefaultClass // which no class is called, so the claim is pending
	}
	return newest.Name
}

func byName[T metav1.Object](objects []T) map[string]T {
	index := make(map[string]T, len(objects))
	for _, object := range objects {
		index[object.GetName()] = object
	}
	return index
}

// owned finds the object that an owner reference points to, or returns nil.
func owned[T metav1.Object](objects []T, owner *metav1.OwnerReference) (found T) {
	if i := slices.IndexFunc(objects, func(o T) bool { return o.GetUID() == owner.UID }); i >= 0 {
		return objects[i]
	}
	return found
}
