package yamlfile

import (
	"regexp"
	"slices"
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/scheme"
)

// A run finds resources by discovery. Warnings and RBAC rules are made with no cluster, so they go by names alone.

// guess is the resource that a name probably stands for.
type guess struct {
	schema.GroupResource
	// kind is set if the resource is well known.
	kind string
	// anyGroup is set for a name that has no group, and is not one of Kubernetes' or Flux's.
	anyGroup bool
	// unsure is set where the plural is made up from a kind, or does not look like one.
	unsure bool
}

var helmReleases = guess{GroupResource: schema.GroupResource{Group: "helm.toolkit.fluxcd.io", Resource: "helmreleases"}}

// same tells whether two names may stand for the same resource.
func (g guess) same(other guess) bool {
	plural := func(g guess) string {
		if g.unsure && !strings.HasSuffix(g.Resource, "s") {
			return pluralOf(g.Resource)
		}
		return g.Resource
	}
	return (g.Group == other.Group || g.anyGroup || other.anyGroup) &&
		(plural(g) == plural(other) || g.Resource == "*" || other.Resource == "*")
}

var shortNames = map[string]string{
	"cm": "configmaps", "ep": "endpoints", "ev": "events", "limits": "limitranges", "no": "nodes", "ns": "namespaces",
	"po": "pods", "pv": "persistentvolumes", "pvc": "persistentvolumeclaims", "quota": "resourcequotas",
	"rc": "replicationcontrollers", "sa": "serviceaccounts", "svc": "services", "deploy": "deployments",
	"ds": "daemonsets", "rs": "replicasets", "sts": "statefulsets", "cj": "cronjobs", "hpa": "horizontalpodautoscalers",
	"ing": "ingresses", "netpol": "networkpolicies", "pdb": "poddisruptionbudgets", "pc": "priorityclasses",
	"sc": "storageclasses", "csr": "certificatesigningrequests", "crd": "customresourcedefinitions",
	"crds": "customresourcedefinitions", "hr": "helmreleases",
}

// clusterScoped are the well-known resources, and whole groups of them, that are not in namespaces.
var clusterScoped = []string{
	"namespaces", "nodes", "persistentvolumes", "componentstatuses", "clusterroles", "clusterrolebindings",
	"storageclasses", "csidrivers", "csinodes", "volumeattachments", "volumeattributesclasses", "ingressclasses",
	"ipaddresses", "servicecidrs", "priorityclasses", "runtimeclasses", "customresourcedefinitions", "apiservices",
	"certificatesigningrequests", "admissionregistration.k8s.io", "flowcontrol.apiserver.k8s.io",
}

// namespacedGroups are the groups in which every other resource is in namespaces.
var namespacedGroups = []string{
	"", "apps", "batch", "autoscaling", "policy", "rbac.authorization.k8s.io", "networking.k8s.io",
	"coordination.k8s.io", "discovery.k8s.io", helmReleases.Group,
}

// A resource that is not well known is neither of these.
func (g guess) isClusterScoped() bool {
	return g.kind != "" && (slices.Contains(clusterScoped, g.Resource) || slices.Contains(clusterScoped, g.Group))
}

func (g guess) isNamespaced() bool {
	return g.kind != "" && !g.isClusterScoped() && slices.Contains(namespacedGroups, g.Group)
}

// wellKnown has the kinds of Kubernetes and Flux's HelmRelease, with the core group first, as discovery has it.
var wellKnown = sync.OnceValue(func() (known []guess) {
	kinds := []schema.GroupKind{
		{Group: "apiextensions.k8s.io", Kind: "CustomResourceDefinition"},
		{Group: "apiregistration.k8s.io", Kind: "APIService"},
		{Group: helmReleases.Group, Kind: "HelmRelease"},
	}
	for kind := range scheme.Scheme.AllKnownTypes() {
		isListed := scheme.Scheme.Recognizes(kind.GroupVersion().WithKind(kind.Kind + "List"))
		if isListed && kind.Group != "extensions" { // No server has served that group for years.
			kinds = append(kinds, kind.GroupKind())
		}
	}
	slices.SortFunc(kinds, func(a, b schema.GroupKind) int { return strings.Compare(a.Group, b.Group) })
	for _, kind := range kinds {
		resource := schema.GroupResource{Group: kind.Group, Resource: pluralOf(kind.Kind)}
		known = append(known, guess{GroupResource: resource, kind: kind.Kind})
	}
	return known
})

var versionName = regexp.MustCompile(`^v\d+((alpha|beta)\d+)?$`)

func guessResource(name string) guess {
	short, group, qualified := strings.Cut(name, ".")
	if version, rest, _ := strings.Cut(group, "."); versionName.MatchString(version) {
		group = rest
	}
	group, lower := strings.ToLower(group), strings.ToLower(short)
	for _, known := range wellKnown() {
		answers := lower == known.Resource || strings.EqualFold(short, known.kind) ||
			shortNames[lower] == known.Resource
		if answers && (!qualified || known.Group == group) {
			return known
		}
	}
	g := guess{GroupResource: schema.GroupResource{Group: group, Resource: lower}, anyGroup: !qualified}
	if short != lower {
		g.Resource = pluralOf(short)
	}
	g.unsure = short != "*" && (short != lower || !strings.HasSuffix(lower, "s"))
	return g
}

func guessKind(apiVersion, kind string) guess {
	return guessResource(kind + "." + schema.FromAPIVersionAndKind(apiVersion, kind).Group)
}

func pluralOf(kind string) string {
	if strings.HasSuffix(kind, "ay") || strings.HasSuffix(kind, "ey") { // The library would give "gatewaies".
		return strings.ToLower(kind) + "s"
	}
	plural, _ := meta.UnsafeGuessKindToResource(schema.GroupVersionKind{Kind: kind})
	return plural.Resource
}
