package main

import (
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"os"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/yaml"
)

// serverFields are in what `kubectl get` prints, but are not an author's to set or to expect.
var serverFields = []string{
	"uid", "resourceVersion", "generation", "creationTimestamp", "managedFields", "selfLink",
	"deletionGracePeriodSeconds",
}

// readObjects reads the YAML or JSON documents of a file, each of them an object or a list of objects.
func readObjects(path string) ([]*unstructured.Unstructured, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	var objects []*unstructured.Unstructured
	decoder := yaml.NewYAMLOrJSONDecoder(transform.NewReader(file, unicode.BOMOverride(transform.Nop)), 4096)
	for number := 1; ; number++ {
		var document runtime.RawExtension
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return objects, nil
		} else if err != nil {
			return nil, fmt.Errorf("%s: document %d: %w", path, number, err)
		}
		if len(document.Raw) == 0 {
			continue
		}
		found, err := decodeObjects(document.Raw)
		if err != nil {
			return nil, fmt.Errorf("%s: document %d: %w", path, number, err)
		}
		objects = append(objects, found...)
	}
}

var errNoObject = errors.New("each object needs apiVersion, kind and metadata.name")

func decodeObjects(data []byte) ([]*unstructured.Unstructured, error) {
	decoded, _, err := unstructured.UnstructuredJSONScheme.Decode(data, nil, nil)
	if err != nil {
		return nil, errNoObject
	}
	var objects []*unstructured.Unstructured
	switch document := decoded.(type) {
	case *unstructured.Unstructured:
		objects = append(objects, document)
	case *unstructured.UnstructuredList:
		for i := range document.Items {
			objects = append(objects, &document.Items[i])
		}
	}
	for _, object := range objects {
		if object.GetAPIVersion() == "" || object.GetName() == "" {
			return nil, errNoObject
		}
		dropServerFields(object)
		if err := foldStringData(object); err != nil {
			return nil, err
		}
	}
	return objects, nil
}

func dropServerFields(object *unstructured.Unstructured) {
	for _, field := range serverFields {
		unstructured.RemoveNestedField(object.Object, "metadata", field)
	}
}

// foldStringData writes a Secret as the server stores it, so that the two can be compared.
func foldStringData(object *unstructured.Unstructured) error {
	if object.GetAPIVersion() != "v1" || object.GetKind() != "Secret" {
		return nil
	}
	errShape := fmt.Errorf("the data and stringData of Secret %s must be mappings of strings", object.GetName())
	plain, _, err := unstructured.NestedStringMap(object.Object, "stringData")
	if err != nil {
		return errShape
	}
	for key, value := range plain {
		encoded := base64.StdEncoding.EncodeToString([]byte(value))
		if unstructured.SetNestedField(object.Object, encoded, "data", key) != nil {
			return errShape
		}
	}
	delete(object.Object, "stringData")
	return nil
}
