package rebind_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/cozystack/cozymigrate/e2e/internal/binary"
	"github.com/cozystack/cozymigrate/e2e/internal/platform"
	"github.com/cozystack/cozymigrate/internal/testbed"
)

const optOut = `{"metadata":{"annotations":{"cozymigrate.cozystack.io/skip-rebind":"true"}}}`

func TestAClaimThatFailsACheckIsUntouched(t *testing.T) {
	s := newSite(t)
	for _, name := range []string{"mounted", "completed", "finalized", "resizing", "growing", "opted-out", "denied",
		"undeletable", "frozen"} {
		s.claim(name)
	}
	s.claim("foreign", func(_ *corev1.PersistentVolumeClaim, v *corev1.PersistentVolume) {
		v.Spec.CSI.Driver = "other.example.com"
	})
	s.claim("bulky", func(c *corev1.PersistentVolumeClaim, _ *corev1.PersistentVolume) {
		c.Annotations = map[string]string{"big": strings.Repeat("x", 200<<10)}
	})
	s.pod("web", "Running", "mounted")
	s.pod("backup", "Succeeded", "completed")
	patch := func(name, patch string, subresource ...string) {
		s.Patch(t, "v1", "PersistentVolumeClaim", s.NS+"/"+name, patch, subresource...)
	}
	patch("finalized", `{"metadata":{"finalizers":["kubernetes.io/pvc-protection","example.com/backup"]}}`)
	patch("resizing", `{"status":{"conditions":[{"type":"FileSystemResizePending","status":"True"}]}}`, "status")
	patch("growing", `{"spec":{"resources":{"requests":{"storage":"2Gi"}}}}`)
	patch("opted-out", optOut)
	platform.InfraClaim(t, s.bed(), s.NS, "unbound", "kubevirt")
	claims := s.Client.CoreV1().PersistentVolumeClaims(s.NS)
	s.Deny(t, s.NS, "persistentvolumeclaims", "CREATE, DELETE, UPDATE",
		"request.name != {'CREATE': 'denied', 'DELETE': 'undeletable', 'UPDATE': 'frozen'}[request.operation]", func() error {
			return claims.Delete(t.Context(), "undeletable", metav1.DeleteOptions{DryRun: []string{"All"}})
		})

	result := s.expectUntouched()
	for name, reason := range map[string]string{
		"mounted": "Pod/web", "completed": "Pod/backup", "finalized": "example.com/backup", "resizing": "resize",
		"growing": "resize",
		"denied":  "the new PVC was refused", "undeletable": "deleting the old PVC", "foreign": "other.example.com",
		"bulky": "too large", "frozen": "annotating the PVC", "unbound": "Pending, not Bound",
	} {
		s.expectPending(result, name, reason)
	}
	assert.Equal(t, "skipped", result.Change("opted-out").Outcome)
	binary.Run(t, s.Proxy.Kubeconfig, s.args("--strict")...).Expect(t, 3)

	s.Patch(t, "v1", "Namespace", s.NS, optOut)
	assert.Equal(t, binary.Counts{Skipped: 12}, s.expectUntouched().Counts)
}

func TestATerminatingNamespaceIsLeftAlone(t *testing.T) {
	s := newSite(t)
	s.claim("data")
	s.pod("web", "Running", "data")
	s.Patch(t, "v1", "Pod", s.NS+"/web", `{"metadata":{"finalizers":["example.com/hold"]}}`)
	s.Patch(t, "v1", "PersistentVolume", platform.VolumeName(s.NS, "data"),
		`{"spec":{"persistentVolumeReclaimPolicy":"Retain"}}`)
	s.Delete(t, "v1", "Namespace", s.NS)
	s.expectPending(s.expectUntouched(), "data", "terminating")
}

func (s *site) quota(hard string) {
	s.Applyf(s.t, `{apiVersion: v1, kind: ResourceQuota, metadata: {name: storage, namespace: %s}, spec: {hard: {%s}}}`,
		s.NS, hard)
	testbed.Eventually(s.t, "the quota to be counted", func() error {
		quota, err := s.Client.CoreV1().ResourceQuotas(s.NS).Get(s.t.Context(), "storage", metav1.GetOptions{})
		if err == nil && fmt.Sprint(quota.Spec.Hard) != fmt.Sprint(quota.Status.Hard) {
			err = fmt.Errorf("status is %v", quota.Status)
		}
		return err
	})
}

