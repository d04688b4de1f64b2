package fleet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/cozystack/cozymigrate/internal/kube"
	"github.com/cozystack/cozymigrate/runner"
)

// Source is a platform's way to list its tenants and store their kubeconfigs.
type Source string

// The values of --tenant-source.
const (
	Cozystack  Source = "cozystack"
	ClusterAPI Source = "cluster-api"
)

func (s *Source) String() string { return string(*s) }

// Type is shown in the flag's help.
func (*Source) Type() string { return "cozystack|cluster-api" }

// Set parses the flag.
func (s *Source) Set(word string) error {
	if _, known := platforms[Source(word)]; !known {
		return errors.New("use one of cozystack, cluster-api")
	}
	*s = Source(word)
	return nil
}

// Resource names the resource whose objects stand for tenants, as plural.group.
func (s *Source) Resource() string { return platforms[*s].resource }

// platform says which objects stand for tenants, and where their kubeconfigs are.
type platform struct {
	resource, kind, selector string
	secretSuffix             string
	// keys hold kubeconfigs: first the one for a runner outside the cluster, last the one for a runner in a pod.
	keys   []string
	paused func(*unstructured.Unstructured) bool
}

var platforms = map[Source]platform{
	Cozystack: {
		resource: "helmreleases.helm.toolkit.fluxcd.io", kind: "HelmRelease",
		selector:     "apps.cozystack.io/application.kind=Kubernetes",
		secretSuffix: "-admin-kubeconfig", keys: []string{"super-admin.conf", "super-admin.svc"},
		paused: func(*unstructured.Unstructured) bool { return false },
	},
	ClusterAPI: {
		resource: "clusters.cluster.x-k8s.io", kind: "Cluster",
		secretSuffix: "-kubeconfig", keys: []string{"value"},
		paused: func(cluster *unstructured.Unstructured) bool {
			paused, _, _ := unstructured.NestedBool(cluster.Object, "spec", "paused") // The CRD makes it a boolean.
			_, annotated := cluster.GetAnnotations()["cluster.x-k8s.io/paused"]
			return paused || annotated
		},
	},
}

// tenant is what a run keeps of the object that stands for a tenant cluster, which can be large.
type tenant struct {
	// name is namespace/name.
	name   string
	meta   metav1.ObjectMeta
	paused bool
}

func (t *tenant) subject() runner.Subject { return runner.Subject{Cluster: t.name, Kind: "Cluster"} }

// answersTo reads an entry of --tenants.
func (t *tenant) answersTo(word string) bool { return word == t.name || word == t.meta.Namespace }

// list returns the tenants in the order of their names. Its error is kube.ErrNotInstalled if there can be none.
func (p platform) list(ctx context.Context, env *runner.Env) ([]*tenant, error) {
	resource, err := kube.Find(ctx, env.Client.Discovery().RESTClient(), p.resource)
	if err != nil {
		return nil, err
	}
	var tenants []*tenant
	list := env.Dynamic.Resource(resource.GroupVersionResource).List
	options := metav1.ListOptions{LabelSelector: p.selector}
	err = kube.Each(ctx, list, options, func(u *unstructured.Unstructured) error {
		annotations := u.GetAnnotations()
		delete(annotations, corev1.LastAppliedConfigAnnotation)
		tenants = append(tenants, &tenant{
			name: u.GetNamespace() + "/" + u.GetName(), paused: p.paused(u),
			meta: metav1.ObjectMeta{
				Namespace: u.GetNamespace(), Name: u.GetName(), UID: u.GetUID(),
				Labels: u.GetLabels(), Annotations: annotations,
			},
		})
		return nil
	})
	if err != nil {
		return nil, fmt.Errorf("listing %s: %w", p.resource, err)
	}
	slices.SortFunc(tenants, func(a, b *tenant) int { return cmp.Compare(a.name, b.name) })
	return tenants, nil
}

// preferredKeys puts first the kubeconfig whose address fits where the runner is.
func (p platform) preferredKeys() []string {
	keys := slices.Clone(p.keys)
	if os.Getenv("KUBERNETES_SERVICE_HOST") != "" {
		slices.Reverse(keys)
	}
	return keys
}
