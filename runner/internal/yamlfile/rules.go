package yamlfile

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/cozystack/cozymigrate/runner"
)

// Rules are the rights that a folder's steps need. The chart takes both lists under `rbac`.
type Rules struct {
	Cluster []rbacv1.PolicyRule `json:"extraRules"`
	// Namespace is for the counter's namespace.
	Namespace []rbacv1.PolicyRule `json:"namespaceRules"`
	// Doubts are the places where the rules may fall short, since there is no cluster to ask.
	Doubts Problems `json:"-"`
}

// right is what a rule is about.
type right struct {
	schema.GroupResource
	// name is empty for all objects.
	name string
	// local limits it to the counter's namespace.
	local bool
}

func (r right) anyName() right {
	r.name = ""
	return r
}

var (
	secrets     = right{GroupResource: schema.GroupResource{Resource: "secrets"}}
	configMaps  = right{GroupResource: schema.GroupResource{Resource: "configmaps"}}
	apiServices = right{GroupResource: schema.GroupResource{Group: "apiregistration.k8s.io", Resource: "apiservices"}}
)

// needs collects the verbs for each right.
type needs struct {
	verbs            map[right]sets.Set[string]
	doubts, problems Problems
}

// Rules works out what the folder needs. tenants is the resource whose objects stand for tenant clusters.
// The error is Problems, for the resources whose API group only a cluster could tell.
func (f Folder) Rules(tenants schema.GroupResource) (Rules, error) {
	n := &needs{verbs: map[right]sets.Set[string]{}}
	for _, file := range f {
		if file.inTenants { // The steps themselves run with each tenant's own kubeconfig.
			n.grant(right{GroupResource: tenants}, "list")
			n.grant(secrets, "get")
			continue
		}
		for _, s := range file.steps {
			n.addStep(s)
		}
	}
	if len(n.problems) > 0 {
		return Rules{}, n.problems
	}
	return Rules{Cluster: n.rules(false), Namespace: n.rules(true), Doubts: n.doubts}, nil
}

func (n *needs) grant(r right, verbs ...string) { n.verbs[r] = n.verbs[r].Union(sets.New(verbs...)) }

func (n *needs) doubt(at Position, cause, remedy string) {
	if doubt := (Problem{at, cause, remedy}); !slices.Contains(n.doubts, doubt) {
		n.doubts = append(n.doubts, doubt)
	}
}

// ownStatus matches an expression that may write to the status, which has a subresource of its own.
var ownStatus = regexp.MustCompile(`(^|[^\w\])?])\.status\b|"status"|\bstatus\s*:`)

func (n *needs) addStep(s *step) {
	if s.verb == verbCreate {
		resource, namespace := s.subject(), s.manifest.Metadata.Namespace
		local := namespace == ownNamespace && !resource.isClusterScoped() || namespace == "" && resource.isNamespaced()
		n.addCreation(s, resource, right{resource.GroupResource, s.manifest.Metadata.Name, local})
		return
	}
	objects := n.addSelection(s.selection, false)
	for _, l := range s.lists {
		n.addSelection(l.selection, objects.local)
	}
	switch s.verb {
	case verbEdit:
		n.addWrite(s, s.subject(), objects, "get", "patch")
		if status := objects; ownStatus.MatchString(s.expression.text) && status.Resource != "*" {
			status.Resource += "/status"
			n.grant(status, "patch")
		}
	case verbDelete:
		n.addWrite(s, s.subject(), objects, "get", "delete")
	case verbWait:
		n.grant(objects, "get")
	case verbCopy:
		n.addCopy(s, objects)
	case verbValues:
		// The other releases show which Secrets and ConfigMaps are shared.
		n.grant(objects.anyName(), "list")
		n.addWrite(s, helmReleases, objects, "get", "patch")
		n.grant(right{secrets.GroupResource, "", objects.local}, "get", "patch")
		n.grant(right{configMaps.GroupResource, "", objects.local}, "get", "patch")
	default:
		// Unfinished objects are looked for everywhere, and a release may keep its records in any namespace.
		n.addWrite(s, s.subject(), right{GroupResource: objects.GroupResource}, "get", "list", "patch")
		n.grant(secrets, "get", "list", "create", "patch")
		n.grant(right{GroupResource: helmReleases.GroupResource}, "list")
	}
}

