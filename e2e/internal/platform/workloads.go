package platform

import (
	"fmt"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/cozystack/cozymigrate/internal/testbed"
)

// PodSpec is a YAML flow mapping for a pod that mounts the claims. extra holds further entries.
func PodSpec(extra string, claims ...string) string {
	var volumes []string
	for _, claim := range claims {
		volumes = append(volumes, fmt.Sprintf("{name: %[1]s, persistentVolumeClaim: {claimName: %[1]s}}", claim))
	}
	return fmt.Sprintf("{containers: [{name: app, image: app}], volumes: [%s], %s}", strings.Join(volumes, ", "), extra)
}

// Deployment creates one whose pods mount the claims, and waits until they are Ready.
func Deployment(t testbed.T, c *testbed.Cluster, namespace, name string, replicas int, claims ...string) {
	t.Helper()
	c.Applyf(t, `
apiVersion: apps/v1
kind: Deployment
metadata: {name: %[1]s, namespace: %[2]s}
spec:
  replicas: %[3]d
  selector: {matchLabels: {app: %[1]s}}
  template: {metadata: {labels: {app: %[1]s}}, spec: %[4]s}`, name, namespace, replicas, PodSpec("", claims...))
	AwaitReady(t, c, namespace, name, replicas)
}

// StatefulSet creates one with a claim data-<name>-<ordinal> for each replica, and waits until all are Ready.
// Its retention policy deletes claims at every chance.
func StatefulSet(t testbed.T, c *testbed.Cluster, namespace, name string, replicas int, tweaks ...Tweak) {
	t.Helper()
	for i := range replicas {
		Claim(t, c, namespace, fmt.Sprintf("data-%s-%d", name, i), tweaks...)
	}
	c.Applyf(t, `
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: %[1]s, namespace: %[2]s}
spec:
  replicas: %[3]d
  serviceName: %[1]s
  persistentVolumeClaimRetentionPolicy: {whenDeleted: Delete, whenScaled: Delete}
  selector: {matchLabels: {app: %[1]s}}
  template: {metadata: {labels: {app: %[1]s}}, spec: %[4]s}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec: {storageClassName: kubevirt, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}`, name, namespace, replicas, PodSpec(""))
	AwaitReady(t, c, namespace, name, replicas)
}

// AwaitReady waits until an app has exactly so many pods, all running and under a controller.
func AwaitReady(t testbed.T, c *testbed.Cluster, namespace, app string, replicas int) {
	t.Helper()
	testbed.Eventually(t, app+" to be ready", func() error {
		pods, err := c.Client.CoreV1().Pods(namespace).List(t.Context(), metav1.ListOptions{LabelSelector: "app=" + app})
		if err != nil {
			return err
		}
		for _, pod := range pods.Items {
			if pod.Status.Phase != "Running" || pod.DeletionTimestamp != nil || metav1.GetControllerOf(&pod) == nil {
				return fmt.Errorf("pod %s is %s, with owners %v", pod.Name, pod.Status.Phase, pod.OwnerReferences)
			}
		}
		if len(pods.Items) != replicas {
			return fmt.Errorf("%d pods of %d", len(pods.Items), replicas)
		}
		return nil
	})
}
