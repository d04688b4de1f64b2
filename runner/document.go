package runner

import (
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/cozystack/cozymigrate/internal/jsonpatch"
	"github.com/cozystack/cozymigrate/internal/kube"
	"github.com/cozystack/cozymigrate/internal/values"
)

// YQ edits the Helm values document under one key of a Secret or ConfigMap. Comments survive, and JSON stays JSON.
func YQ(key, expression string, vars Vars) Edit {
	return func(u *unstructured.Unstructured) error {
		return Document(key, func(document []byte) ([]byte, error) {
			return values.Edit(kube.EditContext(u), document, expression, vars)
		})(u)
	}
}

// Document edits the bytes under one key of a Secret or ConfigMap, if it has that key.
func Document(key string, edit func([]byte) ([]byte, error)) Edit {
	return func(u *unstructured.Unstructured) error {
		stored, found, _ := unstructured.NestedString(u.Object, "data", key) // Data holds only strings.
		if !found {
			return nil
		}
		before := documentBytes(u, stored)
		after, err := edit(bytes.Clone(before))
		if errors.Is(err, values.ErrDocument) {
			return &Pending{
				Reason: fmt.Sprintf("key %q: %v", key, err), Remedy: "fix the document, or make the change by hand",
				Code: CodeBadData,
			}
		}
		if err != nil || bytes.Equal(before, after) {
			return err
		}
		if immutable, _ := u.Object["immutable"].(bool); immutable {
			return &Pending{
				Reason: fmt.Sprintf("key %q needs a change, but the object is immutable", key),
				Remedy: "replace it with one that is mutable or already changed", Code: CodeRefused,
			}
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
	decoded, _ := base64.StdEncoding.DecodeString(stored) // The API server serves nothing else.
	return decoded
}

// insideDocument returns what a step changes inside a values document, or nothing if it is about something else.
func insideDocument(u *unstructured.Unstructured, op jsonpatch.Operation) []jsonpatch.Operation {
	old, wasText := op.Old.(string)
	value, isText := op.Value.(string)
	if len(op.Path) != 2 || op.Path[0] != "data" || !wasText || !isText {
		return nil
	}
	// A password can happen to read as a mapping, whose keys would then be shown.
	if isSecret(u) && !values.IsDocumentKey(op.Path[1]) {
		return nil
	}
	before, err := values.Read(documentBytes(u, old))
	if err != nil {
		return nil
	}
	after, err := values.Read(documentBytes(u, value))
	if err != nil {
		return nil
	}
	return jsonpatch.Diff(before[0], after[0])
}