// addSelection grants the reading of a selection. inherits says that with no namespace it is in the counter's.
func (n *needs) addSelection(s selection, inherits bool) right {
	resource := guessResource(s.resource)
	switch {
	case resource.anyGroup:
		n.problems = append(n.problems, Problem{
			s.source, fmt.Sprintf("only a cluster could tell the API group of %q", s.resource),
			"write the plural and the group, as in widgets.example.com",
		})
	case resource.unsure:
		n.doubt(s.source, fmt.Sprintf("%s is taken to be the plural for %q", resource.Resource, s.resource),
			"if it is not, write the plural that `kubectl api-resources` shows")
	}
	local := s.namespace == ownNamespace || inherits && s.namespace == "" && resource.isNamespaced()
	objects := right{resource.GroupResource, s.name, local}

	// An object whose name and namespace are known is read without a list.
	placed := local || s.namespace != "" && s.namespace != everyNamespace || resource.isClusterScoped()
	if s.name != "" {
		n.grant(objects, "get")
	}
	if s.name == "" || !placed {
		n.grant(objects.anyName(), "list")
	}
	return objects
}

func (n *needs) addWrite(s *step, resource guess, objects right, verbs ...string) {
	n.grant(objects, verbs...)
	if resource.kind == "" || resource.Group == helmReleases.Group {
		n.grant(apiServices, "get") // A plan sends no dry run to an API that may be aggregated.
	}
	if resource.Group == rbacv1.GroupName && s.verb != verbDelete {
		n.doubt(s.Position, "Kubernetes lets nobody write a role or a binding with rights that they lack",
			"grant the runner those rights too, or `escalate` and `bind`")
	}
}

func (n *needs) addCreation(s *step, resource guess, object right) {
	if resource.unsure {
		n.doubt(s.Position,
			fmt.Sprintf("%s is taken to be the plural of the kind that this creates", resource.Resource),
			"if it is not, correct the rule")
	}
	n.grant(object, "get")
	n.addWrite(s, resource, object.anyName(), "create") // RBAC cannot limit create to a name.
}

var otherKind = regexp.MustCompile(`\b(kind|apiVersion)\b`)

func (n *needs) addCopy(s *step, originals right) {
	resource, local := s.subject(), originals.local && !strings.Contains(s.expression.text, "namespace")
	if otherKind.MatchString(s.expression.text) {
		if copied, known := s.copiedAs(resource); !known {
			n.doubt(s.expression.position(), "the copy may be of another kind than its original",
				"if it is, add `get` and `create` for that resource")
		} else if copied.GroupResource != resource.GroupResource {
			resource, local = copied, local && copied.isNamespaced()
		}
	}
	n.addCreation(s, resource, right{resource.GroupResource, "", local})
}

// copiedAs tries a step's expression on a bare object, to learn the resource of its copies.
func (s *step) copiedAs(original guess) (copied guess, known bool) {
	const standIn = "Original"
	bare := &runner.Object{}
	bare.SetAPIVersion(schema.GroupVersion{Group: original.Group, Version: "v1"}.String())
	bare.SetKind(cmp.Or(original.kind, standIn))
	bare.SetNamespace("namespace")
	bare.SetName("name")
	query := s.expression.query
	for _, l := range s.lists {
		query = query.With(l.variable, []any{})
	}
	var result manifest
	if query.Ask(context.Background(), bare, &result) != nil || result.Kind == "" {
		return guess{}, false
	}
	if result.Kind != standIn {
		return guessKind(result.APIVersion, result.Kind), true
	}
	original.Group = schema.FromAPIVersionAndKind(result.APIVersion, "").Group
	return original, true
}

// rules leaves out the verbs that a wider right grants, and joins the names that have the same verbs.
func (n *needs) rules(local bool) []rbacv1.PolicyRule {
	rules := []rbacv1.PolicyRule{}
	rights := slices.SortedFunc(maps.Keys(n.verbs), func(a, b right) int {
		return cmp.Or(cmp.Compare(a.Group, b.Group), cmp.Compare(a.Resource, b.Resource), cmp.Compare(a.name, b.name))
	})
	for _, r := range rights {
		verbs := n.verbs[r]
		for _, wider := range []right{r.anyName(), {r.GroupResource, r.name, false}, {r.GroupResource, "", false}} {
			if wider != r {
				verbs = verbs.Difference(n.verbs[wider])
			}
		}
		if r.local != local || verbs.Len() == 0 {
			continue
		}
		rule := rbacv1.PolicyRule{
			APIGroups: []string{r.Group}, Resources: []string{r.Resource}, Verbs: sets.List(verbs),
		}
		twin := slices.IndexFunc(rules, func(other rbacv1.PolicyRule) bool {
			return other.ResourceNames != nil && other.APIGroups[0] == r.Group && other.Resources[0] == r.Resource &&
				slices.Equal(other.Verbs, rule.Verbs)
		})
		switch {
		case r.name == "":
			rules = append(rules, rule)
		case twin >= 0:
			rules[twin].ResourceNames = append(rules[twin].ResourceNames, r.name)
		default:
			rule.ResourceNames = []string{r.name}
			rules = append(rules, rule)
		}
	}
	return rules
}
