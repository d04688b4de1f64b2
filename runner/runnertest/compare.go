package runnertest

import (
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/itchyny/gojq"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/kubernetes/scheme"
)

// rule is a part of the objects of one kind that a sweep does not compare. With no code, it is all of them.
type rule struct {
	kind string
	code *gojq.Code
}

// Ignore makes Sweep overlook fields in the objects of a kind, in this cluster and its tenants. Each field is a jq
// path, such as .data.password or .spec.containers[].env. With no fields, it overlooks those objects altogether.
func (c *Cluster) Ignore(kind string, fields ...string) {
	c.t.Helper()
	if len(fields) == 0 {
		c.site.ignored = append(c.site.ignored, rule{kind: kind})
	}
	for _, field := range fields {
		var code *gojq.Code
		query, err := gojq.Parse("del((" + field + ")?)")
		if err == nil {
			code, err = gojq.Compile(query)
		}
		if err != nil {
			c.t.Fatalf("the field %q of %s is not a jq path: %v", field, kind, err)
		}
		c.site.ignored = append(c.site.ignored, rule{kind, code})
	}
}

// place is where an object is stored.
type place struct{ cluster, key string }

func (p place) String() string {
	if p.cluster == "" {
		return p.key
	}
	return p.key + " in cluster " + p.cluster
}

// contents returns the stored bytes of every object, without the records of runs.
func (c *Cluster) contents() map[place]string {
	c.t.Helper()
	contents := map[place]string{}
	for _, s := range c.sites() {
		for key, value := range s.bed.Contents(c.t) {
			key = strings.TrimPrefix(key, "/registry/")
			isRecord := strings.HasPrefix(key, "events/") || strings.Contains(key, "/"+counter+"-") ||
				strings.Contains(key, "/migrationstatuses/") ||
				strings.HasPrefix(key, "leases/") && isLock(path.Base(key))
			if !isRecord {
				contents[place{s.name, key}] = value
			}
		}
	}
	return contents
}

// expectation is the clusters as an undisturbed run leaves them.
type expectation struct {
	contents map[place]string
	rules    map[string][]rule // by cluster
	// allocated are the addresses and ports that Services had beforehand. To keep one is not left to chance.
	allocated sets.Set[string]
}

func (c *Cluster) expect(before, after map[place]string) *expectation {
	e := &expectation{contents: after, rules: map[string][]rule{"": c.site.ignored}, allocated: sets.New[string]()}
	for _, tenant := range c.site.tenants {
		e.rules[tenant.name] = slices.Concat(c.site.ignored, tenant.ignored)
	}
	for at, stored := range before {
		if strings.HasPrefix(at.key, "services/") {
			eachAllocation(decode(stored), func(value any) any {
				e.allocated.Insert(fmt.Sprint(at.cluster, " ", value))
				return value
			})
		}
	}
	return e
}

// differences compares what the clusters hold with what they should.
func (e *expectation) differences(contents map[place]string) error {
	want, got := e.essences(e.contents, contents), e.essences(contents, e.contents)
	var errs []error
	for _, name := range sets.List(sets.KeySet(want).Union(sets.KeySet(got))) {
		if !slices.Equal(want[name], got[name]) {
			errs = append(errs, fmt.Errorf("%s\n  is        %s\n  should be %s",
				name, show(got[name]), show(want[name])))
		}
	}
	return errors.Join(errs...)
}

func show(essences []string) string {
	if len(essences) == 0 {
		return "absent"
	}
	return strings.Join(essences, "\n        and ")
}

var (
	timesAndUIDs = regexp.MustCompile(`\d{4}-\d\d-\d\dT[\d:.]+Z|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}`)
	tokenVolume  = regexp.MustCompile(`kube-api-access-\w{5}`)
)

// essences gives, as JSON, the objects whose bytes differ from those in other, without what differs between two runs
// that did the same. Objects whose names were generated from one prefix are listed together.
func (e *expectation) essences(contents, other map[place]string) map[string][]string {
	objects := map[place]*unstructured.Unstructured{}
	var renames []string
	for at, stored := range contents {
		if other[at] == stored {
			continue
		}
		object := decode(stored)
		objects[at] = object
		if name := object.GetName(); isGenerated(name, object.GetGenerateName()) {
			renames = append(renames, name, object.GetGenerateName()+"*")
		}
	}
	generated := strings.NewReplacer(renames...)

	essences := map[string][]string{}
	for at, object := range objects {
		if !e.trim(at.cluster, object) {
			continue
		}
		data, _ := json.Marshal(object.Object) // It came from JSON.
		essence := timesAndUIDs.ReplaceAllString(generated.Replace(string(data)), "*")
		name := generated.Replace(at.String())
		essences[name] = append(essences[name], tokenVolume.ReplaceAllString(essence, "kube-api-access-*"))
		slices.Sort(essences[name])
	}
	return essences
}

// isGenerated tells the API server's random names from a StatefulSet's pods, which have a generateName too.
func isGenerated(name, prefix string) bool {
	const randomLength, maxPrefix = 5, 58
	return prefix != "" && len(name) == min(len(prefix), maxPrefix)+randomLength
}

// trim removes what is not to be compared, and tells whether anything is.
func (e *expectation) trim(cluster string, object *unstructured.Unstructured) bool {
	object.SetManagedFields(nil)
	object.SetGeneration(0)
	unstructured.RemoveNestedField(object.Object, "status", "observedGeneration")
	// The order of a workload's conditions tells only of its controller's timing.
	if object.GetAPIVersion() == "apps/v1" {
		unstructured.RemoveNestedField(object.Object, "status", "conditions")
	}
	eachAllocation(object, func(value any) any {
		if value == corev1.ClusterIPNone || e.allocated.Has(fmt.Sprint(cluster, " ", value)) {
			return value
		}
		return "*"
	})
	kind := object.GetKind()
	for _, rule := range e.rules[cluster] {
		if rule.kind != kind {
			continue
		}
		if rule.code == nil {
			return false
		}
		result, _ := rule.code.Run(object.Object).Next()
		if rest, ok := result.(map[string]any); ok {
			object.Object = rest
		}
	}
	return true
}

// eachAllocation replaces the addresses and ports that the API server gives to a Service.
func eachAllocation(service *unstructured.Unstructured, replace func(any) any) {
	spec, _ := service.Object["spec"].(map[string]any)
	if service.GetAPIVersion() != "v1" || service.GetKind() != "Service" {
		return
	}
	field := func(holder any, name string) {
		if fields, _ := holder.(map[string]any); fields[name] != nil {
			fields[name] = replace(fields[name])
		}
	}
	field(spec, "clusterIP")
	field(spec, "healthCheckNodePort")
	addresses, _ := spec["clusterIPs"].([]any)
	for i := range addresses {
		addresses[i] = replace(addresses[i])
	}
	ports, _ := spec["ports"].([]any)
	for _, port := range ports {
		field(port, "nodePort")
	}
}

// decode reads stored bytes. What is neither JSON nor the protobuf of a built-in kind is compared as it is.
func decode(stored string) *unstructured.Unstructured {
	data := []byte(stored)
	if !json.Valid(data) {
		if typed, _, err := scheme.Codecs.UniversalDeserializer().Decode(data, nil, nil); err == nil {
			data, _ = json.Marshal(typed) // Every API type encodes.
		}
	}
	object := &unstructured.Unstructured{}
	if json.Unmarshal(data, &object.Object) != nil {
		object.Object = map[string]any{"stored": fmt.Sprintf("%q", stored)}
	}
	return object
}
