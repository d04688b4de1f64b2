package rebind

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/cozystack/cozymigrate/internal/kube"
)

// address says where an object of any kind is served. Without a name it stands for a list. Journals store it.
type address struct {
	Group     string `json:"group,omitempty"`
	Version   string `json:"version"`
	Resource  string `json:"resource"`
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name"`
}

func coreAddress(resource, namespace, name string) address {
	return address{Version: "v1", Resource: resource, Namespace: namespace, Name: name}
}

func (a address) groupVersion() schema.GroupVersion {
	return schema.GroupVersion{Group: a.Group, Version: a.Version}
}

// String names the object as kubectl does.
func (a address) String() string {
	return strings.TrimSuffix(schema.GroupResource{Group: a.Group, Resource: a.Resource}.String()+"/"+a.Name, "/")
}

// objects reads and patches the metadata of any kind of object. It never fetches their contents.
type objects struct {
	client kubernetes.Interface
	kinds  sync.Map // from schema.GroupKind to kube.Resource
}

func (o *objects) rest() rest.Interface { return o.client.Discovery().RESTClient() }

func (o *objects) request(method string, at address) *rest.Request {
	request := o.rest().Verb(method).AbsPath(kube.Path(at.groupVersion())).
		NamespaceIfScoped(at.Namespace, at.Namespace != "").Resource(at.Resource)
	form := "PartialObjectMetadataList"
	if at.Name != "" {
		request, form = request.Name(at.Name), "PartialObjectMetadata"
	}
	return request.SetHeader("Accept", "application/json;as="+form+";g=meta.k8s.io;v=v1,application/json")
}

func decodeReply[T any](result rest.Result) (*T, error) {
	if err := result.Error(); err != nil {
		return nil, err
	}
	body, _ := result.Raw() // Its error is the one above.
	reply := new(T)
	return reply, json.Unmarshal(body, reply)
}

// get returns nil if the object does not exist.
func (o *objects) get(ctx context.Context, at address) (*metav1.PartialObjectMetadata, error) {
	get := func(ctx context.Context, _ string, _ metav1.GetOptions) (*metav1.PartialObjectMetadata, error) {
		return decodeReply[metav1.PartialObjectMetadata](o.request(http.MethodGet, at).Do(ctx))
	}
	return kube.Get(ctx, get, at.Name)
}

type metadataLister = func(context.Context, metav1.ListOptions) (*metav1.PartialObjectMetadataList, error)

func (o *objects) lister(at address) metadataLister {
	return func(ctx context.Context, opts metav1.ListOptions) (*metav1.PartialObjectMetadataList, error) {
		request := o.request(http.MethodGet, at).Param("limit", strconv.FormatInt(opts.Limit, 10))
		if opts.Continue != "" {
			request.Param("continue", opts.Continue)
		}
		if opts.LabelSelector != "" {
			request.Param("labelSelector", opts.LabelSelector)
		}
		return decodeReply[metav1.PartialObjectMetadataList](request.Do(ctx))
	}
}

// setOwners replaces the owners of an object as it was read, and checks the reply.
func (o *objects) setOwners(
	ctx context.Context, at address, object metav1.Object, owners []metav1.OwnerReference, opts metav1.PatchOptions,
) error {
	patch := metadataPatch{UID: object.GetUID(), OwnerReferences: &owners}
	request := o.request(http.MethodPatch, at).SetHeader("Content-Type", string(types.MergePatchType))
	if len(opts.DryRun) > 0 {
		request.Param("dryRun", metav1.DryRunAll)
	} else {
		patch.ResourceVersion = object.GetResourceVersion()
	}
	reply, err := decodeReply[metav1.PartialObjectMetadata](request.Body(patch.bytes()).Do(ctx))
	if err != nil {
		return err
	}
	if !slices.EqualFunc(reply.OwnerReferences, owners,
		func(a, b metav1.OwnerReference) bool { return a.UID == b.UID }) {
		return errors.New("admission rewrites its ownerReferences")
	}
	return nil
}

// locate finds where a kind is served. The error is kube.ErrNotInstalled if it is not.
func (o *objects) locate(ctx context.Context, kind schema.GroupKind, namespace, name string) (address, error) {
	known, found := o.kinds.Load(kind)
	if !found {
		resource, err := kube.FindKind(ctx, o.rest(), kind.WithVersion(""))
		if err != nil {
			return address{}, err
		}
		known, _ = o.kinds.LoadOrStore(kind, resource)
	}
	resource := known.(kube.Resource)
	if !resource.Namespaced {
		namespace = ""
	}
	return address{resource.Group, resource.Version, resource.Resource, namespace, name}, nil
}

// collectable lists the namespaced resources that the garbage collector looks after.
func (o *objects) collectable(ctx context.Context) ([]address, error) {
	lists, err := o.client.Discovery().ServerPreferredNamespacedResourcesWithContext(ctx)
	if failed, partial := discovery.GroupDiscoveryFailedErrorGroups(err); partial {
		for version, cause := range failed {
			// Metrics are not objects, and their server is often down.
			if !strings.HasSuffix(version.Group, "metrics.k8s.io") {
				return nil, fmt.Errorf("API %s does not answer: %w", version, cause)
			}
		}
	} else if err != nil {
		return nil, err
	}

	var all []address
	wanted := discovery.SupportsAllVerbs{Verbs: []string{"list", "watch", "delete"}}
	for _, list := range discovery.FilteredBy(wanted, lists) {
		version, err := schema.ParseGroupVersion(list.GroupVersion)
		if err != nil {
			return nil, err
		}
		for _, resource := range list.APIResources {
			if resource.Name != "events" {
				all = append(all, address{Group: version.Group, Version: version.Version, Resource: resource.Name})
			}
		}
	}
	return all, nil
}
