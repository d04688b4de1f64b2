package rebind

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/cozystack/cozymigrate/internal/kube"
	"github.com/cozystack/cozymigrate/runner"
)

// These checks put the writes of a move to the server as dry runs, and read the replies. That tests permissions, and
// what admission refuses or rewrites.

const (
	exemptIt = "exempt it from the webhook or controller that does so, then run again"
	// standInPrefix names an object in a dry run, since a name in use gets no reply to look at.
	standInPrefix = "cozymigrate-dry-run-"
)

func (c *cluster) dryRunMove(ctx context.Context, m *candidate) error {
	j := newJournal(m, m.claim, m.volume)
	if err := j.seal(); err != nil {
		return err
	}
	namespace := m.claim.Namespace
	if err := c.access.require(ctx, permission{namespace, "", "persistentvolumeclaims", "get"},
		permission{"", "", "persistentvolumes", "get"}, permission{namespace, "", "namespaces", "get"}); err != nil {
		return err
	}

	// A name in use is noticed after admission. Quota counts the old claim twice here, and chargeQuota knows better.
	claims := c.client.CoreV1().PersistentVolumeClaims(namespace)
	_, err := claims.Create(ctx, successorOf(m.claim, m.to), metav1.CreateOptions{DryRun: dryRun})
	if err != nil && !apierrors.IsAlreadyExists(err) && !exceedsQuota(err) {
		return refused(ctx, "the new PVC", err)
	}
	if err := dryRunDelete(ctx, c.client.CoreV1().RESTClient(), "persistentvolumeclaims", m.claim); err != nil {
		return refused(ctx, "deleting the old PVC", err)
	}
	mark := metadataPatch{Annotations: map[string]*string{markAnnotation: new(string(m.claim.UID))}}
	marked, err := claims.Patch(ctx, m.claim.Name, types.MergePatchType, mark.bytes(),
		metav1.PatchOptions{DryRun: dryRun})
	if err != nil {
		return refused(ctx, "annotating the PVC", err)
	}
	if !succeeds(marked, m.claim) {
		return rewritten("annotating the PVC", errClaimRewritten)
	}
	if err := c.dryRunVolume(ctx, j); err != nil {
		return err
	}
	m.triedAt = time.Now()
	return nil
}

func (c *cluster) dryRunVolume(ctx context.Context, j *journal) error {
	const what = "changing the volume"
	patch := opening(j)
	patch.Spec.Class = j.To
	volume, err := c.patchVolume(ctx, j.volumeName(), patch, metav1.PatchOptions{DryRun: dryRun})
	if err != nil {
		return refused(ctx, what, err)
	}
	if err := checkRetained(volume, j); err != nil {
		return rewritten(what, err)
	}
	if volume.Spec.StorageClassName != j.To {
		return rewritten(what, fmt.Errorf("admission sets its class to %s", volume.Spec.StorageClassName))
	}
	return nil
}

// checkAdmitted finds out what admission makes of the new claim. Claims that look alike to a webhook share the answer.
func (t *trial) checkAdmitted(ctx context.Context, m *candidate) error {
	standIn := successorOf(m.claim, m.to)
	standIn.Name, standIn.GenerateName = "", standInPrefix
	alike := standIn.DeepCopy()
	alike.Spec.VolumeName = ""
	delete(alike.Annotations, markAnnotation)
	return t.admitted.check(string(encode(alike)), func() error {
		claims := t.client.CoreV1().PersistentVolumeClaims(standIn.Namespace)
		reply, err := claims.Create(ctx, standIn, metav1.CreateOptions{DryRun: dryRun})
		switch {
		case kube.IsRefusal(err):
			return nil // That is about its name or the quota, since it has passed under its own name.
		case err != nil:
			return refused(ctx, "the new PVC", err)
		case !succeeds(reply, m.claim):
			return rewritten("the new PVC", errClaimRewritten)
		case ClassOf(reply) != m.to:
			return rewritten("the new PVC", fmt.Errorf("admission sets its class to %s", ClassOf(reply)))
		}
		return nil
	})
}

// checkRelations returns what an object owns, provided that all of it can be given to a successor.
func (t *trial) checkRelations(ctx context.Context, object metav1.Object) ([]address, error) {
	owned, err := t.tryRelations(ctx, object)
	return owned, relationsError(ctx, err)
}

func relationsError(ctx context.Context, err error) error {
	if err != nil && codeOf(err) == "" {
		err = fmt.Errorf("its owners and dependents cannot be kept: %w", err)
	}
	return confine(ctx, err, codeRelations, "repair that API or allow that request, then run again")
}

func (t *trial) tryRelations(ctx context.Context, object metav1.Object) ([]address, error) {
	if err := t.objects.checkOwners(ctx, object); err != nil {
		return nil, err
	}
	owned, err := t.dependentsOf(ctx, object)
	if err != nil {
		return nil, err
	}
	dependents, err := t.objects.readDependents(ctx, object.GetUID(), owned)
	if err != nil {
		return nil, err
	}
	// An aggregated API server may ignore dryRun, and write.
	dependents = slices.DeleteFunc(dependents, func(d dependent) bool {
		aggregated, _ := kube.Aggregated(ctx, t.objects.rest(), d.groupVersion())
		return aggregated
	})
	return owned, t.objects.release(ctx, dependents, metav1.PatchOptions{DryRun: dryRun})
}

