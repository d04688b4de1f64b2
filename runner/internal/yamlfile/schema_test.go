package yamlfile

import (
	"bytes"
	"encoding/json"
	"os"
	"regexp"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"sigs.k8s.io/yaml"
)

func TestTheSchemaAgreesWithTheLoader(t *testing.T) {
	generated, err := json.Marshal(JSONSchema())
	require.NoError(t, err)
	published, err := os.ReadFile("../../../docs/migration.schema.json")
	require.NoError(t, err)
	require.JSONEq(t, string(generated), string(published), "run `make generate`")

	schema, err := jsonschema.NewCompiler().Compile("../../../docs/migration.schema.json")
	require.NoError(t, err)
	judge := func(text string) error {
		data, err := yaml.YAMLToJSON([]byte(text))
		require.NoError(t, err, text)
		document, err := jsonschema.UnmarshalJSON(bytes.NewReader(data))
		require.NoError(t, err)
		return schema.Validate(document)
	}
	assert.NoError(t, judge(readSample(t)))
	for _, mistake := range mistakes {
		if mistake.ofShape {
			assert.Error(t, judge(mistake.text), mistake.text)
		}
	}
}

func TestTheManualsExamplesLoad(t *testing.T) {
	manual, err := os.ReadFile("../../../docs/yaml.md")
	require.NoError(t, err)
	examples := regexp.MustCompile("(?s)```yaml\n(.*?)```").FindAllStringSubmatch(string(manual), -1)
	require.NotEmpty(t, examples)
	for _, example := range examples {
		mustLoad(t, "1-example.yaml", example[1])
	}
}
