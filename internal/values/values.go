// Package values edits Helm values documents, and proves by reading them as Helm does that an edit changed
// nothing else.
//
// Documents come from Secrets, so no error here quotes their contents.
package values

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"regexp"
	"slices"

	"sigs.k8s.io/yaml"
)

// ErrDocument marks the errors that are the document's fault, not the caller's.
var ErrDocument = errors.New("the document")

var errUnproven = fmt.Errorf("%w cannot be edited without changing how Helm reads its other values", ErrDocument)

// Values is a document as Helm reads it, with numbers kept digit for digit.
type Values = map[string]any

// Read returns the values of a file's documents. Helm 3 reads the first, and Helm 4 merges them all.
func Read(file []byte) ([]Values, error) {
	defer admit(file)()
	text, _, err := decode(file)
	if err != nil {
		return nil, err
	}
	return read(text)
}

// read keeps numbers exactly, because Helm's floats cannot tell two 19-digit integers apart.
func read(text []byte) ([]Values, error) {
	documents, err := recent.convert(text)
	if err != nil {
		return nil, err
	}
	all := make([]Values, len(documents))
	for i, data := range documents {
		all[i] = Values{}
		decoder := json.NewDecoder(bytes.NewReader(data))
		decoder.UseNumber()
		if err := decoder.Decode(&all[i]); err != nil {
			return nil, broken(err)
		}
	}
	return all, nil
}

// convert returns the JSON of the whole file as Helm 3 reads it, and then that of each piece that Helm 4 reads.
func convert(text []byte) ([][]byte, error) {
	documents, err := parse(text) // for its limits, before Helm expands anything
	if err != nil {
		return nil, err
	}
	first, err := convertAsHelm(text)
	if err != nil {
		return nil, broken(err)
	}
	all := [][]byte{first}
	if len(documents) < 2 {
		return all, nil
	}
	for _, piece := range separator.Split(string(text), -1) {
		// Helm 4 reads no file with a piece that cannot stand alone, so such a piece has no values to keep.
		if data, err := convertAsHelm([]byte(piece)); err == nil {
			all = append(all, data)
		}
	}
	return all, nil
}

var separator = regexp.MustCompile(`(?m)^---[ \t]*(#.*)?\r?$`)

// convertAsHelm takes the two steps of Helm's reader, and returns what lies between them.
func convertAsHelm(text []byte) ([]byte, error) {
	data, err := yaml.YAMLToJSON(text)
	if err != nil {
		return nil, err
	}
	return data, json.Unmarshal(data, &Values{})
}

// Lookup returns what a top-level key is set to, in the first document that sets it.
func Lookup(file []byte, key string) (value any, found bool, err error) {
	documents, err := Read(file)
	for _, values := range documents {
		if value, found := values[key]; found {
			return value, true, nil
		}
	}
	return nil, false, err
}

// reads tells whether Helm reads text as the wanted documents.
func reads(text []byte, want []Values) bool {
	got, err := read(text)
	return err == nil && same(got, want)
}

func same(a, b []Values) bool {
	equal := func(a, b Values) bool { return len(a)+len(b) == 0 || reflect.DeepEqual(a, b) }
	empty := func(v Values) bool { return len(v) == 0 }
	return equal(a[0], b[0]) &&
		slices.EqualFunc(
			slices.DeleteFunc(slices.Clone(a[1:]), empty),
			slices.DeleteFunc(slices.Clone(b[1:]), empty),
			equal,
		)
}

var lineNumber = regexp.MustCompile(`\bline \d+`)

// broken keeps only the position of a parser's error, whose text can quote the document.
func broken(err error) error {
	if line := lineNumber.FindString(err.Error()); line != "" {
		return fmt.Errorf("%w is not valid YAML, near %s", ErrDocument, line)
	}
	return fmt.Errorf("%w is not a YAML mapping that Helm can read", ErrDocument)
}

var documentKey = regexp.MustCompile(`(?i)values|\.(ya?ml|json)$`)

// IsDocumentKey tells a key of a Secret or ConfigMap whose name says that it holds a document.
func IsDocumentKey(key string) bool { return documentKey.MatchString(key) }