func TestQuota(t *testing.T) {
	s := newSite(t)
	s.claim("a")
	s.claim("b")
	s.quota(`fast.storageclass.storage.k8s.io/persistentvolumeclaims: "0"`)
	s.expectPending(s.expectUntouched(), "a", "ResourceQuota storage")

	s.quota(`fast.storageclass.storage.k8s.io/requests.storage: 1Gi`)
	assert.Equal(t, binary.Counts{Done: 1, Pending: 1}, s.rebind().Counts, "the claims of one run add up")

	s.quota(`requests.storage: 2Gi, persistentvolumeclaims: "2"`)
	assert.Equal(t, binary.Counts{Done: 1}, s.rebind().Counts, "a full quota is no obstacle: the old claim makes room")
	s.expectClass("fast", "a", "b")
}

func TestMissingPermissionsAreFoundFirst(t *testing.T) {
	s := newSite(t)
	s.claim("data")
	s.Applyf(t, `
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: %[1]s}
rules:
  - {apiGroups: ["*"], resources: ["*"], verbs: [get, list, create, update, delete]}
  - {apiGroups: [""], resources: [persistentvolumes], verbs: [patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: %[1]s}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: %[1]s}
subjects: [{kind: ServiceAccount, name: default, namespace: %[1]s}]`, s.NS)
	result := s.rebind("--as=system:serviceaccount:" + s.NS + ":default")
	s.expectPending(result, "data", `cannot patch resource "persistentvolumeclaims"`)
	s.expectClass("kubevirt", "data")
}

func TestTheTargetClass(t *testing.T) {
	s := newSite(t)
	s.claim("data")
	s.Apply(t, `{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: nfs}, provisioner: nfs.example.com}`)
	assert.Contains(t, binary.Run(t, s.Proxy.Kubeconfig, s.args("--to=nfs")...).Expect(t, 1).Stderr, "moves no data")
	s.expectPending(s.expectUntouched("--to=late", "--dry-run"), "data", "StorageClass late does not exist")

	// The class arrives only once the run has seen that it is missing.
	deliver := testbed.Before(http.MethodGet, "/pods", func() { platform.TenantClasses(t, s.bed(), "late") })
	s.Intercept(deliver)
	s.rebind("--to=late")
	s.expectClass("late", "data")
}

func TestAClassThatNeverComesLeavesTheClaimUntouched(t *testing.T) {
	s := newSite(t)
	s.claim("data")
	s.expectPending(s.expectUntouched("--to=never"), "data", "does not exist")
}

func TestBadJournalsAreRefused(t *testing.T) {
	s := newSite(t)
	journal := func(claim, namespace string, format int) string {
		return fmt.Sprintf(`{"format":%d,"volumeUID":%q,"reclaimPolicy":"Delete","to":"fast",`+
			`"claim":{"metadata":{"name":%q,"namespace":%q,"uid":"1"},"spec":{"volumeName":%q}}}`,
			format, s.volume(claim).UID, claim, namespace, s.volume(claim).Name)
	}
	for _, name := range []string{"garbage", "oversized", "deep", "elsewhere", "copied", "newer"} {
		s.claim(name)
	}
	cases := map[string][2]string{
		"garbage":   {"\x1b[2J{", "not valid JSON"},
		"oversized": {strings.Repeat(" ", 200<<10), "over 128 KiB"},
		"deep":      {strings.Repeat("[", 100<<10), "not valid JSON"},
		"elsewhere": {journal("elsewhere", "kube-system", 1), "is not reserved for"},
		"copied":    {journal("newer", s.NS, 1), "another volume"},
		"newer":     {journal("newer", s.NS, 2), "format 2"},
	}
	for name, c := range cases {
		volume := s.volume(name)
		volume.Annotations["cozymigrate.cozystack.io/rebind-journal"] = c[0]
		_, err := s.Client.CoreV1().PersistentVolumes().Update(t.Context(), volume, metav1.UpdateOptions{})
		assert.NoError(t, err)
	}
	s.Applyf(t, `
apiVersion: v1
kind: Secret
metadata: {name: forged, namespace: %s, labels: {cozymigrate.cozystack.io/workload-journal: "true"}}
stringData: {journal.json: hunter2}`, s.NS)

	result := s.expectUntouched()
	for name, c := range cases {
		s.expectPending(result, platform.VolumeName(s.NS, name), c[1])
	}
	s.expectPending(result, "forged", "damaged")
	assert.NotContains(t, fmt.Sprint(result), "hunter2")
}
