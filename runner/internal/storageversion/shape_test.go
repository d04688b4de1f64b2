package storageversion

import (
	"encoding/json"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apiextensions-apiserver/pkg/apis/apiextensions"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/pruning"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/yaml"
)

func parseShape(t *testing.T, text string) (s *shape) {
	t.Helper()
	data, err := yaml.YAMLToJSON([]byte(text))
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(data, &s))
	return s
}

func TestAtRisk(t *testing.T) {
	const (
		ab   = "{type: object, properties: {a: {type: string}, b: {type: string}}}"
		a    = "{type: object, properties: {a: {type: string}}}"
		open = "{type: object, x-kubernetes-preserve-unknown-fields: true}"
	)
	for _, c := range []struct {
		from, to string
		want     []string
	}{
		{ab, ab, nil},
		{a, ab, nil},
		{ab, open, nil},
		{open, open, nil},
		{ab, "{type: object, additionalProperties: {type: string}}", nil},
		{ab, a, []string{".b"}},
		{open, a, []string{".a.*", ".*"}},
		{"{type: array, items: " + ab + "}", "{type: array, items: " + a + "}", []string{"[].b"}},
		{"{type: object, additionalProperties: " + ab + "}", "{type: object, additionalProperties: " + a + "}",
			[]string{".*.b"}},
		{ab, "{type: string}", []string{".a", ".b"}},
	} {
		assert.Equal(t, c.want, parseShape(t, c.from).atRisk("", parseShape(t, c.to)), "%s to %s", c.from, c.to)
	}
}

func TestAcceptedLoss(t *testing.T) {
	for accepted, want := range map[string][]string{
		"":              {".a", ".a.b", ".a[].c", ".ab"},
		"true":          {".a", ".a.b", ".a[].c", ".ab"},
		".a":            {".ab"},
		".a.*, .ab":     {".a", ".a[].c"},
		".a[].c,.other": {".a", ".a.b", ".ab"},
		"*":             {},
	} {
		var d definition
		d.Metadata.Annotations.acceptLoss = accepted
		assert.Equal(t, want, d.unaccepted([]string{".ab", ".a", ".a.b", ".a[].c", ".a"}), accepted)
	}
}

var fieldNames = []string{"a", "b", "kind"}

func randomSchema(r *rand.Rand, depth int) *apiextensionsv1.JSONSchemaProps {
	s := &apiextensionsv1.JSONSchemaProps{Type: "object"}
	if r.IntN(4) == 0 {
		s.XPreserveUnknownFields = new(true)
	}
	switch kind := r.IntN(8); {
	case depth == 0 || kind == 0:
		s.Type = "string"
		if s.XPreserveUnknownFields != nil {
			s.Type = ""
		}
	case kind == 1:
		s.Type, s.Items = "array", &apiextensionsv1.JSONSchemaPropsOrArray{Schema: randomSchema(r, depth-1)}
	case kind == 2:
		s.AdditionalProperties = &apiextensionsv1.JSONSchemaPropsOrBool{Allows: true, Schema: randomSchema(r, depth-1)}
	case kind == 3:
		s.AdditionalProperties = &apiextensionsv1.JSONSchemaPropsOrBool{Allows: true}
	default:
		s.XEmbeddedResource, s.Properties = kind == 4, map[string]apiextensionsv1.JSONSchemaProps{}
		for _, name := range fieldNames {
			if r.IntN(3) > 0 {
				s.Properties[name] = *randomSchema(r, depth-1)
			}
		}
	}
	return s
}

// randomValue has the types of a shape, and fields beyond it.
func randomValue(r *rand.Rand, s *shape, depth int) any {
	kind := []string{"string", "array", "object"}[r.IntN(3)]
	if s != nil && s.Type != "" {
		kind = s.Type
	}
	switch {
	case depth == 0 || kind == "string":
		return "value"
	case kind == "array":
		return []any{randomValue(r, s.item(), depth-1)}
	}
	object := map[string]any{}
	for _, name := range append(fieldNames, "other") {
		if field, _ := s.field(name); r.IntN(4) > 0 {
			object[name] = randomValue(r, field, depth-1)
		}
	}
	return object
}

// The judge is the API server's own pruning.
func TestShapesPruneAsTheServerDoes(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 1))
	draw := func() (ours *shape, prune func(any) any) {
		external, internal := randomSchema(r, 3), &apiextensions.JSONSchemaProps{}
		require.NoError(t, apiextensionsv1.Convert_v1_JSONSchemaProps_To_apiextensions_JSONSchemaProps(external,
			internal, nil))
		structural, err := schema.NewStructural(internal)
		require.NoError(t, err)
		data, err := json.Marshal(external)
		require.NoError(t, err)
		require.NoError(t, json.Unmarshal(data, &ours))
		return ours, func(value any) any {
			value = runtime.DeepCopyJSONValue(value)
			pruning.Prune(value, structural, false)
			return value
		}
	}
	var safePairs, lossyValues int
	for range 3000 {
		from, pruneFrom := draw()
		to, pruneTo := draw()
		assert.Empty(t, from.atRisk("", from))
		before := pruneFrom(randomValue(r, from, 4))
		after := pruneTo(before)
		require.Equal(t, after, to.prune(before))

		lost := len(from.missing("", before, after, func(any) bool { return true })) > 0
		require.Equal(t, !assert.ObjectsAreEqual(before, after), lost)
		if len(from.atRisk("", to)) == 0 {
			require.False(t, lost, "the schemas were taken for safe, but %v became %v", before, after)
			safePairs++
		} else if lost {
			lossyValues++
		}
	}
	assert.Greater(t, min(safePairs, lossyValues), 300)
}
