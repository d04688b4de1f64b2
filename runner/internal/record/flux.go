package record

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"sync"

	"golang.org/x/time/rate"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/cozystack/cozymigrate/internal/kube"
	"github.com/cozystack/cozymigrate/runner"
)

// fluxPace spreads the edits that make Flux upgrade a release. It is one for the process, since one helm-controller
// also serves the releases inside tenants.
var fluxPace = rate.NewLimiter(2, 4)

// HelmRelease is Flux's object for a release.
type HelmRelease struct {
	Namespace, Name string
	Suspended       bool
}

func (h *HelmRelease) String() string { return "HelmRelease/" + h.Namespace + "/" + h.Name }

// fluxIndex has the HelmReleases that deploy into one cluster. They are listed when first needed.
type fluxIndex struct {
	once                sync.Once
	err                 error
	byStorage, byTarget map[Release]*HelmRelease
}

// HelmReleaseFor returns the HelmRelease of the release that installs into a namespace, or nil.
func (s *Store) HelmReleaseFor(ctx context.Context, release Release) (*HelmRelease, error) {
	err := s.flux.load(ctx, s.env)
	return s.flux.byTarget[release], err
}

// UnderFlux tells whether Flux looks after a release, and returns its HelmRelease if that is to be found.
func (s *Store) UnderFlux(ctx context.Context, history *History) (bool, *HelmRelease, error) {
	err := s.flux.load(ctx, s.env)
	found := s.flux.byStorage[history.Release]
	return found != nil || history.Newest().ByFlux, found, err
}

func (f *fluxIndex) load(ctx context.Context, env *runner.Env) error {
	f.once.Do(func() {
		f.byStorage, f.byTarget = map[Release]*HelmRelease{}, map[Release]*HelmRelease{}
		f.err = f.add(ctx, env, "", false)
		if f.err == nil && env.Tenant != nil {
			f.err = f.add(ctx, env.Tenant.Management, env.Tenant.Namespace, true)
		}
	})
	return f.err
}

// add indexes the HelmReleases that deploy into their own cluster, or with remote those that deploy into another.
func (f *fluxIndex) add(ctx context.Context, env *runner.Env, namespace string, remote bool) error {
	resource, err := kube.Find(ctx, env.Client.Discovery().RESTClient(), "helmreleases.helm.toolkit.fluxcd.io")
	if errors.Is(err, kube.ErrNotInstalled) {
		return nil
	}
	if err != nil {
		return err
	}
	list := env.Dynamic.Resource(resource.GroupVersionResource).Namespace(namespace).List
	err = kube.Each(ctx, list, metav1.ListOptions{}, func(object *unstructured.Unstructured) error {
		spec, _ := object.Object["spec"].(map[string]any)
		if (spec["kubeConfig"] != nil) != remote {
			return nil
		}
		word := func(key string) string { text, _ := spec[key].(string); return text }
		name := object.GetName()
		if word("targetNamespace") != "" {
			name = word("targetNamespace") + "-" + name
		}
		if name = cmp.Or(word("releaseName"), name); len(name) > 53 { // Flux shortens it so
			name = fmt.Sprintf("%.40s-%.6x", name, sha256.Sum256([]byte(name)))
		}
		found := &HelmRelease{Namespace: object.GetNamespace(), Name: object.GetName()}
		found.Suspended = spec["suspend"] == true
		f.byStorage[Release{cmp.Or(word("storageNamespace"), found.Namespace), name}] = found
		f.byTarget[Release{cmp.Or(word("targetNamespace"), found.Namespace), name}] = found
		return nil
	})
	if err != nil {
		return fmt.Errorf("listing HelmReleases: %w", err)
	}
	return nil
}
