package rebind

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"

	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/cozystack/cozymigrate/internal/text"
)

// Everything that could keep the old claim from going, or the new one from coming.

const awaitIt = "let that finish, then run again"

var (
	dryRun = []string{metav1.DryRunAll}

	busyConditions = []corev1.PersistentVolumeClaimConditionType{
		corev1.PersistentVolumeClaimResizing, corev1.PersistentVolumeClaimFileSystemResizePending,
		corev1.PersistentVolumeClaimControllerResizeError, corev1.PersistentVolumeClaimNodeResizeError,
		corev1.PersistentVolumeClaimVolumeModifyingVolume, corev1.PersistentVolumeClaimVolumeModifyVolumeError,
	}
)

// checkPair looks at a claim and its volume alone. volume may be nil.
func checkPair(claim *corev1.PersistentVolumeClaim, volume *corev1.PersistentVolume) error {
	finalizers := slices.DeleteFunc(slices.Clone(claim.Finalizers), func(f string) bool { return f == "kubernetes.io/pvc-protection" })
	busy := slices.ContainsFunc(claim.Status.Conditions, func(c corev1.PersistentVolumeClaimCondition) bool {
		return c.Status == corev1.ConditionTrue && slices.Contains(busyConditions, c.Type)
	})
	switch status := claim.Status; {
	case claim.DeletionTimestamp != nil:
		return pending(awaitIt, "it is being deleted")
	case status.Phase != corev1.ClaimBound:
		return pending("let it bind, or create it again with the new class", "it is %s, not Bound", status.Phase)
	case volume == nil || !reservedFor(volume, claim) || volume.Status.Phase != corev1.VolumeBound || volume.DeletionTimestamp != nil:
		return pending("repair the volume, then run again", "PersistentVolume/%s is missing, being deleted, or not Bound to it", claim.Spec.VolumeName)
	case journalled(volume):
		return pending("run again", "PersistentVolume/%s has the journal of an unfinished rebinding", volume.Name)
	case len(finalizers) > 0:
		return pending("let their owners release it, then run again", "it has the finalizers %s", text.Some(finalizers))
	case busy || len(status.AllocatedResourceStatuses) > 0 || status.ModifyVolumeStatus != nil ||
		claim.Spec.Resources.Requests.Storage().Cmp(*status.Capacity.Storage()) > 0:
		return pending(awaitIt, "a resize or modification is under way")
	case slices.ContainsFunc(claim.OwnerReferences, func(o metav1.OwnerReference) bool { return o.Kind == "Pod" }):
		return pending("change the class in the pod's template; this claim goes when its pod does", "it is ephemeral: a pod owns it")
	}
	return nil
}

// checkClass refuses a class of another provisioner, since no data is moved. from and to may be nil.
func checkClass(volume *corev1.PersistentVolume, from, to *storagev1.StorageClass, name string) error {
	if to == nil {
		return pending("create it, or wait for Flux to deliver it, then run again", "the target StorageClass %s does not exist", name)
	}
	drivers := []string{volume.Annotations["pv.kubernetes.io/provisioned-by"], volume.Annotations["pv.kubernetes.io/migrated-to"]}
	if volume.Spec.CSI != nil {
		drivers = []string{volume.Spec.CSI.Driver}
	} else if drivers[0] == "" && from != nil {
		drivers = []string{from.Provisioner}
	}
	if !slices.Contains(drivers, to.Provisioner) {
		return pending("choose a class of the volume's own provisioner; rebinding moves no data",
			"StorageClass %s has provisioner %s, but that of the volume is %s", name, to.Provisioner, cmp.Or(drivers[0], "unknown"))
	}
	return nil
}