func (t *trial) dependentsOf(ctx context.Context, object metav1.Object) ([]address, error) {
	resources, err := t.resources.get(struct{}{}, func() ([]address, error) { return t.objects.collectable(ctx) })
	if err != nil {
		return nil, err
	}
	byOwner, err := t.dependents.get(object.GetNamespace(), func() (map[types.UID][]address, error) {
		return t.objects.findDependents(ctx, resources, object.GetNamespace())
	})
	return byOwner[object.GetUID()], err
}

// withLateDependents adds to what the plan found those that have appeared since, as far as this trial has seen them.
func (t *trial) withLateDependents(ctx context.Context, object metav1.Object, known []address) ([]address, error) {
	owned, err := t.dependentsOf(ctx, object)
	late := slices.DeleteFunc(slices.Clone(owned), func(at address) bool { return slices.Contains(known, at) })
	if len(late) > 0 {
		_, err = t.tryRelations(ctx, object)
	}
	return slices.Concat(known, late), relationsError(ctx, err)
}

// trySet checks that a StatefulSet can be deleted and created again, and returns what it owns.
func (t *trial) trySet(ctx context.Context, name metav1.Object, classes map[string]string) ([]address, error) {
	namespace := name.GetNamespace()
	if err := t.access.require(ctx, restartPermissions(namespace,
		permission{namespace, "", "pods/eviction", "create"}, permission{namespace, "", "pods", "get"},
		permission{namespace, "policy", "poddisruptionbudgets", "list"},
		permission{namespace, "apps", "statefulsets", "patch"})...); err != nil {
		return nil, err
	}
	set, err := t.getSet(ctx, name)
	if err != nil {
		return nil, err
	}
	if set == nil {
		return nil, errSetChanged
	}
	if err := t.dryRunSet(ctx, set, classes); err != nil {
		return nil, err
	}
	return t.checkRelations(ctx, set)
}

func (c *cluster) dryRunSet(ctx context.Context, set *appsv1.StatefulSet, classes map[string]string) error {
	const what = "creating the StatefulSet again"
	if err := dryRunDelete(ctx, c.client.AppsV1().RESTClient(), "statefulsets", set); err != nil {
		return refused(ctx, "deleting the StatefulSet", err)
	}
	sets, successor := c.client.AppsV1().StatefulSets(set.Namespace), successorSet(set, classes)
	_, err := sets.Create(ctx, successor, metav1.CreateOptions{DryRun: dryRun})
	if err != nil && !apierrors.IsAlreadyExists(err) { // A name in use is noticed after admission.
		return refused(ctx, what, withoutSecrets(err))
	}

	successor.Name, successor.GenerateName = "", standInPrefix
	reply, err := sets.Create(ctx, successor, metav1.CreateOptions{DryRun: dryRun})
	if kube.IsRefusal(err) {
		return nil
	}
	if err != nil {
		return refused(ctx, what, err)
	}
	return rewritten(what, checkSameSet(reply, successor))
}

// checkSameSet finds the rewriting that would cost a StatefulSet its claims or replicas, or restart all its pods.
func checkSameSet(got, want *appsv1.StatefulSet) error {
	sameClaims := slices.EqualFunc(got.Spec.VolumeClaimTemplates, want.Spec.VolumeClaimTemplates,
		func(a, b corev1.PersistentVolumeClaim) bool { return a.Name == b.Name && ClassOf(&a) == ClassOf(&b) })
	switch {
	case !sameClaims:
		return errors.New("admission changes its volumeClaimTemplates")
	case replicas(got) != replicas(want) || deletesClaims(got) != deletesClaims(want):
		return errors.New("admission changes its replicas or its retention policy")
	case string(encode(got.Spec.Template)) != string(encode(want.Spec.Template)):
		return errors.New("admission changes its pod template")
	}
	return nil
}

// dryRunDelete has the dry run in the query, where the read-only transport can see it.
func dryRunDelete(ctx context.Context, client rest.Interface, resource string, object metav1.Object) error {
	return client.Delete().Namespace(object.GetNamespace()).Resource(resource).Name(object.GetName()).
		Param("dryRun", metav1.DryRunAll).Do(ctx).Error()
}

// withoutSecrets is for a refusal that may quote a pod template, which can hold credentials.
func withoutSecrets(err error) error {
	if kube.IsRefusal(err) {
		return errors.New(kube.Unquoted(err, true))
	}
	return err
}

func refused(ctx context.Context, what string, err error) error {
	err = fmt.Errorf("a dry run of %s was refused: %w", what, err)
	return confine(ctx, err, runner.CodeRefused, "allow that request, then run again")
}

// rewritten returns nil for no error.
func rewritten(what string, err error) error {
	if err == nil {
		return nil
	}
	return pending(runner.CodeRefused, exemptIt, "a dry run of %s shows that %v", what, err)
}
