package node

import (
	"context"
	"fmt"
	"io"
	"os"
	"sync"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/cozystack/cozymigrate/internal/testbed"
)

// UnconfinedLabel marks a pod that runs as on a machine without user namespaces.
const UnconfinedLabel = "stand-in/unconfined"

// Node runs pods as real processes.
type Node struct {
	// Confines tells whether pods run inside the image's root, where they find their token as in a cluster.
	// Otherwise they run on the host, with that token in a kubeconfig.
	Confines bool

	cluster *testbed.Cluster
	image   *unpacked
	pods    sync.Map // each pod's []*container, by its UID
}

// Run runs each pod of the cluster from the project's image, whichever image it names, until t ends.
// Containers are never restarted.
func Run(t testbed.T, c *testbed.Cluster) *Node {
	t.Helper()
	n := &Node{cluster: c, image: unpack(t)}
	n.Confines = n.image.canConfine(t.Context())
	t.Cleanup(func() {
		for _, c := range n.everyContainer() {
			c.kill()
		}
	})
	eachPod(t, c, n.step)
	return n
}

// Program is the path of the image's program on the host.
func (n *Node) Program() string { return n.image.program() }

// Pods lists the pods of a Job.
func (n *Node) Pods(t testbed.T, namespace, job string) []corev1.Pod {
	t.Helper()
	owner, err := n.cluster.Client.BatchV1().Jobs(namespace).Get(t.Context(), job, metav1.GetOptions{})
	testbed.Must(t, err)
	pods, err := n.cluster.Client.CoreV1().Pods(namespace).List(t.Context(),
		metav1.ListOptions{LabelSelector: batchv1.ControllerUidLabel + "=" + string(owner.UID)})
	testbed.Must(t, err)
	return pods.Items
}

// Logs returns what the pods have printed.
func (n *Node) Logs(pods ...corev1.Pod) string {
	var logs string
	for _, pod := range pods {
		for _, c := range n.containers(pod.UID) {
			logs += c.logs()
		}
	}
	return logs
}

// Dump writes the logs of every pod so far.
func (n *Node) Dump(w io.Writer) {
	for _, c := range n.everyContainer() {
		fmt.Fprintf(w, "--- pod %s\n%s", c.name, c.logs())
	}
}

func (n *Node) everyContainer() (all []*container) {
	for _, containers := range n.pods.Range {
		all = append(all, containers.([]*container)...)
	}
	return all
}

// containers is nil for a pod that has not started.
func (n *Node) containers(uid types.UID) []*container {
	found, _ := n.pods.Load(uid)
	containers, _ := found.([]*container)
	return containers
}

func (n *Node) step(ctx context.Context, pod *corev1.Pod) error {
	client, containers := n.cluster.Client, n.containers(pod.UID)
	switch {
	case containers == nil && pod.DeletionTimestamp != nil:
		return remove(ctx, client, pod)
	case pod.Spec.NodeName == "":
		return schedule(ctx, client, pod)
	case containers == nil:
		files, err := n.fetchFiles(ctx, pod)
		if err != nil {
			return err
		}
		for _, spec := range pod.Spec.Containers {
			containers = append(containers, n.start(pod, spec, files))
		}
		n.pods.Store(pod.UID, containers)
		return nil
	}

	if pod.DeletionTimestamp != nil {
		for _, c := range containers {
			c.terminate(pod.DeletionTimestamp.Time)
		}
	}
	status := podStatus(ctx, pod, containers)
	if !equality.Semantic.DeepEqual(status, pod.Status) {
		pod.Status = status
		_, err := client.CoreV1().Pods(pod.Namespace).UpdateStatus(ctx, pod, metav1.UpdateOptions{})
		return err
	}
	if pod.DeletionTimestamp != nil && status.Phase != corev1.PodRunning {
		return remove(ctx, client, pod)
	}
	return nil
}

// start turns a container that cannot start into one that failed, with the reason in its logs.
func (n *Node) start(pod *corev1.Pod, spec corev1.Container, files podFiles) *container {
	c := &container{name: pod.Namespace + "/" + pod.Name, started: now(), exited: make(chan struct{})}
	dir, err := os.MkdirTemp(n.image.dir, "pod")
	if err == nil {
		c.cmd, err = n.command(pod, spec, files, dir)
	}
	if err == nil {
		err = c.start()
	}
	if err != nil {
		fmt.Fprintln(c, "stand-in node:", err)
		c.exit(128)
	}
	return c
}
