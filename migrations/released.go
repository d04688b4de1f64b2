package migrations

import (
	"context"
	"encoding/json"
	"fmt"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/cozystack/cozymigrate/runner"
)

var applicationDefinitions = schema.GroupVersionResource{
	Group: "cozystack.io", Version: "v1alpha1", Resource: "applicationdefinitions",
}

// refuseReleasedCozystack keeps the set storage-classes off a platform whose own migrations have the same numbers.
// The Kubernetes app of every 1.x release has the top-level value storageClass, which migration 36 removes.
func refuseReleasedCozystack(ctx context.Context, env *runner.Env) (reason string, err error) {
	definition, err := env.Get(ctx, applicationDefinitions, "", "kubernetes")
	if definition == nil {
		return "", err
	}
	text, _, err := unstructured.NestedString(definition.Object, "spec", "application", "openAPISchema")
	if err != nil || text == "" {
		return "", err
	}
	var values struct {
		Properties map[string]json.RawMessage `json:"properties"`
	}
	if err := json.Unmarshal([]byte(text), &values); err != nil {
		return "", fmt.Errorf("reading the schema in %s: %w", definition.Subject(), err)
	}
	if _, found := values.Properties["storageClass"]; !found {
		return "", nil
	}
	return "this is a released Cozystack, whose own migrations 35 to 37 are not the built-in ones " +
		"and would never run after them", nil
}
