package main

import (
	"encoding/json"
	"fmt"
	"reflect"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/cozystack/cozymigrate/internal/jsonpatch"
)

// versions are what is known of one object. They let a comparison be exact about what authors and migrations write,
// and overlook what the server adds.
type versions struct {
	// want is from --after, and normal is that with the server's defaults, or nil.
	want, normal *unstructured.Unstructured
	got          *unstructured.Unstructured
	// written is from --before, and stored is what the server made of it. Both are nil for a new object.
	written, stored *unstructured.Unstructured
}

// field is one place in each of the versions, which is nil where it is absent.
type field struct {
	path                               string
	want, normal, got, written, stored any
}

func (v versions) differences() []string {
	_, wantsStatus := v.want.Object["status"]
	contents := func(object *unstructured.Unstructured, withStatus bool) any {
		if object == nil {
			return nil
		}
		object = object.DeepCopy()
		dropServerFields(object)
		if !withStatus {
			delete(object.Object, "status")
		}
		if v.stored == nil && v.want.GetFinalizers() == nil { // Admission adds some to a new object.
			object.SetFinalizers(nil)
		}
		return object.Object
	}
	root := field{
		want: contents(v.want, wantsStatus), got: contents(v.got, wantsStatus),
		written: contents(v.written, wantsStatus), stored: contents(v.stored, wantsStatus),
		normal: contents(v.normal, false), // An update leaves the status as it is, whatever it was sent.
	}
	return v.compare(root)
}

func (v versions) compare(f field) (differences []string) {
	untouched := v.stored != nil && reflect.DeepEqual(f.want, f.written) && reflect.DeepEqual(f.got, f.stored)
	// Without the server's word on a new object, its defaults cannot be told from the migration's work.
	unknowable := v.stored == nil && v.normal == nil && f.want == nil
	expected := reflect.DeepEqual(f.want, f.got) || f.got != nil && reflect.DeepEqual(f.normal, f.got)
	if expected || untouched || unknowable {
		return nil
	}
	parts := f.parts()
	for _, part := range parts {
		differences = append(differences, v.compare(part)...)
	}
	if parts == nil && (!isEmpty(f.got) || !isEmpty(f.want)) {
		return []string{fmt.Sprintf("%s holds %s, but --after has %s", f.path, v.show(f.got), v.show(f.want))}
	}
	return differences
}

// parts returns nil unless both sides are mappings, or lists of one length.
func (f field) parts() (parts []field) {
	at := func(path string, pick func(any) any) field {
		return field{f.path + path, pick(f.want), pick(f.normal), pick(f.got), pick(f.written), pick(f.stored)}
	}
	want, wantsMap := f.want.(map[string]any)
	if got, isMap := f.got.(map[string]any); (isMap || f.got == nil) && (wantsMap || f.want == nil) {
		for _, key := range sets.List(sets.KeySet(want).Union(sets.KeySet(got))) {
			parts = append(parts, at(jsonpatch.Path{key}.String(), func(holder any) any {
				mapping, _ := holder.(map[string]any)
				return mapping[key]
			}))
		}
	}
	wantList, _ := f.want.([]any)
	if got, _ := f.got.([]any); len(got) == len(wantList) {
		for i := range got {
			parts = append(parts, at(fmt.Sprintf("[%d]", i), func(holder any) any {
				if list, _ := holder.([]any); i < len(list) {
					return list[i]
				}
				return nil
			}))
		}
	}
	return parts
}

// isEmpty tells the values that the server does not keep apart from an absent one.
func isEmpty(value any) bool {
	switch v := value.(type) {
	case map[string]any:
		return len(v) == 0
	case []any:
		return len(v) == 0
	}
	return value == nil
}

func (v versions) show(value any) string {
	switch {
	case value == nil:
		return "nothing"
	case v.want.GetKind() == "Secret":
		return "a value (hidden)"
	}
	data, _ := json.Marshal(value) // It came from JSON.
	return string(data)
}
