package rebind

import (
	"context"
	"errors"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/cozystack/cozymigrate/internal/kube"
)

const (
	helmNameAnnotation      = "meta.helm.sh/release-name"
	helmNamespaceAnnotation = "meta.helm.sh/release-namespace"
)

// origin is where an object belonged when its journal was written. Whoever uninstalls an app cannot delete an object
// that is away, so this is how recovery learns of it. The released build's journals have none.
type origin struct {
	NamespaceUID types.UID `json:"namespaceUID,omitempty"`
	// Release is set if Helm had a record of the release, and would delete the object along with it.
	Release *helmRelease `json:"helmRelease,omitempty"`
}

type helmRelease struct {
	// Namespace is the one that holds the records.
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
}

// findRelease returns the installed Helm release whose uninstall would delete an object, or nil.
func (c *cluster) findRelease(ctx context.Context, object metav1.Object) (*helmRelease, error) {
	if !helmDeletes(object) {
		return nil, nil
	}
	annotations := object.GetAnnotations()
	// Flux keeps the records beside the HelmRelease, unless it is told otherwise.
	places := []string{annotations[helmNamespaceAnnotation], object.GetLabels()["helm.toolkit.fluxcd.io/namespace"]}
	for _, namespace := range places {
		if namespace == "" {
			continue
		}
		release := &helmRelease{namespace, annotations[helmNameAnnotation]}
		if installed, err := c.installed(ctx, release); installed || err != nil {
			return release, err
		}
	}
	return nil, nil
}

func helmDeletes(object metav1.Object) bool {
	annotations := object.GetAnnotations()
	return annotations[helmNameAnnotation] != "" && annotations["helm.sh/resource-policy"] != "keep"
}

func (c *cluster) installed(ctx context.Context, release *helmRelease) (bool, error) {
	selector, err := labels.ValidatedSelectorFromSet(labels.Set{"owner": "helm", "name": release.Name})
	if err != nil {
		return false, nil //nolint:nilerr // No release can have a name that is not a label value.
	}
	live := selector.String() + ",status notin (superseded,uninstalling,uninstalled)"
	found := false
	records := c.objects.lister(coreAddress("secrets", release.Namespace, ""))
	err = kube.Each(ctx, records, metav1.ListOptions{LabelSelector: live}, func(*metav1.PartialObjectMetadata) error {
		found = true
		return nil
	})
	if err != nil {
		return false, fmt.Errorf("looking for Helm release %s/%s: %w", release.Namespace, release.Name, err)
	}
	return found, nil
}

// uninstalled tells whether the release that an object belonged to is gone.
func (c *cluster) uninstalled(ctx context.Context, from origin) (bool, error) {
	if from.Release == nil {
		return false, nil
	}
	installed, err := c.installed(ctx, from.Release)
	return !installed && err == nil, err
}

// namespaceLost tells whether an object's namespace is gone, going, or another of the same name.
func (c *cluster) namespaceLost(ctx context.Context, from origin, object metav1.Object) (bool, error) {
	namespace, err := kube.Get(ctx, c.client.CoreV1().Namespaces().Get, object.GetNamespace())
	switch {
	case err != nil:
		return false, err
	case namespace == nil || namespace.DeletionTimestamp != nil:
		return true, nil
	case from.NamespaceUID != "":
		return namespace.UID != from.NamespaceUID, nil
	}
	// No namespace is younger than what was created in it. Both times are the API server's.
	created := object.GetCreationTimestamp()
	return !created.IsZero() && namespace.CreationTimestamp.After(created.Time), nil
}

// kustomizationOf locates the Flux Kustomization that applies an object, if this cluster can hold it.
func (c *cluster) kustomizationOf(ctx context.Context, object metav1.Object) ([]address, error) {
	const group = "kustomize.toolkit.fluxcd.io"
	namespace, name := object.GetLabels()[group+"/namespace"], object.GetLabels()[group+"/name"]
	if namespace == "" || name == "" {
		return nil, nil
	}
	at, err := c.objects.locate(ctx, schema.GroupKind{Group: group, Kind: "Kustomization"}, namespace, name)
	if errors.Is(err, kube.ErrNotInstalled) {
		return nil, nil
	}
	return []address{at}, err
}
