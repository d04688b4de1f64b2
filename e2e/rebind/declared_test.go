package rebind_test

import (
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/cozystack/cozymigrate/e2e/internal/binary"
	"github.com/cozystack/cozymigrate/e2e/internal/lived"
	"github.com/cozystack/cozymigrate/e2e/internal/platform"
	"github.com/cozystack/cozymigrate/internal/testbed"
)

const moveDeclared = "--declared=move"

func TestTheRemedyForWhatFluxDeclaresWorksWordForWord(t *testing.T) {
	s := newSite(t)
	flux := s.Flux(s.ClaimManifest("files", ""), platform.SetManifest(s.NS, "db", 1))
	s.Provision([]string{"files", "data-db-0"}, flux.MustReconcile)
	platform.AwaitReady(t, s.bed(), s.NS, "db", 1)
	s.Keep(flux)

	result := s.expectUntouched()
	var flags []string
	for _, name := range []string{"files", "data-db-0"} {
		remedy := s.expectCode(result, name, "Declared", "Flux Kustomization flux-system/apps").Remedy
		steps := regexp.MustCompile("suspend that source, run again with (.*), check that the PVC has the class fast, " +
			"change the class in the source, resume it").FindStringSubmatch(remedy)
		require.NotNil(t, steps, remedy)
		flags = append(flags, strings.Fields(steps[1])...)
	}

	flux.Suspend(true)
	result = s.rebind(flags...)
	for _, name := range []string{"files", "data-db-0"} {
		require.Equal(t, "fast", *s.getClaim(name).Spec.StorageClassName)
	}
	flux.Commit("kubevirt", "fast")
	flux.Suspend(false)
	flux.MustReconcile()

	assert.Equal(t, binary.Counts{Done: 2}, result.Counts)
	for change, claim := range map[string]string{"files": "files", "db": "data-db-0"} {
		assert.Equal(t, corev1.PersistentVolumeReclaimRetain, s.volume(claim).Spec.PersistentVolumeReclaimPolicy)
		s.follow(result.Change(change).Warnings[0], "patch")
	}
	flux.MustReconcile()
	s.expectMoved("files", "data-db-0")
	platform.AwaitReady(t, s.bed(), s.NS, "db", 1)
}

func TestAMovedVolumeSurvivesAForcedApplyOfTheOldClass(t *testing.T) {
	s := newSite(t)
	flux := s.Flux(s.ClaimManifest("files", ""))
	s.Provision([]string{"files"}, flux.MustReconcile)
	s.rebind(moveDeclared)

	s.Disown("files") // It does get an empty claim, since nobody changed the source.
	testbed.Eventually(t, "Flux to replace the claim", flux.Reconcile)
	assert.Equal(t, "kubevirt", *s.getClaim("files").Spec.StorageClassName)
	volume := s.volume("files")
	assert.Equal(t, corev1.PersistentVolumeReclaimRetain, volume.Spec.PersistentVolumeReclaimPolicy)
	assert.Equal(t, "Delete", volume.Annotations["cozymigrate.cozystack.io/original-reclaim-policy"])
	assert.NoError(t, s.CheckVolume(volume.Name, "files"))
}

func TestEveryVolumeOfADeclaredSetSurvivesAForcedApplyHalfWay(t *testing.T) {
	s := newSite(t)
	flux := s.Flux(platform.SetManifest(s.NS, "db", 2))
	claims := s.StatefulSet("db", 2, flux.MustReconcile)
	s.killAt(http.MethodPost, restart, moveDeclared)
	s.expectCode(s.rebind(restart), "data-db-0", "Declared", "Flux Kustomization")

	// The template has the new class now, so Flux deletes the set, and with it every claim.
	old := s.getClaim("data-db-0").UID
	s.Disown(claims...)
	testbed.Eventually(t, "Flux to replace the set", flux.Reconcile)
	testbed.Eventually(t, "the claim to go", func() error {
		if claim, err := s.Claim("data-db-0"); err == nil && claim != nil && claim.UID == old {
			return errors.New("it is there")
		}
		return nil
	})
	for _, name := range claims {
		volume := s.volume(name)
		assert.Equal(t, corev1.PersistentVolumeReclaimRetain, volume.Spec.PersistentVolumeReclaimPolicy)
		assert.Equal(t, "Delete", volume.Annotations["cozymigrate.cozystack.io/original-reclaim-policy"])
		assert.NoError(t, s.CheckVolume(volume.Name, name))
	}
}

func TestADeclaredSetStaysDeclaredHalfWayThroughItsRoll(t *testing.T) {
	s := newSite(t)
	s.StatefulSet("db", 2, s.Flux(platform.SetManifest(s.NS, "db", 2)).MustReconcile)
	s.killAt(http.MethodPost, restart, moveDeclared)
	s.expectCode(s.rebind(restart), "data-db-0", "Declared", "Flux Kustomization")
	assert.Equal(t, "fast", *s.set("db").Spec.VolumeClaimTemplates[0].Spec.StorageClassName)
}

