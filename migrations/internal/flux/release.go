// Package flux reads HelmReleases, and the Helm records behind them.
package flux

import (
	"cmp"
	"context"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/cozystack/cozymigrate/internal/kube"
	"github.com/cozystack/cozymigrate/runner"
)

// Label selectors for the releases that are tenant clusters, and for all others.
const (
	kubernetesApps = "apps.cozystack.io/application.kind=Kubernetes"
	otherApps      = "apps.cozystack.io/application.kind!=Kubernetes"
)

var (
	helmReleases = schema.GroupVersionResource{Group: "helm.toolkit.fluxcd.io", Version: "v2", Resource: "helmreleases"}
	crds         = schema.GroupVersionResource{Group: "apiextensions.k8s.io", Version: "v1", Resource: "customresourcedefinitions"}
)

// Release is the part of a HelmRelease that migrations read. Flux's own type would link in controller-runtime.
type Release struct {
	Object *runner.Object `json:"-"`

	Spec struct {
		ReleaseName      string      `json:"releaseName"`
		TargetNamespace  string      `json:"targetNamespace"`
		StorageNamespace string      `json:"storageNamespace"`
		ValuesFrom       []Reference `json:"valuesFrom"`
	} `json:"spec"`
	Status struct {
		StorageNamespace string `json:"storageNamespace"`
		History          []struct {
			Name string `json:"name"`
		} `json:"history"`
	} `json:"status"`
}

// Reference is an entry of valuesFrom.
type Reference struct {
	Kind       string `json:"kind"`
	Name       string `json:"name"`
	ValuesKey  string `json:"valuesKey"`
	TargetPath string `json:"targetPath"`
	Optional   bool   `json:"optional"`
}

// Key is the data key that Flux reads.
func (r Reference) Key() string { return cmp.Or(r.ValuesKey, "values.yaml") }

// Subject is the object that a reference of a release in some namespace points to.
func (r Reference) Subject(namespace string) runner.Subject {
	return runner.Subject{Kind: r.Kind, Namespace: namespace, Name: r.Name}
}

// PlanTenants calls plan with the Kubernetes apps. A cluster with no HelmRelease CRD has none, and the plan says so.
func PlanTenants(ctx context.Context, env *runner.Env, plan func([]*Release) ([]runner.Change, error)) ([]runner.Change, error) {
	objects, err := env.List(ctx, helmReleases, "", kubernetesApps)
	if apierrors.IsNotFound(err) {
		name := helmReleases.GroupResource().String()
		if crd, err := env.Get(ctx, crds, "", name); err != nil {
			return nil, err
		} else if crd != nil {
			return nil, fmt.Errorf("CustomResourceDefinition/%s does not serve %s; upgrade Flux to 2.3 or later", name, helmReleases.Version)
		}
		return []runner.Change{{Subject: runner.Subject{Kind: "CustomResourceDefinition", Name: name}, Action: "skipped: not installed, so there is no HelmRelease"}}, nil
	}
	if err != nil {
		return nil, err
	}
	releases := make([]*Release, len(objects))
	for i, object := range objects {
		if releases[i], err = decode(&object.Unstructured); err != nil {
			return nil, err
		}
		releases[i].Object = object
	}
	return plan(releases)
}

// ForeignSources maps each object that a release of another kind reads to the name of one such release.
func ForeignSources(ctx context.Context, env *runner.Env) (map[runner.Subject]string, error) {
	readers := map[runner.Subject]string{}
	err := kube.Each(ctx, env.Dynamic.Resource(helmReleases).List, metav1.ListOptions{LabelSelector: otherApps}, func(u *unstructured.Unstructured) error {
		release, err := decode(u)
		if err != nil {
			return err
		}
		for _, ref := range release.Spec.ValuesFrom {
			readers[ref.Subject(u.GetNamespace())] = u.GetName()
		}
		return nil
	})
	if err != nil {
		return nil, fmt.Errorf("listing %s: %w", helmReleases.GroupResource(), err)
	}
	return readers, nil
}

func decode(u *unstructured.Unstructured) (*Release, error) {
	release := &Release{}
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(u.Object, release); err != nil {
		return nil, fmt.Errorf("HelmRelease/%s/%s: %w", u.GetNamespace(), u.GetName(), err)
	}
	return release, nil
}
