package runner

import (
	"encoding/json"
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/cozystack/cozymigrate/internal/text"
	"github.com/cozystack/cozymigrate/internal/values"
)

// operation is a step of a JSON patch which, unlike a merge patch, can set the nulls that Helm values use.
type operation struct {
	Op    string `json:"op"`
	Path  path   `json:"path"`
	Value any    `json:"value"`

	old any
}

type path []string

var (
	pointerEscape = strings.NewReplacer("~", "~0", "/", "~1")
	identifier    = regexp.MustCompile(`^[A-Za-z_]\w*$`)
)

func (p path) MarshalJSON() ([]byte, error) {
	var pointer strings.Builder
	for _, key := range p {
		pointer.WriteString("/" + pointerEscape.Replace(key))
	}
	return json.Marshal(pointer.String())
}

// String writes the path as jq does.
func (p path) String() string {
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

// diff makes the edits on a copy, and returns what they changed.
func (o *Object) diff(edits []Edit) ([]operation, error) {
	edited := o.DeepCopy()
	for _, edit := range edits {
		if err := edit(edited); err != nil {
			return nil, err
		}
	}
	// A Go edit may leave an int where the server's JSON gives an int64.
	data, err := edited.MarshalJSON()
	if err == nil {
		err = decodeObject(data, edited)
	}
	if err != nil {
		return nil, err
	}
	if edited.GetUID() != o.GetUID() || edited.GetName() != o.GetName() {
		return nil, fmt.Errorf("an edit must keep the object's name and UID")
	}
	return compare(nil, o.Object, edited.Object), nil
}

func compare(at path, before, after map[string]any) (operations []operation) {
	for _, key := range sets.List(sets.KeySet(before).Union(sets.KeySet(after))) {
		here := slices.Concat(at, path{key})
		old, had := before[key]
		value, has := after[key]
		oldMap, wasMap := old.(map[string]any)
		newMap, isMap := value.(map[string]any)
		switch {
		case !has:
			operations = append(operations, operation{Op: "remove", Path: here})
		case wasMap && isMap:
			operations = append(operations, compare(here, oldMap, newMap)...)
		case !had || !reflect.DeepEqual(old, value):
			operations = append(operations, operation{Op: "add", Path: here, Value: value, old: old})
		}
	}
	return operations
}

func (op operation) String() string {
	if op.Op == "remove" {
		return "remove " + op.Path.String()
	}
	return "set " + op.Path.String()
}

// describe names the paths that change, inside values documents too.
func (o *Object) describe(operations []operation) string {
	var parts []string
	for _, op := range operations {
		inner := o.insideDocument(op)
		for _, change := range inner {
			parts = append(parts, fmt.Sprintf("%s in %s", change, op.Path[1]))
		}
		if len(inner) == 0 {
			parts = append(parts, op.String())
		}
	}
	return text.Some(parts)
}

func (o *Object) insideDocument(op operation) []operation {
	old, wasText := op.old.(string)
	value, isText := op.Value.(string)
	if len(op.Path) != 2 || op.Path[0] != "data" || !wasText || !isText {
		return nil
	}
	before, beforeErr := values.Read(documentBytes(&o.Unstructured, old))
	after, afterErr := values.Read(documentBytes(&o.Unstructured, value))
	if beforeErr != nil || afterErr != nil {
		return nil // not a values document, so the key is all there is to name
	}
	return compare(nil, before[0], after[0])
}
