package rebind

import (
	"context"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/cozystack/cozymigrate/internal/kube"
)

// These checks make sure that a pod which is stopped would be started again as it is. The plan makes them, and the
// restarter does again just before it stops anything.

// checkComeback checks every workload that a claim's move would restart.
func (t *trial) checkComeback(ctx context.Context, m *candidate) error {
	namespace := m.claim.Namespace
	if len(m.pods) == 0 {
		return nil
	}
	if err := t.access.require(ctx, permission{namespace, "", "pods", "delete"}); err != nil {
		return err
	}
	for _, w := range m.scaled {
		if err := t.workloads.check(w.uid, func() error { return t.tryScalable(ctx, w) }); err != nil {
			return err
		}
	}
	if !m.ofReplica() {
		return nil
	}
	set, err := t.getSet(ctx, m.set)
	if err != nil {
		return err
	}
	if set == nil {
		return errSetChanged
	}
	return t.checkReplica(ctx, set, m.ordinal)
}

func (t *trial) tryScalable(ctx context.Context, w scalable) error {
	resource := strings.ToLower(w.kind) + "s"
	if err := t.access.require(ctx, restartPermissions(w.namespace,
		permission{w.namespace, "apps", resource + "/scale", "get"})...); err != nil {
		return err
	}
	state, err := t.readScalable(ctx, w)
	if err != nil {
		return err
	}
	if state == nil {
		return w.changedError()
	}
	if err := t.checkScalable(ctx, w, state); err != nil {
		return err
	}
	for _, count := range []int32{0, state.replicas} {
		if err := t.setScale(ctx, w, "", count, metav1.UpdateOptions{DryRun: dryRun}); err != nil {
			return refused(ctx, "scaling "+w.kind+" "+w.name, err)
		}
	}
	return nil
}

func (c *cluster) checkScalable(ctx context.Context, w scalable, state *scalableState) error {
	rollout := pending(codeCannotRestart, "finish or undo that rollout, then run again",
		"%s %s is in a rollout: its older pods would not come back", w.kind, w.name)
	if state.oldPods {
		return rollout
	}
	pod := &corev1.Pod{ObjectMeta: state.template.ObjectMeta, Spec: state.template.Spec}
	pod.Namespace, pod.Name, pod.GenerateName = w.namespace, "", w.name+"-"
	admitted, err := c.checkPodStarts(ctx, w.subject().String(), pod)
	if err != nil || w.kind != kindReplicaSet {
		return err
	}
	// A ReplicaSet never replaces its pods, so only they can show that its template has changed.
	differing, err := collect(ctx, c.client.CoreV1().Pods(w.namespace).List, "", func(running *corev1.Pod) bool {
		owner := metav1.GetControllerOf(running)
		return owner != nil && owner.UID == w.uid && !disposable(running) &&
			!runsSame(running, pod) && !runsSame(running, admitted)
	})
	if err == nil && len(differing) > 0 {
		return rollout
	}
	return err
}

// runsSame tells whether a pod has the programs of a model. Admission may have given it more.
func runsSame(pod, model *corev1.Pod) bool {
	for _, want := range model.Spec.Containers {
		if !slices.ContainsFunc(pod.Spec.Containers, func(c corev1.Container) bool {
			return c.Name == want.Name && c.Image == want.Image &&
				slices.Equal(c.Command, want.Command) && slices.Equal(c.Args, want.Args)
		}) {
			return false
		}
	}
	return true
}

// checkReplica checks the pod that a StatefulSet would create for an ordinal.
func (c *cluster) checkReplica(ctx context.Context, set *appsv1.StatefulSet, ordinal int32) error {
	template := set.Spec.Template.DeepCopy()
	pod := &corev1.Pod{ObjectMeta: template.ObjectMeta, Spec: template.Spec}
	pod.Namespace, pod.Name = set.Namespace, podName(set, ordinal)
	pod.Spec.Hostname, pod.Spec.Subdomain = pod.Name, set.Spec.ServiceName
	metav1.SetMetaDataLabel(&pod.ObjectMeta, appsv1.StatefulSetPodNameLabel, pod.Name)
	metav1.SetMetaDataLabel(&pod.ObjectMeta, appsv1.PodIndexLabel, strconv.Itoa(int(ordinal)))
	for _, claim := range set.Spec.VolumeClaimTemplates {
		volume := corev1.Volume{Name: claim.Name}
		volume.PersistentVolumeClaim = &corev1.PersistentVolumeClaimVolumeSource{ClaimName: claim.Name + "-" + pod.Name}
		others := slices.DeleteFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.Name == claim.Name })
		pod.Spec.Volumes = slices.Insert(others, 0, volume)
	}
	_, err := c.checkPodStarts(ctx, subjectOf(kindStatefulSet, set).String(), pod)
	return err
}

