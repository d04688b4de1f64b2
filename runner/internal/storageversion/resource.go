package storageversion

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/cozystack/cozymigrate/internal/kube"
	"github.com/cozystack/cozymigrate/runner"
)

var errDeleted = errors.New("the resource no longer exists")

// resource is a resource as the cluster stored it at one moment.
type resource struct {
	schema.GroupResource
	// version is the one to read and write at. It is empty for a CRD that serves none.
	version string
	// hash is the storageVersionHash. It is empty for a resource without storage of its own.
	hash string
	// crd is nil for built-in and aggregated resources.
	crd *definition
}

func (r resource) groupVersion() schema.GroupVersion { return r.WithVersion(r.version).GroupVersion() }

// path is that of an object, or with a zero key that of them all.
func (r resource) path(key objectKey) string {
	if key.Namespace == "" {
		return path.Join(groupPath(r.groupVersion()), r.Resource, key.Name)
	}
	return path.Join(groupPath(r.groupVersion()), "namespaces", key.Namespace, r.Resource, key.Name)
}

func (r resource) subject() runner.Subject {
	if r.crd != nil {
		return runner.Subject{Kind: "CustomResourceDefinition", Name: r.String()}
	}
	return runner.Subject{Kind: "Resource", Name: r.String()}
}

// identity changes whenever the storage version may have. A CRD's hash alone would miss a switch there and back.
func (r resource) identity() string {
	if r.crd == nil {
		return r.hash
	}
	return fmt.Sprintf("%s/%d", r.crd.Metadata.UID, r.crd.Metadata.Generation)
}

// reread returns the resource as it is now, or errDeleted.
func (r resource) reread(ctx context.Context, a api) (_ resource, err error) {
	if r.crd == nil {
		r.hash, err = r.discoveredHash(ctx, a)
		return r, err
	}
	crd, err := get[definition](ctx, a, r.crd.path())
	switch {
	case kube.IsGone(err, r.String()) || err == nil && crd.Metadata.DeletionTimestamp != nil:
		return r, errDeleted
	case err != nil:
		return r, fmt.Errorf("reading the CRD: %w", err)
	}
	return crd.resource(), nil
}

func (r resource) discoveredHash(ctx context.Context, a api) (string, error) {
	resources, err := discoverVersion(ctx, a, r.groupVersion())
	for _, found := range resources {
		if found.GroupResource == r.GroupResource {
			return found.hash, nil
		}
	}
	return "", err
}

// discover reads the resources of the API versions that wanted accepts, each at its most preferred version.
// It also returns what is wrong with each aggregated API that does not answer.
func discover(
	ctx context.Context, a api, wanted func(schema.GroupVersion) bool,
) ([]resource, map[schema.GroupVersion]error, error) {
	groups, err := get[metav1.APIGroupList](ctx, a, "/apis")
	if err != nil {
		return nil, nil, fmt.Errorf("listing API groups: %w", err)
	}
	versions := []schema.GroupVersion{{Version: "v1"}}
	for _, group := range groups.Groups {
		for _, v := range group.Versions {
			versions = append(versions, schema.GroupVersion{Group: group.Name, Version: v.Version})
		}
	}
	versions = slices.DeleteFunc(versions, func(gv schema.GroupVersion) bool { return !wanted(gv) })

	found, failures := make([][]resource, len(versions)), make([]error, len(versions))
	var readers errgroup.Group
	readers.SetLimit(8)
	for i, gv := range versions {
		readers.Go(func() error {
			found[i], failures[i] = discoverVersion(ctx, a, gv)
			if isPending(failures[i]) {
				return nil
			}
			return failures[i]
		})
	}
	if err := readers.Wait(); err != nil {
		return nil, nil, err
	}
	broken := map[schema.GroupVersion]error{}
	for i, err := range failures {
		if err != nil {
			broken[versions[i]] = err
		}
	}
	return slices.Concat(found...), broken, nil
}

// discoverVersion uses legacy discovery, the only kind that has storage version hashes.
func discoverVersion(ctx context.Context, a api, gv schema.GroupVersion) (resources []resource, err error) {
	asking := ctx
	if !builtIn(gv.Group) {
		asking = kube.WithPatience(ctx, time.Second) // one that is broken often stays so, and is asked at every run
	}
	served, err := get[metav1.APIResourceList](asking, a, groupPath(gv))
	switch {
	case err == nil:
	case builtIn(gv.Group) || ctx.Err() != nil || kube.IsUnauthorized(err):
		return nil, fmt.Errorf("discovering %s: %w", gv, err)
	default:
		return nil, unavailable(gv, err)
	}
	for _, entry := range served.APIResources {
		if strings.Contains(entry.Name, "/") {
			continue
		}
		r := resource{GroupResource: gv.WithResource(entry.Name).GroupResource(), version: gv.Version}
		if slices.Contains(entry.Verbs, "list") && slices.Contains(entry.Verbs, "patch") {
			r.hash = entry.StorageVersionHash
		}
		resources = append(resources, r)
	}
	return resources, nil
}

// builtIn tells a group that kube-apiserver serves by itself, whose failure is the cluster's.
func builtIn(group string) bool {
	return scheme.Scheme.IsGroupRegistered(group) || group == "apiextensions.k8s.io" || group == "apiregistration.k8s.io"
}

func unavailable(gv schema.GroupVersion, err error) *runner.Pending {
	return &runner.Pending{
		Code:   codeAPIUnavailable,
		Reason: fmt.Sprintf("the API %s does not answer: %v", gv, err),
		Remedy: fmt.Sprintf("repair or delete APIService %s.%s, then run again", gv.Version, gv.Group),
	}
}
