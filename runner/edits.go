package runner

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/itchyny/gojq"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"github.com/cozystack/cozymigrate/internal/values"
)

// An Edit changes an object in place. It can be called many times, and must change nothing once its work is done.
// It returns a *Pending to leave the object alone.
type Edit func(*unstructured.Unstructured) error

// Vars are the $variables of a jq or yq expression. Pass users' text in them, never in the expression.
type Vars map[string]string

// JQ replaces the object with the result of a jq expression.
func JQ(expression string, vars Vars) Edit {
	query, compileErr := compile(expression, vars)
	return func(u *unstructured.Unstructured) error {
		if compileErr != nil {
			return compileErr
		}
		result, err := query.run(u)
		if err != nil {
			return err
		}
		object, ok := result.(map[string]any)
		if !ok {
			return fmt.Errorf("jq expression %q must give the edited object", expression)
		}
		data, err := gojq.Marshal(object)
		if err != nil {
			return err
		}
		return decodeObject(data, u)
	}
}

// Require is a precondition: unless a jq condition holds, the object is left alone and pending.
func Require(condition string, vars Vars, otherwise Pending) Edit {
	query, compileErr := compile(condition, vars)
	return func(u *unstructured.Unstructured) error {
		if compileErr != nil {
			return compileErr
		}
		if holds, err := query.holds(u); holds || err != nil {
			return err
		}
		return &otherwise
	}
}

// YQ edits the Helm values document under one key of a Secret or ConfigMap. Comments survive, and JSON stays JSON.
func YQ(key, expression string, vars Vars) Edit {
	return Document(key, func(document []byte) ([]byte, error) { return values.Edit(document, expression, vars) })
}

// Document edits the bytes under one key of a Secret or ConfigMap, if it has that key.
func Document(key string, edit func([]byte) ([]byte, error)) Edit {
	return func(u *unstructured.Unstructured) error {
		stored, found, err := unstructured.NestedString(u.Object, "data", key)
		if !found {
			return err
		}
		before := documentBytes(u, stored)
		after, err := edit(bytes.Clone(before))
		if errors.Is(err, values.ErrDocument) {
			return &Pending{Reason: fmt.Sprintf("key %q: %v", key, err), Remedy: "fix the document, or make the change by hand"}
		}
		if err != nil || bytes.Equal(before, after) {
			return err
		}
		if immutable, _ := u.Object["immutable"].(bool); immutable {
			return &Pending{Reason: fmt.Sprintf("key %q needs a change, but the object is immutable", key), Remedy: "replace it with one that is mutable or already changed"}
		}
		if stored = string(after); isSecret(u) {
			stored = base64.StdEncoding.EncodeToString(after)
		}
		return unstructured.SetNestedField(u.Object, stored, "data", key)
	}
}

func documentBytes(u *unstructured.Unstructured, stored string) []byte {
	if !isSecret(u) {
		return []byte(stored)
	}
	decoded, _ := base64.StdEncoding.DecodeString(stored) // the API server serves nothing else
	return decoded
}

type query struct {
	expression string
	code       *gojq.Code
	arguments  []any
}

func compile(expression string, vars Vars) (*query, error) {
	q := &query{expression: expression}
	var names []string
	for _, name := range slices.Sorted(maps.Keys(vars)) {
		names, q.arguments = append(names, "$"+name), append(q.arguments, vars[name])
	}
	parsed, err := gojq.Parse(expression)
	if err == nil {
		q.code, err = gojq.Compile(parsed, gojq.WithVariables(names))
	}
	if err != nil {
		return nil, fmt.Errorf("jq expression %q: %w", expression, err)
	}
	return q, nil
}

// run gives the first result. It goes through JSON so that long integers keep every digit.
func (q *query) run(u *unstructured.Unstructured) (any, error) {
	var input any
	if u != nil {
		data, err := json.Marshal(u.Object)
		if err != nil {
			return nil, err
		}
		decoder := json.NewDecoder(bytes.NewReader(data))
		decoder.UseNumber()
		if err := decoder.Decode(&input); err != nil {
			return nil, err
		}
	}
	result, _ := q.code.Run(input, q.arguments...).Next()
	if _, failed := result.(error); failed {
		// jq's message would quote the value, which may be a credential.
		return nil, &Pending{Reason: "it does not have the shape that " + q.expression + " needs", Remedy: "fix the object, or make the change by hand"}
	}
	return result, nil
}

func (q *query) holds(u *unstructured.Unstructured) (bool, error) {
	result, err := q.run(u)
	return result != nil && result != false, err
}

func fromManifest(manifest string, edits []Edit) (*Object, error) {
	data, err := yaml.YAMLToJSON([]byte(manifest))
	if err != nil {
		return nil, fmt.Errorf("manifest: %w", err)
	}
	o := &Object{}
	if err := decodeObject(data, &o.Unstructured); err != nil {
		return nil, err
	}
	for _, edit := range edits {
		if err := edit(&o.Unstructured); err != nil {
			return nil, err
		}
	}
	return o, nil
}

func decodeObject(data []byte, into *unstructured.Unstructured) error {
	if into.UnmarshalJSON(data) != nil { // its error quotes the whole object
		return errors.New("the result is not an object with an apiVersion and a kind")
	}
	return nil
}
