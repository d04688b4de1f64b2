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

	cluster    *testbed.Cluster
	image      *unpacked
	containers sync.Map // by pod UID
}

// Run runs each pod of the cluster from the project's image, whichever image it names, until t ends.
// A pod has one container, which is never restarted.
func Run(t testbed.T, c *testbed.Cluster) *Node {
	t.Helper()
	n := &Node{cluster: c, image: unpack(t)}
	n.Confines = n.image.canConfine(t.Context())
	t.Cleanup(func() {
		for _, running := range n.containers.Range {
			running.(*container).kill()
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
		if c := n.container(pod.UID); c != nil {
			logs += c.logs()
		}
	}
	return logs
}

// Dump writes the logs of every pod so far.
func (n *Node) Dump(w io.Writer) {
	for _, c := range n.containers.Range {
		fmt.Fprintf(w, "--- pod %s\n%s", c.(*container).name, c.(*container).logs())
	}
}

func (n *Node) container(uid types.UID) *container {
	found, _ := n.containers.Load(uid)
	c, _ := found.(*container)
	return c
}

func (n *Node) step(ctx context.Context, pod *corev1.Pod) error {
	client, c := n.cluster.Client, n.container(pod.UID)
	switch {
	case c == nil && pod.DeletionTimestamp != nil:
		return remove(ctx, client, pod)
	case pod.Spec.NodeName == "":
		return schedule(ctx, client, pod)
	case c == nil:
		token, err := n.token(ctx, pod)
		if err == nil {
			n.containers.Store(pod.UID, n.start(pod, token))
		}
		return err
	}

	if pod.DeletionTimestamp != nil {
		c.terminate(pod.DeletionTimestamp.Time)
	}
	if status := c.status(ctx, pod); !equality.Semantic.DeepEqual(status, pod.Status) {
		pod.Status = status
		_, err := client.CoreV1().Pods(pod.Namespace).UpdateStatus(ctx, pod, metav1.UpdateOptions{})
		return err
	}
	if pod.DeletionTimestamp != nil && c.hasExited() {
		return remove(ctx, client, pod)
	}
	return nil
}

// start turns a pod that cannot start into one that failed, with the reason in its logs.
func (n *Node) start(pod *corev1.Pod, token string) *container {
	c := &container{name: pod.Namespace + "/" + pod.Name, started: now(), exited: make(chan struct{})}
	dir, err := os.MkdirTemp(n.image.dir, "pod")
	if err == nil {
		c.cmd, err = n.command(pod, token, dir)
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
