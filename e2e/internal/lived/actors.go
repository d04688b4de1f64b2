package lived

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/fluxcd/pkg/ssa"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/cozystack/cozymigrate/e2e/internal/platform"
	"github.com/cozystack/cozymigrate/internal/testbed"
)

// Actor is something that makes the cluster as it wants it, each time that it is asked to. Its errors are its own
// business, as a controller's are.
type Actor interface{ Reconcile() error }

// Keep has an actor reconcile over and over, until the returned function is called or the test ends.
func (s *Site) Keep(actor Actor) (stop func()) {
	ctx, cancel := context.WithCancel(s.t.Context())
	var running sync.WaitGroup
	running.Go(func() { wait.Until(func() { _ = actor.Reconcile() }, 50*time.Millisecond, ctx.Done()) })
	stop = func() {
		cancel()
		running.Wait()
	}
	s.t.Cleanup(stop)
	return stop
}

// Flux is a Kustomization with force: true. It applies with the library that kustomize-controller uses.
type Flux struct {
	site    *Site
	manager *ssa.ResourceManager

	mu        sync.Mutex
	manifests []string
	suspended bool
}

// Flux returns the Kustomization flux-system/apps, which has applied nothing yet.
func (s *Site) Flux(manifests ...string) *Flux {
	s.t.Helper()
	client, err := s.fluxClient()
	testbed.Must(s.t, err)
	owner := ssa.Owner{Field: "kustomize-controller", Group: "kustomize.toolkit.fluxcd.io"}
	return &Flux{site: s, manager: ssa.NewResourceManager(client, nil, owner), manifests: manifests}
}

// Reconcile applies what is in Git. An object that cannot be changed to that is deleted and created again.
func (f *Flux) Reconcile() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.suspended {
		return nil
	}
	ctx, cancel := context.WithTimeout(f.site.t.Context(), 30*time.Second)
	defer cancel()
	var errs []error
	for _, manifest := range f.manifests {
		object := platform.Parse(f.site.t, manifest)
		f.manager.SetOwnerLabels([]*unstructured.Unstructured{object}, "apps", "flux-system")
		_, err := f.manager.Apply(ctx, object, ssa.ApplyOptions{Force: true})
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}

// MustReconcile is Reconcile where nothing should be in the way.
func (f *Flux) MustReconcile() { testbed.Must(f.site.t, f.Reconcile()) }

// Suspend stops or resumes reconciling.
func (f *Flux) Suspend(suspended bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.suspended = suspended
}

// Commit changes some text in Git.
func (f *Flux) Commit(before, after string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for i := range f.manifests {
		f.manifests[i] = strings.ReplaceAll(f.manifests[i], before, after)
	}
}

// Operator creates whichever of its objects is missing.
type Operator struct {
	site      *Site
	manifests []string
}

// Operator returns one that has created nothing yet.
func (s *Site) Operator(manifests ...string) *Operator { return &Operator{s, manifests} }

// Reconcile implements Actor.
func (o *Operator) Reconcile() error {
	var errs []error
	for _, manifest := range o.manifests {
		if err := platform.TryCreate(o.site.t, o.site.Cluster.Cluster, manifest); !apierrors.IsAlreadyExists(err) {
			errs = append(errs, err)
		}
	}
	return errors.Join(errs...)
}

// MustReconcile is Reconcile where nothing should be in the way.
func (o *Operator) MustReconcile() { testbed.Must(o.site.t, o.Reconcile()) }

// Controller makes an object that stands for an operator's custom resource, and returns a controlling reference to it
// as JSON.
func (s *Site) Controller(name string) string {
	s.t.Helper()
	s.Applyf(s.t, `{apiVersion: coordination.k8s.io/v1, kind: Lease, metadata: {name: %s, namespace: %s}}`, name, s.NS)
	return s.Reference("coordination.k8s.io/v1", "Lease", name, true)
}

// Reference returns an owner reference to an object of the site, as JSON.
func (s *Site) Reference(apiVersion, kind, name string, controller bool) string {
	s.t.Helper()
	uid := s.Get(s.t, apiVersion, kind, s.NS+"/"+name).GetUID()
	return fmt.Sprintf(`{"apiVersion": %q, "kind": %q, "name": %q, "uid": %q, "controller": %t}`,
		apiVersion, kind, name, uid, controller)
}

// HelmMetadata is what Helm adds to the objects of a release, as entries of a YAML flow mapping.
func (s *Site) HelmMetadata(release string) string {
	return fmt.Sprintf("annotations: {meta.helm.sh/release-name: %s, meta.helm.sh/release-namespace: %s}", release,
		s.NS)
}

// HelmRecord creates a Secret with the name and labels of a deployed release's record, and returns its name.
func (s *Site) HelmRecord(release string) string {
	s.t.Helper()
	name := "sh.helm.release.v1." + release + ".v1"
	s.Applyf(s.t, `{apiVersion: v1, kind: Secret, metadata: {name: %s, namespace: %s,
  labels: {owner: helm, name: %s, status: deployed, version: "1"}}}`, name, s.NS, release)
	return name
}
