package rebind

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"
)

func TestProvenance(t *testing.T) {
	const (
		class = `fieldsV1: {"f:spec": {"f:storageClassName": {}}}`
		size  = `fieldsV1: {"f:spec": {"f:resources": {}}}`
		beta  = `fieldsV1: {"f:metadata": {"f:annotations": {"f:volume.beta.kubernetes.io/storage-class": {}}}}`
		helm  = "annotations: {meta.helm.sh/release-name: shop, meta.helm.sh/release-namespace: ns}\n"
	)
	manager := func(name, operation, fields string) string {
		return "managedFields: [{manager: " + name + ", operation: " + operation + ", " + fields + "}]"
	}
	applied := func(document string) string {
		return "annotations: {kubectl.kubernetes.io/last-applied-configuration: '" + document + "'}"
	}
	owner := func(apiVersion, kind string) string {
		return "ownerReferences: [{apiVersion: " + apiVersion + ", kind: " + kind + ", name: db, controller: true}]"
	}
	for _, c := range []struct {
		name, metadata    string
		declared, created bool
	}{
		{"a plain create", manager("kubectl-create", "Update", class), false, false},
		{"an apply of the class", manager("flux", "Apply", class), true, true},
		{"an apply of the beta annotation", manager("flux", "Apply", beta), true, true},
		{"an apply without the class", manager("flux", "Apply", size), false, true},
		{"an apply of the status", manager("probe", "Apply", "subresource: status, "+size), false, false},
		{"Helm 3 with the class", helm + manager("helm", "Update", class), true, true},
		{"Helm 3 without the class", helm + manager("helm", "Update", size), false, true},
		{"Helm, and a default that came later", helm + manager("kube-controller-manager", "Update", class), false,
			true},
		{"Helm, and no managers", helm, true, true},
		{"kubectl apply with the class", applied(`{"spec": {"storageClassName": "a"}}`), true, true},
		{"kubectl apply with a null class", applied(`{"spec": {"storageClassName": null}}`), false, true},
		{"kubectl apply of nonsense", applied(`{"spec": 1}`), false, true},
		{"a StatefulSet as controller", owner("apps/v1", "StatefulSet"), false, false},
		{"another group's StatefulSet as controller", owner("apps.kruise.io/v1beta1", "StatefulSet"), true, true},
	} {
		var claim metav1.ObjectMeta
		require.NoError(t, yaml.Unmarshal([]byte(c.metadata), &claim), c.name)
		got := provenanceOf(&claim, claimClassPaths)
		assert.Equal(t, c.declared, got.declared != "", c.name)
		assert.Equal(t, c.created, got.creator != "", c.name)
	}
}
