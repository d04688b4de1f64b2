// Package jsonpatch finds the difference between two objects as a JSON patch which, unlike a merge patch, can set
// the nulls that Helm values use. Lists are replaced whole, so every path is a series of field names.
package jsonpatch

import (
	"encoding/json"
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// Operation is one step of a patch.
type Operation struct {
	Op    string `json:"op"`
	Path  Path   `json:"path"`
	Value any    `json:"value"`
	// Old is the value that the step replaces, if any.
	Old any `json:"-"`
}

// Removes tells a step that removes its field from one that sets it.
func (op Operation) Removes() bool { return op.Op == "remove" }

// HoldsIn tells whether an object is as the step would leave it.
func (op Operation) HoldsIn(object map[string]any) bool {
	value, found, _ := unstructured.NestedFieldNoCopy(object, op.Path...) // What is no mapping has no fields.
	if op.Removes() {
		return !found
	}
	return found && reflect.DeepEqual(value, op.Value)
}

// Overlaps tells whether two steps are about the same field, or one about a field inside the other's.
func (op Operation) Overlaps(other Operation) bool {
	n := min(len(op.Path), len(other.Path))
	return slices.Equal(op.Path[:n], other.Path[:n])
}

func (op Operation) String() string {
	if op.Removes() {
		return "remove " + op.Path.String()
	}
	return "set " + op.Path.String()
}

// Path leads to a field.
type Path []string

var (
	pointerEscape = strings.NewReplacer("~", "~0", "/", "~1")
	identifier    = regexp.MustCompile(`^[A-Za-z_]\w*$`)
)

// MarshalJSON writes the path as a JSON pointer.
func (p Path) MarshalJSON() ([]byte, error) {
	var pointer strings.Builder
	for _, key := range p {
		pointer.WriteString("/" + pointerEscape.Replace(key))
	}
	return json.Marshal(pointer.String())
}

// String writes the path as jq does.
func (p Path) String() string {
	var out strings.Builder
	for _, key := range p {
		if identifier.MatchString(key) {
			out.WriteString("." + key)
		} else {
			fmt.Fprintf(&out, ".%q", key)
		}
	}
	return out.String()
}

// Diff returns the steps that turn one object into another, in the order of their paths.
func Diff(before, after map[string]any) []Operation {
	operations := diff(nil, before, after)
	slices.SortFunc(operations, func(a, b Operation) int { return slices.Compare(a.Path, b.Path) })
	return operations
}

func diff(at Path, before, after map[string]any) (operations []Operation) {
	for key, old := range before {
		if _, kept := after[key]; !kept {
			operations = append(operations, Operation{Op: "remove", Path: slices.Concat(at, Path{key}), Old: old})
		}
	}
	for key, value := range after {
		old, had := before[key]
		oldMap, wasMap := old.(map[string]any)
		newMap, isMap := value.(map[string]any)
		switch {
		case wasMap && isMap:
			operations = append(operations, diff(append(at, key), oldMap, newMap)...)
		case !had || !reflect.DeepEqual(old, value):
			operations = append(operations, Operation{Op: "add", Path: slices.Concat(at, Path{key}), Value: value, Old: old})
		}
	}
	return operations
}

// Encode makes a patch that applies only to the given resourceVersion. Setting it is enough for Kubernetes' own API,
// but Cozystack's aggregated one honours only the test.
func Encode(operations []Operation, resourceVersion string) ([]byte, error) {
	if resourceVersion == "" {
		return json.Marshal(operations)
	}
	version := Path{"metadata", "resourceVersion"}
	return json.Marshal(slices.Concat(
		[]Operation{{Op: "test", Path: version, Value: resourceVersion}},
		operations,
		[]Operation{{Op: "replace", Path: version, Value: resourceVersion}},
	))
}
