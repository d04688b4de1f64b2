package storageversion

import (
	"encoding/json"
	"maps"
	"regexp"
	"slices"
)

// shape is the part of a CRD's schema by which the API server prunes an object. A nil shape has no fields.
//
// The server's own pruning cannot be used in its place, since two schemas have to be compared as well.
type shape struct {
	Type                 string
	Properties           map[string]*shape
	AdditionalProperties *mapValues
	Items                *shape
	KeepsUnknown         bool `json:"x-kubernetes-preserve-unknown-fields"`
	IsResource           bool `json:"x-kubernetes-embedded-resource"`
}

// mapValues is a schema, or a boolean. For either boolean the server keeps the keys and prunes their values.
type mapValues struct{ shape *shape }

func (m *mapValues) UnmarshalJSON(data []byte) error {
	if data[0] != '{' {
		return nil
	}
	return json.Unmarshal(data, &m.shape)
}

// anything is the shape of a value that is never pruned.
var anything = &shape{KeepsUnknown: true}

// otherKey stands for any key that a schema does not name.
const otherKey = "*"

var resourceFields = []string{"apiVersion", "kind", "metadata"}

// field returns the shape of an object's field, and whether the field is kept at all.
func (s *shape) field(name string) (_ *shape, kept bool) {
	switch {
	case s == nil:
		return nil, false
	case s.IsResource && slices.Contains(resourceFields, name):
		return anything, true
	case s.Properties[name] != nil:
		return s.Properties[name], true
	case s.AdditionalProperties != nil:
		return s.AdditionalProperties.shape, true
	case s.KeepsUnknown:
		return anything, true
	}
	return nil, false
}

// item returns the shape of a list's items.
func (s *shape) item() *shape {
	switch {
	case s == nil:
		return nil
	case !s.KeepsUnknown:
		return s.Items
	case s.Items == nil:
		return anything
	}
	item := *s.Items
	item.KeepsUnknown = true
	return &item
}

// prune returns what the server keeps of a value.
func (s *shape) prune(value any) any {
	if s == anything {
		return value
	}
	switch value := value.(type) {
	case map[string]any:
		pruned := make(map[string]any, len(value))
		for name, child := range value {
			if field, kept := s.field(name); kept {
				pruned[name] = field.prune(child)
			}
		}
		return pruned
	case []any:
		pruned := make([]any, len(value))
		for i, child := range value {
			pruned[i] = s.item().prune(child)
		}
		return pruned
	}
	return value
}

// atRisk lists the paths below path at which a value of this shape can hold something that another shape prunes.
func (s *shape) atRisk(path string, other *shape) (paths []string) {
	if s == nil || other == anything {
		return nil
	}
	if s.Type == "object" || s.Type == "" {
		names := append(s.namedFields(), other.namedFields()...)
		slices.Sort(names)
		for _, name := range append(slices.Compact(names), otherKey) {
			ours, held := s.field(name)
			if !held {
				continue
			}
			if theirs, kept := other.field(name); kept {
				paths = append(paths, ours.atRisk(s.pathTo(path, name), theirs)...)
			} else {
				paths = append(paths, s.pathTo(path, name))
			}
		}
	}
	// Where there is no shape to keep anything, the fields have shown the risk already.
	if s.Type == "array" || s.Type == "" && other != nil && other.Items != nil {
		paths = append(paths, s.item().atRisk(path+"[]", other.item())...)
	}
	return paths
}

func (s *shape) namedFields() []string {
	if s == nil {
		return nil
	}
	names := slices.Collect(maps.Keys(s.Properties))
	if s.IsResource {
		names = append(names, resourceFields...)
	}
	return names
}

// missing lists the paths below path that a value of this shape had before, and lacks after. A null holds nothing.
func (s *shape) missing(path string, before, after any, matters func(value any) bool) (paths []string) {
	switch before := before.(type) {
	case map[string]any:
		after, _ := after.(map[string]any)
		for name, child := range before {
			field, _ := s.field(name)
			if now, kept := after[name]; kept {
				paths = append(paths, field.missing(s.pathTo(path, name), child, now, matters)...)
			} else if child != nil && matters(child) {
				paths = append(paths, s.pathTo(path, name))
			}
		}
	case []any:
		after, _ := after.([]any)
		for i, child := range before {
			if i < len(after) {
				paths = append(paths, s.item().missing(path+"[]", child, after[i], matters)...)
			} else {
				paths = append(paths, path+"[]")
			}
		}
	}
	return paths
}

var oddCharacter = regexp.MustCompile(`[^\w./*-]`)

// pathTo extends a path in a form that is safe in a list and in quotes. A map's keys are data, and are not shown.
func (s *shape) pathTo(path, name string) string {
	if s != nil && s.AdditionalProperties != nil && s.Properties[name] == nil {
		name = otherKey
	}
	return path + "." + oddCharacter.ReplaceAllString(name, "?")
}
