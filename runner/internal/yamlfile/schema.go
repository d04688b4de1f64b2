package yamlfile

import (
	"encoding/json"
	"slices"
)

// Schema is the part of JSON Schema that describes the form.
type Schema struct {
	Dialect     string `json:"$schema,omitempty"`
	Title       string `json:"title,omitempty"`
	Description string `json:"description,omitempty"`

	Type    types  `json:"type,omitempty"`
	Enum    []any  `json:"enum,omitempty"`
	Pattern string `json:"pattern,omitempty"`
	Minimum *int   `json:"minimum,omitempty"`

	Items    *Schema `json:"items,omitempty"`
	MaxItems int     `json:"maxItems,omitempty"`

	Properties map[string]Schema `json:"properties,omitempty"`
	// Others is false, or the *Schema of the keys that Properties does not name.
	Others        any      `json:"additionalProperties,omitempty"`
	MaxProperties int      `json:"maxProperties,omitempty"`
	Required      []string `json:"required,omitempty"`

	OneOf []Schema `json:"oneOf,omitempty"`
	AnyOf []Schema `json:"anyOf,omitempty"`
	Not   *Schema  `json:"not,omitempty"`
	If    *Schema  `json:"if,omitempty"`
	Then  *Schema  `json:"then,omitempty"`
	Else  *Schema  `json:"else,omitempty"`
}

type types []string

func (t types) MarshalJSON() ([]byte, error) {
	if len(t) == 1 {
		return json.Marshal(t[0])
	}
	return json.Marshal([]string(t))
}

var (
	textShape      = Schema{Type: types{"string"}}
	flagShape      = Schema{Type: types{"boolean"}}
	nameShape      = Schema{Type: types{"string", "number"}}
	conditionShape = Schema{Type: types{"string", "boolean"}}
)

// JSONSchema describes a file for editors. It cannot judge expressions, so it accepts more than Load does.
func JSONSchema() Schema {
	schema := shapeOf(fileKeys, "steps")
	schema.Dialect, schema.Title = "http://json-schema.org/draft-07/schema#", "cozymigrate migration"
	return schema
}

func shapeOf[T any](keys []key[T], required ...string) Schema {
	schema := Schema{Type: types{"object"}, Properties: map[string]Schema{}, Others: false, Required: required}
	for _, k := range keys {
		k.shape.Description = k.help
		schema.Properties[k.name] = k.shape
	}
	return schema
}

func stepShape() Schema {
	schema := shapeOf(stepKeys)
	schema.OneOf = eachRequired(verbs)
	schema.If = &Schema{Required: []string{string(verbCreate)}}
	schema.Then = &Schema{Not: &Schema{AnyOf: eachRequired(selectingKeys)}}
	schema.Else = &Schema{
		Required: []string{"resource"},
		If:       &Schema{Required: []string{string(verbDelete)}}, Then: &Schema{AnyOf: eachRequired(narrowingKeys)},
	}
	return schema
}

func eachRequired(keys []string) (schemas []Schema) {
	for name := range slices.Chunk(keys, 1) {
		schemas = append(schemas, Schema{Required: name})
	}
	return schemas
}
