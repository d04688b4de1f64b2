package node

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/cozystack/cozymigrate/internal/proc"
)

// tokenDir is where the API server's admission mounts a pod's token.
const tokenDir = "/var/run/secrets/kubernetes.io/serviceaccount"

// token is bound to the pod, as a kubelet's is.
func (n *Node) token(ctx context.Context, pod *corev1.Pod) (string, error) {
	request := &authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{
		BoundObjectRef: &authenticationv1.BoundObjectReference{APIVersion: "v1", Kind: "Pod", Name: pod.Name, UID: pod.UID},
	}}
	reply, err := n.cluster.Client.CoreV1().ServiceAccounts(pod.Namespace).CreateToken(ctx, pod.Spec.ServiceAccountName, request, metav1.CreateOptions{})
	if err != nil {
		return "", err
	}
	return reply.Status.Token, nil
}

// command prepares the pod's process, with root as its own folder. Nothing of the host's environment reaches it.
func (n *Node) command(pod *corev1.Pod, token, root string) (*exec.Cmd, error) {
	spec := pod.Spec.Containers[0]
	if len(pod.Spec.Containers)+len(pod.Spec.InitContainers) > 1 || spec.Command != nil {
		return nil, errors.New("only one container, with the image's entrypoint, is supported")
	}
	args := spec.Args
	if args == nil {
		args = n.image.Cmd
	}
	cmd := exec.CommandContext(context.Background(), n.image.Entrypoint[0], args...)
	proc.Group(cmd)
	cmd.Env = append(slices.Clone(n.image.Env), "HOSTNAME="+pod.Name)
	for _, variable := range spec.Env {
		if variable.ValueFrom != nil {
			return nil, fmt.Errorf("variable %s: valueFrom is not supported", variable.Name)
		}
		cmd.Env = append(cmd.Env, variable.Name+"="+variable.Value)
	}
	if _, unconfined := pod.Labels[UnconfinedLabel]; unconfined || !n.Confines {
		return cmd, n.onHost(cmd, token, root)
	}
	return cmd, n.inImage(cmd, pod, token, root)
}

func (n *Node) onHost(cmd *exec.Cmd, token, dir string) error {
	kubeconfig := filepath.Join(dir, "kubeconfig")
	cmd.Path, cmd.Dir = n.image.program(), dir
	cmd.Env = append(cmd.Env, "KUBECONFIG="+kubeconfig, "HOME="+dir, "TMPDIR="+dir)
	config, err := clientcmd.LoadFromFile(n.cluster.Kubeconfig)
	if err != nil {
		return err
	}
	config.AuthInfos[config.Contexts[config.CurrentContext].AuthInfo] = &clientcmdapi.AuthInfo{Token: token}
	return clientcmd.WriteToFile(*config, kubeconfig)
}

func (n *Node) inImage(cmd *exec.Cmd, pod *corev1.Pod, token, root string) error {
	server, err := url.Parse(n.cluster.Config.Host)
	if err != nil {
		return err
	}
	cmd.Env = append(cmd.Env, "KUBERNETES_SERVICE_HOST="+server.Hostname(), "KUBERNETES_SERVICE_PORT="+server.Port())
	var uid, gid int
	if _, err := fmt.Sscanf(n.image.User, "%d:%d", &uid, &gid); err != nil {
		return fmt.Errorf("the image's user %q: %w", n.image.User, err)
	}
	return errors.Join(n.image.linkInto(root), n.mount(pod, token, root), confine(cmd, root, uid, gid))
}

// mount adds the pod's volumes, and leaves only its emptyDirs writable.
func (n *Node) mount(pod *corev1.Pod, token, root string) error {
	var errs []error
	var writable []string
	for _, mount := range pod.Spec.Containers[0].VolumeMounts {
		dir := filepath.Join(root, mount.MountPath)
		switch {
		case mount.MountPath == tokenDir:
			for name, content := range map[string]string{"token": token, "namespace": pod.Namespace, "ca.crt": string(n.cluster.Config.CAData)} {
				errs = append(errs, writeFile(filepath.Join(dir, name), []byte(content), 0o400))
			}
		case slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.Name == mount.Name && v.EmptyDir != nil }):
			writable = append(writable, dir)
			errs = append(errs, os.MkdirAll(dir, 0o700))
		default:
			return fmt.Errorf("volume %s: only emptyDir is supported", mount.Name)
		}
	}
	errs = append(errs, chmodFolders(root, 0o500))
	for _, dir := range writable {
		errs = append(errs, chmodFolders(dir, 0o700))
	}
	return errors.Join(errs...)
}