// checkQuota charges the claim to its new class in quotas, so that the claims of one plan add up.
// Limits that know no class need only hold as they are: the old claim gives back what the new one takes.
func checkQuota(quotas []*corev1.ResourceQuota, claim *corev1.PersistentVolumeClaim, to string) error {
	class := corev1.ResourceName(to + ".storageclass.storage.k8s.io/")
	extra := corev1.ResourceList{
		class + corev1.ResourcePersistentVolumeClaims: resource.MustParse("1"),
		class + corev1.ResourceRequestsStorage:        *claim.Spec.Resources.Requests.Storage(),
		corev1.ResourcePersistentVolumeClaims:         {}, corev1.ResourceRequestsStorage: {}, "count/persistentvolumeclaims": {},
	}
	var charges []func()
	for _, quota := range quotas {
		if quota.Namespace != claim.Namespace || len(quota.Spec.Scopes) > 0 {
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
				return pending("raise the quota, then run again", "ResourceQuota %s has no room for the new claim: %s would be %s of %s", quota.Name, name, &used, &hard)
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

// rehearse puts the writes of a move to the server as dry runs, which tests admission and permissions.
func (c *Cluster) rehearse(ctx context.Context, m *candidate) error {
	j, err := newJournal(m.claim, m.volume, m.to)
	if err != nil {
		return err
	}
	namespace := m.claim.Namespace
	if err := c.mayDo(ctx, permission{namespace, "", "persistentvolumeclaims", "get"}, permission{"", "", "persistentvolumes", "get"}); err != nil {
		return err
	}
	// A name in use is noticed after admission, and quota counts the old claim twice here; checkQuota knows better.
	claims := c.Client.CoreV1().PersistentVolumeClaims(namespace)
	_, err = claims.Create(ctx, j.successor(m.to), metav1.CreateOptions{DryRun: dryRun})
	if !apierrors.IsAlreadyExists(err) && !exceedsQuota(err) && err != nil {
		return refused(ctx, "the new claim", err)
	}
	if err := rehearseDelete(ctx, c.Client.CoreV1().RESTClient(), "persistentvolumeclaims", m.claim); err != nil {
		return refused(ctx, "deleting the old claim", err)
	}
	mark := metadataPatch{Annotations: map[string]*string{markAnnotation: new(string(m.claim.UID))}}
	if _, err := claims.Patch(ctx, m.claim.Name, types.MergePatchType, mark.bytes(), metav1.PatchOptions{DryRun: dryRun}); err != nil {
		return refused(ctx, "annotating the claim", err)
	}
	after := retained(m.volume, j)
	after.Spec.StorageClassName = m.to
	return refused(ctx, "changing the volume", c.patchTo(ctx, &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: m.volume.Name}}, after, metav1.PatchOptions{DryRun: dryRun}))
}

// rehearseDelete has the dry run in the query, where the read-only transport can see it.
func rehearseDelete(ctx context.Context, client rest.Interface, resource string, object metav1.Object) error {
	return client.Delete().Namespace(object.GetNamespace()).Resource(resource).Name(object.GetName()).Param("dryRun", metav1.DryRunAll).Do(ctx).Error()
}

func refused(ctx context.Context, what string, err error) error {
	if err == nil {
		return nil
	}
	return confine(ctx, fmt.Errorf("a dry run of %s was refused: %w", what, err), "allow that request, then run again")
}

// permission is a verb on a resource, which may have a "/subresource".
type permission struct{ namespace, group, resource, verb string }

// mayDo asks the server once about each permission, and about none if the runner may do everything.
func (c *Cluster) mayDo(ctx context.Context, needed ...permission) error {
	if c.may(ctx, permission{"", "*", "*", "*"}) == nil {
		return nil
	}
	for _, p := range needed {
		if err := c.may(ctx, p); err != nil {
			return err
		}
	}
	return nil
}

func (c *Cluster) may(ctx context.Context, p permission) error {
	ask, _ := c.access.LoadOrStore(p, sync.OnceValue(func() error {
		resource, subresource, _ := strings.Cut(p.resource, "/")
		review, err := c.Client.AuthorizationV1().SelfSubjectAccessReviews().Create(ctx, &authorizationv1.SelfSubjectAccessReview{
			Spec: authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: &authorizationv1.ResourceAttributes{
				Namespace: p.namespace, Group: p.group, Resource: resource, Subresource: subresource, Verb: p.verb,
			}},
		}, metav1.CreateOptions{})
		if err != nil {
			return refused(ctx, "a permission check", err)
		}
		if !review.Status.Allowed {
			return pending("grant that permission, then run again", "the runner may not %s %s in %s", p.verb, p.resource, cmp.Or(p.namespace, "the cluster"))
		}
		return nil
	}))
	return ask.(func() error)()
}
