package runner

import (
	"context"
	"fmt"
	"log/slog"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/cozystack/cozymigrate/internal/kube"
)

// Env is the cluster being migrated. Its clients retry transient errors, and stop when the lock is lost.
type Env struct {
	Client  kubernetes.Interface
	Dynamic dynamic.Interface
	// Config makes further clients that behave the same.
	Config *rest.Config
	// Namespace is the counter's.
	Namespace string
	// Concurrency and QPS are the operator's limits. A QPS of zero is no limit.
	Concurrency int
	QPS         float32
	Log         *slog.Logger
	// Progress, if set, shows a person one line that each call replaces. An empty line removes it.
	Progress func(line string)
	// DryRun tells a plan that nothing will be applied, so that waiting for the cluster would be in vain.
	DryRun bool
	// Tenant is nil unless the Env is a tenant cluster.
	Tenant *Tenant
}

// Tenant says which tenant cluster an Env is.
type Tenant struct {
	// ObjectMeta has the namespace, name, labels and annotations of the object that stands for the tenant.
	metav1.ObjectMeta
	// Management is the cluster that holds that object.
	Management *Env
}

// Object is an object as it was read, from which changes to it are made.
type Object struct {
	unstructured.Unstructured

	client dynamic.ResourceInterface
}

// List reads the objects that match a label selector, in one namespace or, with "", in all.
// If the cluster does not serve the resource, the error satisfies apierrors.IsNotFound.
func (e *Env) List(ctx context.Context, resource schema.GroupVersionResource, namespace, selector string) ([]*Object, error) {
	var objects []*Object
	client := e.Dynamic.Resource(resource)
	err := kube.Each(ctx, client.Namespace(namespace).List, metav1.ListOptions{LabelSelector: selector}, func(u *unstructured.Unstructured) error {
		objects = append(objects, newObject(u, client.Namespace(u.GetNamespace())))
		return nil
	})
	if err != nil {
		return nil, fmt.Errorf("listing %s: %w", resource.GroupResource(), err)
	}
	return objects, nil
}

// Get reads one object, or returns nil if it does not exist. Editing or deleting nil does nothing.
func (e *Env) Get(ctx context.Context, resource schema.GroupVersionResource, namespace, name string) (*Object, error) {
	obj, err := get(ctx, e.Dynamic.Resource(resource).Namespace(namespace), name)
	if err != nil {
		return nil, fmt.Errorf("reading %s %s: %w", resource.GroupResource(), Subject{Namespace: namespace, Name: name}, err)
	}
	return obj, nil
}

func get(ctx context.Context, client dynamic.ResourceInterface, name string) (*Object, error) {
	u, err := client.Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	return newObject(u, client), nil
}

func newObject(u *unstructured.Unstructured, client dynamic.ResourceInterface) *Object {
	u.SetManagedFields(nil) // often most of an object's size, and the server keeps them up to date
	return &Object{*u, client}
}

// Subject names the object.
func (o *Object) Subject() Subject {
	return Subject{Kind: o.GetKind(), Namespace: o.GetNamespace(), Name: o.GetName()}
}
