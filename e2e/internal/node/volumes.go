package node

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// tokenDir is where the API server's admission mounts a pod's token.
const tokenDir = "/var/run/secrets/kubernetes.io/serviceaccount"

// podFiles are the contents of a pod's volumes.
type podFiles struct {
	token, namespace, ca string
	configMaps           map[string]map[string]string // by the volume's name
	emptyDirs            []string
}

// fetchFiles fails while a ConfigMap is missing, so that the pod waits for it as under a kubelet.
func (n *Node) fetchFiles(ctx context.Context, pod *corev1.Pod) (podFiles, error) {
	core := n.cluster.Client.CoreV1()
	request := &authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{
		BoundObjectRef: &authenticationv1.BoundObjectReference{APIVersion: "v1", Kind: "Pod", Name: pod.Name, UID: pod.UID},
	}}
	reply, err := core.ServiceAccounts(pod.Namespace).
		CreateToken(ctx, pod.Spec.ServiceAccountName, request, metav1.CreateOptions{})
	if err != nil {
		return podFiles{}, err
	}
	files := podFiles{
		token: reply.Status.Token, namespace: pod.Namespace, ca: string(n.cluster.Config.CAData),
		configMaps: map[string]map[string]string{},
	}
	for _, volume := range pod.Spec.Volumes {
		switch {
		case volume.EmptyDir != nil:
			files.emptyDirs = append(files.emptyDirs, volume.Name)
		case volume.ConfigMap != nil:
			source, err := core.ConfigMaps(pod.Namespace).Get(ctx, volume.ConfigMap.Name, metav1.GetOptions{})
			if err != nil {
				return podFiles{}, err
			}
			files.configMaps[volume.Name] = source.Data
		}
	}
	return files, nil
}

// mount adds a container's volumes, and leaves only its emptyDirs writable.
func (f podFiles) mount(mounts []corev1.VolumeMount, root string) error {
	var errs []error
	var writable []string
	for _, mount := range mounts {
		dir := filepath.Join(root, mount.MountPath)
		data, isConfigMap := f.configMaps[mount.Name]
		switch {
		case mount.MountPath == tokenDir:
			errs = append(errs, project(dir, map[string]string{"token": f.token, "namespace": f.namespace, "ca.crt": f.ca}))
		case isConfigMap:
			errs = append(errs, project(dir, data))
		case slices.Contains(f.emptyDirs, mount.Name):
			writable = append(writable, dir)
			errs = append(errs, os.MkdirAll(dir, 0o700))
		default:
			return fmt.Errorf("volume %s: only emptyDir and configMap are supported", mount.Name)
		}
	}
	errs = append(errs, chmodFolders(root, 0o500))
	for _, dir := range writable {
		errs = append(errs, chmodFolders(dir, 0o700))
	}
	return errors.Join(errs...)
}

// project lays files out as a kubelet does: each is a link through ..data into a folder named after the time.
func project(dir string, data map[string]string) error {
	const dated = "..2026_01_01_00_00_00.0000000000"
	errs := []error{os.MkdirAll(filepath.Join(dir, dated), 0o700), os.Symlink(dated, filepath.Join(dir, "..data"))}
	for name, content := range data {
		errs = append(errs,
			writeFile(filepath.Join(dir, dated, name), []byte(content), 0o500),
			os.Symlink(filepath.Join("..data", name), filepath.Join(dir, name)))
	}
	return errors.Join(errs...)
}