func TestOnlyASourceThatSetsTheClassHoldsAClaimBack(t *testing.T) {
	s := newSite(t)
	lastApplied := func(spec string) string {
		return fmt.Sprintf(`annotations: {%s: '{"spec": %s}'}`, corev1.LastAppliedConfigAnnotation, spec)
	}
	flux := s.Flux(lived.WithoutClass(s.ClaimManifest("flux-default", "")))
	moving := []string{"plain", "flux-default", "helm-default", "kubectl-default"}
	s.Provision(append([]string{"applied", "helm", "kubectl"}, moving...), func() {
		flux.MustReconcile()
		s.Apply(t, s.ClaimManifest("applied", ""))
		s.Operator(
			s.ClaimManifest("plain", ""),
			s.ClaimManifest("helm", s.HelmMetadata("shop")),
			lived.WithoutClass(s.ClaimManifest("helm-default", s.HelmMetadata("shop"))),
			s.ClaimManifest("kubectl", lastApplied(`{"storageClassName": "kubevirt"}`)),
			lived.WithoutClass(s.ClaimManifest("kubectl-default", lastApplied("{}"))),
		).MustReconcile()
	})
	s.Keep(flux)

	result := s.rebind()
	s.expectCode(result, "applied", "Declared", "the field manager testbed")
	s.expectCode(result, "helm", "Declared", "Helm release "+s.NS+"/shop")
	s.expectCode(result, "kubectl", "Declared", "kubectl apply")
	testbed.Eventually(t, "Flux to apply again", flux.Reconcile)
	s.expectMoved(moving...)
}

func TestEveryKindOfSourceHoldsBackAStatefulSetAndItsClaims(t *testing.T) {
	s := newSite(t)
	create := func(name, metadata string) func() {
		return func() { platform.Create(t, s.bed(), s.setManifest(name, metadata)) }
	}
	s.StatefulSet("applied", 1, func() { s.Apply(t, platform.SetManifest(s.NS, "applied", 1)) })
	s.StatefulSet("helm", 1, create("helm", s.HelmMetadata("shop")))
	s.StatefulSet("kubectl", 1, create("kubectl", fmt.Sprintf(
		`annotations: {%s: '{"spec": {"volumeClaimTemplates": [{"spec": {"storageClassName": "kubevirt"}}]}}'}`,
		corev1.LastAppliedConfigAnnotation)))
	s.StatefulSet("owned", 1, create("owned", "ownerReferences: ["+s.Controller("kafka")+"]"))

	result := s.expectUntouched(restart)
	s.expectCode(result, "data-applied-0", "Declared", "the field manager testbed")
	s.expectCode(result, "data-helm-0", "Declared", "Helm release "+s.NS+"/shop")
	s.expectCode(result, "data-kubectl-0", "Declared", "kubectl apply")
	s.expectCode(result, "data-owned-0", "Declared", "Lease kafka")
}

func TestADeclaredTemplateStaysThoughItsClaimHasMoved(t *testing.T) {
	s := newSite(t)
	s.Provision([]string{"data-db-0"}, s.Operator(s.ClaimManifest("data-db-0", "")).MustReconcile)
	s.rebind()
	second := "\n    - metadata: {name: logs}\n      spec: " + lived.WithoutClass(platform.ClaimSpec)
	s.Provision([]string{"logs-db-0"}, s.Flux(platform.SetManifest(s.NS, "db", 1)+second).MustReconcile)
	platform.AwaitReady(t, s.bed(), s.NS, "db", 1)

	// Nothing declares the class of the second claim, but its move would make the set anew.
	s.expectCode(s.expectUntouched(restart), "db", "Declared", "Flux Kustomization")
}

func TestASourceThatComesAfterThePlanHoldsTheMoveBack(t *testing.T) {
	for name, manifest := range map[string]func(*site) string{
		"files":     func(s *site) string { return s.ClaimManifest("files", "") },
		"data-db-0": func(s *site) string { return platform.SetManifest(s.NS, "db", 1) },
	} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t)
			s.Provision([]string{name}, s.Operator(manifest(s)).MustReconcile)
			// A move is guarded first, and so after its object was listed.
			s.Intercept(testbed.Before(http.MethodPatch, "/validatingadmissionpolic", func() { s.Apply(t, manifest(s)) }))
			assert.Zero(t, s.rebind(restart).Counts.Done)
			s.expectClass("kubevirt", name)
			s.expectCode(s.rebind(restart), name, "Declared", "the field manager testbed")
		})
	}
}

func numbered(n int) (names []string) {
	for i := range n {
		names = append(names, fmt.Sprint("c", i))
	}
	return names
}

func TestAnOperatorsClaimsNeverComeBackEmpty(t *testing.T) {
	s := newSite(t)
	claims, owner := numbered(8), "ownerReferences: ["+s.Controller("kafka")+"]"
	var manifests []string
	for _, name := range claims {
		manifests = append(manifests, s.ClaimManifest(name, owner))
	}
	operator := s.Operator(manifests...)
	s.Provision(claims, operator.MustReconcile)

	result := s.expectUntouched()
	assert.Equal(t, binary.Counts{Pending: 8}, result.Counts)
	s.expectCode(result, "c0", "Declared", "belongs to Lease kafka")

	// The operator acts at the worst moment: when a claim is gone, and its successor about to be created.
	s.Intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if testbed.Matches(r, http.MethodPost, claimsPath) {
			assert.ErrorContains(t, operator.Reconcile(), "cozymigrate is moving this PVC")
		}
		next.ServeHTTP(w, r)
	})
	result = s.rebind(moveDeclared)
	assert.Equal(t, binary.Counts{Done: 8}, result.Counts)
	assert.Contains(t, strings.Join(result.Change("c0").Warnings, ""), "kubectl patch pv")
	s.expectData(claims...)
	assert.Len(t, s.getClaim("c0").OwnerReferences, 1)
}
