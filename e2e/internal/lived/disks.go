package lived

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"
	"sigs.k8s.io/sig-storage-lib-external-provisioner/v13/controller"

	"github.com/cozystack/cozymigrate/e2e/internal/platform"
	"github.com/cozystack/cozymigrate/internal/testbed"
)

// disks is a driver that keeps each volume as a file. The library that CSI drivers use decides when to call it.
// It serves only the names that it has been told to expect, so that tests can also make volumes by hand.
type disks struct {
	dir string

	mu     sync.Mutex
	claims map[types.NamespacedName]*history
	harm   map[string][]string // by namespace
}

// history is what is known of the claims that have had one name.
type history struct {
	first  types.UID
	wanted bool // The first claim's volume has data that its owner wants.
}

func newDisks(t testbed.T) *disks {
	return &disks{dir: t.TempDir(), claims: map[types.NamespacedName]*history{}, harm: map[string][]string{}}
}

// provision runs the provisioner until t ends. Its library writes to client-go's global scheme as it starts, so no
// other client may be at work then.
func (d *disks) provision(t testbed.T, c *testbed.Cluster) {
	ctx, cancel := context.WithCancel(klog.NewContext(context.WithoutCancel(t.Context()), klog.Logger{}))
	provisioner := controller.NewProvisionController(ctx, c.Client, platform.Provisioner, d,
		controller.LeaderElection(false), controller.VolumeName(d.volumeName))
	var running sync.WaitGroup
	running.Go(func() { provisioner.Run(ctx) })
	t.Cleanup(func() {
		cancel()
		running.Wait()
	})
}

func key(namespace, name string) types.NamespacedName {
	return types.NamespacedName{Namespace: namespace, Name: name}
}

func contents(namespace, claim string) string { return "the data of " + namespace + "/" + claim }

func (d *disks) expect(namespace, claim string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.claims[key(namespace, claim)] = &history{}
}

func (d *disks) fill(namespace, claim string) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.claims[key(namespace, claim)].wanted = true
	return os.WriteFile(filepath.Join(d.dir, platform.VolumeName(namespace, claim)), []byte(contents(namespace, claim)),
		0o600)
}

func (d *disks) disown(namespace, claim string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.claims[key(namespace, claim)].wanted = false
}

func (d *disks) check(volume, namespace, claim string) error {
	data, err := os.ReadFile(filepath.Join(d.dir, volume))
	if err == nil && string(data) != contents(namespace, claim) {
		return fmt.Errorf("volume %s holds %q, and not the data of claim %s", volume, data, claim)
	}
	return err
}

func (d *disks) harmIn(namespace string) []string {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.Clone(d.harm[namespace])
}

// volumeName gives the first claim of each name the volume name that the checks of package platform expect.
func (d *disks) volumeName(claim *corev1.PersistentVolumeClaim) string {
	d.mu.Lock()
	defer d.mu.Unlock()
	past := d.claims[key(claim.Namespace, claim.Name)]
	if past.first == "" {
		past.first = claim.UID
	}
	if past.first == claim.UID {
		return platform.VolumeName(claim.Namespace, claim.Name)
	}
	return "pvc-" + string(claim.UID)
}

// ShouldProvision implements controller.Qualifier.
func (d *disks) ShouldProvision(_ context.Context, claim *corev1.PersistentVolumeClaim) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.claims[key(claim.Namespace, claim.Name)] != nil
}

// SupportsBlock implements controller.BlockProvisioner.
func (*disks) SupportsBlock(context.Context) bool { return true }

// Provision implements controller.Provisioner.
func (d *disks) Provision(
	_ context.Context, opts controller.ProvisionOptions,
) (*corev1.PersistentVolume, controller.ProvisioningState, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	claim := opts.PVC
	if past := d.claims[key(claim.Namespace, claim.Name)]; past.wanted && past.first != claim.UID {
		d.harm[claim.Namespace] = append(d.harm[claim.Namespace], claim.Name+" got an empty volume")
	}
	// Like a real driver's, this call can be repeated.
	file, err := os.OpenFile(filepath.Join(d.dir, opts.PVName), os.O_CREATE|os.O_WRONLY, 0o600)
	if err != nil {
		return nil, controller.ProvisioningFinished, err
	}
	return &corev1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{Name: opts.PVName,
			Labels: map[string]string{platform.SiteLabel: claim.Namespace}},
		Spec: corev1.PersistentVolumeSpec{
			AccessModes: claim.Spec.AccessModes, Capacity: claim.Spec.Resources.Requests,
			VolumeMode:                    claim.Spec.VolumeMode,
			PersistentVolumeReclaimPolicy: *opts.StorageClass.ReclaimPolicy,
			PersistentVolumeSource: corev1.PersistentVolumeSource{
				CSI: &corev1.CSIPersistentVolumeSource{Driver: platform.Provisioner, VolumeHandle: opts.PVName},
			},
		},
	}, controller.ProvisioningFinished, file.Close()
}

// ShouldDelete implements controller.DeletionGuard.
func (d *disks) ShouldDelete(_ context.Context, volume *corev1.PersistentVolume) bool {
	_, err := os.Stat(filepath.Join(d.dir, volume.Name))
	return err == nil
}

// Delete implements controller.Provisioner.
func (d *disks) Delete(_ context.Context, volume *corev1.PersistentVolume) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	ref := volume.Spec.ClaimRef
	past := d.claims[key(ref.Namespace, ref.Name)]
	if past != nil && past.wanted && volume.Name == platform.VolumeName(ref.Namespace, ref.Name) {
		d.harm[ref.Namespace] = append(d.harm[ref.Namespace], "the data of "+ref.Name+" was destroyed")
	}
	return os.RemoveAll(filepath.Join(d.dir, volume.Name))
}
