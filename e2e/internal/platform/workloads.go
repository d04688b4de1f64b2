package platform

import (
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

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
	Create(t, c, SetManifest(namespace, name, replicas))
	AwaitReady(t, c, namespace, name, replicas)
}

// SetManifest is the StatefulSet that StatefulSet creates.
func SetManifest(namespace, name string, replicas int) string {
	return fmt.Sprintf(`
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
      spec: %[5]s`, name, namespace, replicas, PodSpec(""), ClaimSpec)
}

// ClaimSpec is a YAML flow mapping for a claim of class kubevirt.
const ClaimSpec = "{storageClassName: kubevirt, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}"

// Parse reads one YAML document.
func Parse(t testbed.T, manifest string) *unstructured.Unstructured {
	t.Helper()
	object := &unstructured.Unstructured{}
	testbed.Must(t, yaml.Unmarshal([]byte(manifest), object))
	return object
}

// Create makes an object of a built-in kind as kubectl create does, so that no source declares its fields.
func Create(t testbed.T, c *testbed.Cluster, manifest string) {
	t.Helper()
	testbed.Must(t, TryCreate(t, c, manifest))
}

// TryCreate is Create for a request that may be refused.
func TryCreate(t testbed.T, c *testbed.Cluster, manifest string) error {
	object := Parse(t, manifest)
	resource, _ := meta.UnsafeGuessKindToResource(object.GroupVersionKind())
	_, err := c.Dynamic.Resource(resource).Namespace(object.GetNamespace()).Create(t.Context(), object,
		metav1.CreateOptions{})
	return err
}

// AwaitReady waits until an app has exactly so many pods, all running and under a controller.
func AwaitReady(t testbed.T, c *testbed.Cluster, namespace, app string, replicas int) {
	t.Helper()
	testbed.Eventually(t, app+" to be ready", func() error {
		pods, err := c.Client.CoreV1().Pods(namespace).List(t.Context(),
			metav1.ListOptions{LabelSelector: "app=" + app})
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
