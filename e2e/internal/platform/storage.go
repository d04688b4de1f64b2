package platform

import (
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/cozystack/cozymigrate/internal/testbed"
)

// Provisioner is the driver of every tenant class.
const Provisioner = "csi.kubevirt.io"

// TenantClasses creates classes as a tenant cluster has them. Class kubevirt stands on the infra class replicated.
func TenantClasses(t testbed.T, c *testbed.Cluster, names ...string) {
	t.Helper()
	for _, name := range names {
		infra := name
		if name == "kubevirt" {
			infra = "replicated"
		}
		c.Applyf(t, `
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata: {name: %s}
provisioner: %s
allowVolumeExpansion: true
parameters: {infraStorageClassName: %s, bus: scsi}`, name, Provisioner, infra)
	}
}

// VolumeName is the name, and the volume handle, of the PV that Claim makes.
func VolumeName(namespace, claim string) string { return "pv-" + namespace + "-" + claim }

// A Tweak changes a claim and its volume before they are created.
type Tweak func(*corev1.PersistentVolumeClaim, *corev1.PersistentVolume)

// Claim provisions a volume of class kubevirt as the driver does, and waits until its claim is Bound.
func Claim(t testbed.T, c *testbed.Cluster, namespace, name string, tweaks ...Tweak) *corev1.PersistentVolumeClaim {
	t.Helper()
	size := corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("1Gi")}
	modes := []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce}
	claim := &corev1.PersistentVolumeClaim{
		ObjectMeta: metav1.ObjectMeta{Name: name, Namespace: namespace},
		Spec: corev1.PersistentVolumeClaimSpec{
			StorageClassName: new("kubevirt"), AccessModes: modes,
			Resources: corev1.VolumeResourceRequirements{Requests: size},
		},
	}
	volume := &corev1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{
			Name: VolumeName(namespace, name), Labels: map[string]string{SiteLabel: namespace},
			Annotations: map[string]string{"pv.kubernetes.io/provisioned-by": Provisioner},
		},
		Spec: corev1.PersistentVolumeSpec{
			StorageClassName: "kubevirt", AccessModes: modes, Capacity: size,
			PersistentVolumeReclaimPolicy: corev1.PersistentVolumeReclaimDelete,
			PersistentVolumeSource: corev1.PersistentVolumeSource{CSI: &corev1.CSIPersistentVolumeSource{
				Driver: Provisioner, VolumeHandle: VolumeName(namespace, name),
				VolumeAttributes: map[string]string{"bus": "scsi"},
			}},
		},
	}
	for _, tweak := range tweaks {
		tweak(claim, volume)
	}
	claims := c.Client.CoreV1().PersistentVolumeClaims(namespace)
	var err error
	wanted := claim
	// The API server goes on enforcing a deleted policy for up to a second.
	testbed.Eventually(t, "an earlier move's guard to lift", func() error {
		claim, err = claims.Create(t.Context(), wanted, metav1.CreateOptions{})
		if err != nil && strings.Contains(err.Error(), "cozymigrate-rebind-"+namespace) {
			return err
		}
		return nil
	})
	testbed.Must(t, err)
	volume.Spec.ClaimRef = &corev1.ObjectReference{APIVersion: "v1", Kind: "PersistentVolumeClaim",
		Namespace: namespace, Name: name, UID: claim.UID}
	_, err = c.Client.CoreV1().PersistentVolumes().Create(t.Context(), volume, metav1.CreateOptions{})
	testbed.Must(t, err)

	polls, nextTouch := 0, 10
	testbed.Eventually(t, "claim "+name+" to bind", func() error {
		if claim, err = claims.Get(t.Context(), name, metav1.GetOptions{}); err != nil {
			return err
		}
		_, touched := claim.Annotations["testbed/touch"]
		if claim.Status.Phase == corev1.ClaimBound && !touched {
			return nil
		}
		// A touch spares the wait for the PV controller's resync when it has lost a write race. It can also make a
		// throttled controller lose one, so the touches grow rarer.
		if polls++; touched {
			c.Patch(t, "v1", "PersistentVolumeClaim", namespace+"/"+name,
				`{"metadata":{"annotations":{"testbed/touch":null}}}`)
		} else if polls >= nextTouch {
			nextTouch = 2 * polls
			c.Patch(t, "v1", "PersistentVolumeClaim", namespace+"/"+name,
				`{"metadata":{"annotations":{"testbed/touch":""}}}`)
		}
		return fmt.Errorf("it is %s, with volumeName %q", claim.Status.Phase, claim.Spec.VolumeName)
	})
	return claim
}

// InfraClaim creates the management cluster's claim behind a tenant volume.
func InfraClaim(t testbed.T, management *testbed.Cluster, namespace, volumeHandle, class string) {
	t.Helper()
	management.Applyf(t, `
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: %s, namespace: %s}
spec: {storageClassName: %s, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}`,
		volumeHandle, namespace, class)
}
