package node

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/cozystack/cozymigrate/internal/proc"
)

// command prepares a container's process, with root as its own folder. Nothing of the host's environment reaches it.
func (n *Node) command(pod *corev1.Pod, spec corev1.Container, files podFiles, root string) (*exec.Cmd, error) {
	if len(pod.Spec.InitContainers) > 0 || spec.Command != nil && !slices.Equal(spec.Command, n.image.Entrypoint) {
		return nil, errors.New("init containers, and commands other than the image's entrypoint, are not supported")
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
		return cmd, n.onHost(cmd, spec, files, root)
	}
	return cmd, n.inImage(cmd, spec, files, root)
}

// onHost cannot put a volume at its path, so it points the arguments that name that path at another.
func (n *Node) onHost(cmd *exec.Cmd, spec corev1.Container, files podFiles, dir string) error {
	kubeconfig := filepath.Join(dir, "kubeconfig")
	cmd.Path, cmd.Dir = n.image.program(), dir
	cmd.Env = append(cmd.Env, "KUBECONFIG="+kubeconfig, "HOME="+dir, "TMPDIR="+dir)
	for _, mount := range spec.VolumeMounts {
		data, isConfigMap := files.configMaps[mount.Name]
		if !isConfigMap {
			continue
		}
		if err := project(filepath.Join(dir, mount.MountPath), data); err != nil {
			return err
		}
		for i, arg := range cmd.Args {
			cmd.Args[i] = strings.Replace(arg, "="+mount.MountPath, "="+filepath.Join(dir, mount.MountPath), 1)
		}
	}
	config, err := clientcmd.LoadFromFile(n.cluster.Kubeconfig)
	if err != nil {
		return err
	}
	config.AuthInfos[config.Contexts[config.CurrentContext].AuthInfo] = &clientcmdapi.AuthInfo{Token: files.token}
	return clientcmd.WriteToFile(*config, kubeconfig)
}

func (n *Node) inImage(cmd *exec.Cmd, spec corev1.Container, files podFiles, root string) error {
	server, err := url.Parse(n.cluster.Config.Host)
	if err != nil {
		return err
	}
	cmd.Env = append(cmd.Env, "KUBERNETES_SERVICE_HOST="+server.Hostname(), "KUBERNETES_SERVICE_PORT="+server.Port())
	var uid, gid int
	if _, err := fmt.Sscanf(n.image.User, "%d:%d", &uid, &gid); err != nil {
		return fmt.Errorf("the image's user %q: %w", n.image.User, err)
	}
	return errors.Join(n.image.linkInto(root), files.mount(spec.VolumeMounts, root), confine(cmd, root, uid, gid))
}