// podSecurity finds the level that a pod violates. The rest of that message may quote the pod.
var podSecurity = regexp.MustCompile(`violates PodSecurity "[\w.:-]+"`)

// checkPodStarts puts a pod to admission, and looks for what the kubelet would need. It returns the pod as admitted.
func (c *cluster) checkPodStarts(ctx context.Context, workload string, pod *corev1.Pod) (*corev1.Pod, error) {
	const remedy = "let such a pod be created, or change the workload's template, then run again"
	admitted, err := c.client.CoreV1().Pods(pod.Namespace).Create(ctx, pod, metav1.CreateOptions{DryRun: dryRun})
	switch {
	case err == nil:
	case apierrors.IsAlreadyExists(err):
		admitted = pod
	case exceedsQuota(err): // It counts the running pod too.
		admitted = pod
		if err := c.checkPodQuota(ctx, workload, pod.Namespace, err.Error()); err != nil {
			return nil, err
		}
	case kube.IsRefusal(err):
		cause := podSecurity.FindString(err.Error())
		if cause == "" {
			cause = "gets " + kube.Unquoted(err, true)
		}
		return nil, pending(codeCannotRestart, remedy,
			"%s would not come back: a dry run of its pod %s", workload, cause)
	default:
		return nil, refused(ctx, "a pod of "+workload, err)
	}

	needs := requirements(pod.Namespace, &pod.Spec)
	for _, claim := range slices.Sorted(maps.Keys(claimsIn(&corev1.PodTemplateSpec{Spec: pod.Spec}))) {
		needs = append(needs, coreAddress("persistentvolumeclaims", pod.Namespace, claim))
	}
	for _, at := range needs {
		object, err := c.objects.get(ctx, at)
		if err != nil {
			return nil, err
		}
		if object == nil || object.DeletionTimestamp != nil {
			return nil, pending(codeCannotRestart, "create it, or change the workload's template, then run again",
				"%s would not come back: its pods need %s, which is gone or being deleted", workload, at)
		}
	}
	return admitted, nil
}

// checkPodQuota finds a quota that is overdrawn, so that the room which a pod leaves would not be its successor's.
func (c *cluster) checkPodQuota(ctx context.Context, workload, namespace, refusal string) error {
	quotas, err := collect[*corev1.ResourceQuota](ctx, c.client.CoreV1().ResourceQuotas(namespace).List, "", nil)
	for _, quota := range quotas {
		for _, name := range slices.Sorted(maps.Keys(quota.Spec.Hard)) {
			used, hard := quota.Status.Used[name], quota.Spec.Hard[name]
			if used.Cmp(hard) > 0 && strings.Contains(refusal, string(name)+"=") {
				return pending(codeQuota, "raise the quota, then run again",
					"%s would not come back: ResourceQuota %s has %s at %s of %s",
					workload, quota.Name, name, &used, &hard)
			}
		}
	}
	return err
}

// requirements are the ConfigMaps and Secrets without which a pod does not start.
func requirements(namespace string, spec *corev1.PodSpec) (all []address) {
	need := func(resource, name string, optional *bool) {
		at := coreAddress(resource, namespace, name)
		if name != "" && !ptr.Deref(optional, false) && !slices.Contains(all, at) {
			all = append(all, at)
		}
	}
	for _, volume := range spec.Volumes {
		if source := volume.ConfigMap; source != nil {
			need("configmaps", source.Name, source.Optional)
		}
		if source := volume.Secret; source != nil {
			need("secrets", source.SecretName, source.Optional)
		}
		for _, projected := range ptr.Deref(volume.Projected, corev1.ProjectedVolumeSource{}).Sources {
			if source := projected.ConfigMap; source != nil {
				need("configmaps", source.Name, source.Optional)
			}
			if source := projected.Secret; source != nil {
				need("secrets", source.Name, source.Optional)
			}
		}
	}
	for _, container := range slices.Concat(spec.InitContainers, spec.Containers) {
		for _, from := range container.EnvFrom {
			if source := from.ConfigMapRef; source != nil {
				need("configmaps", source.Name, source.Optional)
			}
			if source := from.SecretRef; source != nil {
				need("secrets", source.Name, source.Optional)
			}
		}
		for _, variable := range container.Env {
			from := ptr.Deref(variable.ValueFrom, corev1.EnvVarSource{})
			if source := from.ConfigMapKeyRef; source != nil {
				need("configmaps", source.Name, source.Optional)
			}
			if source := from.SecretKeyRef; source != nil {
				need("secrets", source.Name, source.Optional)
			}
		}
	}
	return all
}
