package record

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"github.com/cozystack/cozymigrate/runner"
)

var (
	errNotWritable = errors.New("cannot be written back as it is")

	apiVersionLine  = regexp.MustCompile(`(?m)^(["']?apiVersion["']?[ \t]*:[ \t]+["']?)[\w./-]+`)
	leadingComments = regexp.MustCompile(`\A([ \t]*(#.*)?\r?\n)*`)
)

// An Editor returns the edit for an object, or nil to leave it alone, which spares decoding its content.
type Editor func(Object) runner.Edit

// Remove is the edit that takes an object out of a manifest.
func Remove(object *unstructured.Unstructured) error {
	object.Object = nil
	return nil
}

// passThrough is an error that says nothing about the record, such as that of an edit.
type passThrough struct{ error }

func (e passThrough) Unwrap() error { return e.error }

// editManifest keeps the bytes of every document that the editor does not change.
func editManifest(manifest string, hook bool, editor Editor) (string, error) {
	var out strings.Builder
	number := 0
	for marker, text := range documents(manifest) {
		number++
		edited, err := editDocument(text, hook, editor)
		if _, ok := errors.AsType[passThrough](err); ok {
			return "", err
		}
		if err != nil {
			return "", documentError(number, hook, err)
		}
		out.WriteString(marker)
		if marker != "" && edited != text && !strings.ContainsAny(edited[:1], " \t\r\n") {
			out.WriteString("\n")
		}
		out.WriteString(edited)
	}
	return out.String(), nil
}

func editDocument(text string, hook bool, editor Editor) (string, error) {
	objects, err := readHeads(text, hook)
	if err != nil {
		return "", err
	}
	if !slices.ContainsFunc(objects, func(object Object) bool { return editor(object) != nil }) {
		return text, nil
	}
	changed := false
	body, err := visitDocument(text, hook, func(object Object, content *unstructured.Unstructured) error {
		edit := editor(object)
		if edit == nil {
			return nil
		}
		before := content.DeepCopy()
		if err := edit(content); err != nil {
			return passThrough{err}
		}
		if hook && content.Object == nil {
			return passThrough{&runner.Pending{
				Code:   runner.CodeBadData,
				Reason: fmt.Sprintf("the edit removes the hook %q, and Helm fails on an empty hook", object.Name),
				Remedy: "make the edit pass over objects with the annotation helm.sh/hook",
			}}
		}
		changed = changed || !sameJSON(before.Object, content.Object)
		return nil
	})
	if err != nil || !changed {
		return text, err
	}
	comments := leadingComments.FindString(text)
	if body == nil {
		return fmt.Sprintf("%s# cozymigrate took %+q out of this release.\n", comments,
			objects[0].Kind+"/"+objects[0].Name), nil
	}
	return writeDocument(text, comments, body)
}

// writeDocument gives a text that reads as body. Where only the apiVersion has changed, it is the old text with that
// one word replaced.
func writeDocument(text, comments string, body map[string]any) (string, error) {
	readsRight := func(candidate string) bool {
		read, err := readBody(candidate)
		return err == nil && sameJSON(read, body)
	}
	if at := apiVersionLine.FindStringSubmatchIndex(text); at != nil {
		version, _ := body["apiVersion"].(string)
		if candidate := text[:at[3]] + version + text[at[1]:]; readsRight(candidate) {
			return candidate, nil
		}
	}
	rendered, err := yaml.Marshal(body)
	if err != nil || !readsRight(comments+string(rendered)) {
		return "", errNotWritable
	}
	return comments + string(rendered), nil
}

// sameJSON compares contents whatever Go types their numbers have.
func sameJSON(a, b map[string]any) bool {
	left, leftErr := json.Marshal(a)
	right, rightErr := json.Marshal(b)
	return leftErr == nil && rightErr == nil && bytes.Equal(left, right)
}
