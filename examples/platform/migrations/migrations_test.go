package migrations

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/cozystack/cozymigrate/runner/runnertest"
)

func TestRenameSizeKey(t *testing.T) {
	c := runnertest.Start(t, runnertest.Options{Flux: true})
	for name, values := range map[string]string{
		"old":  "values: {size: 1Gi, replicas: 2}",
		"both": "values: {size: 1Gi, storageSize: 2Gi}",
		"none": "",
	} {
		c.Apply(fmt.Sprintf(`
apiVersion: helm.toolkit.fluxcd.io/v2
kind: HelmRelease
metadata: {name: %s, namespace: default, labels: {app: redis}}
spec: {interval: 5m, chartRef: {kind: OCIRepository, name: redis}, %s}`, name, values))
	}

	result := c.Sweep(renameSizeKey())

	assert.Equal(t, []string{"HelmRelease/default/old: remove .spec.values.size, set .spec.values.storageSize"},
		result.Changes)
	assert.Equal(t, []string{"HelmRelease/default/both: it sets both size and storageSize; remove one"}, result.Pending)
	assert.Contains(t, fmt.Sprint(c.Get("helm.toolkit.fluxcd.io/v2", "HelmRelease", "default/old")),
		"values:map[replicas:2 storageSize:1Gi]")
}

func TestMoveCRDs(t *testing.T) {
	c := runnertest.Start(t, runnertest.Options{})
	for _, release := range []string{"backup", "other"} {
		c.Apply(fmt.Sprintf(`
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: plans.%[1]s.example.com
  labels: {app.kubernetes.io/managed-by: Helm}
  annotations: {meta.helm.sh/release-name: %[1]s, meta.helm.sh/release-namespace: default}
spec:
  group: %[1]s.example.com
  scope: Cluster
  names: {plural: plans, kind: Plan}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]`, release))
		c.Get(release+".example.com/v1", "Plan", "any") // waits until the kind is served
	}

	assert.Len(t, c.Sweep(moveCRDs()).Changes, 1)

	assert.Equal(t, map[string]string{
		"meta.helm.sh/release-name": "backup-crds", "meta.helm.sh/release-namespace": "default",
		"helm.sh/resource-policy": "keep",
	}, c.Get("apiextensions.k8s.io/v1", "CustomResourceDefinition", "plans.backup.example.com").GetAnnotations())
}

func TestDeleteOldDashboard(t *testing.T) {
	c := runnertest.Start(t, runnertest.Options{})
	const dashboard = `
apiVersion: apps/v1
kind: Deployment
metadata: {name: dashboard, namespace: cozy-system, ownerReferences: [%s]}
spec:
  selector: {matchLabels: {app: dashboard}}
  template: {metadata: {labels: {app: dashboard}}, spec: {containers: [{name: app, image: app}]}}`

	c.Apply(fmt.Sprintf(dashboard, "{apiVersion: example.com/v1, kind: Portal, name: main, uid: some}"))
	assert.Contains(t, c.Run(deleteOldDashboard()).Pending,
		"Deployment/cozy-system/dashboard: it has an owner; delete it through its owner")

	c.Apply(fmt.Sprintf(dashboard, ""))
	assert.Empty(t, c.Sweep(deleteOldDashboard()).Pending)
	assert.Nil(t, c.Get("apps/v1", "Deployment", "cozy-system/dashboard"))
}
