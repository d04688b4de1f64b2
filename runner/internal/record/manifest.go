package record

import (
	"errors"
	"fmt"
	"iter"
	"regexp"
	"strings"
	"sync"

	yamlv2 "go.yaml.in/yaml/v2"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	"sigs.k8s.io/yaml"
)

// The metadata by which Helm knows its objects.
const (
	PolicyAnnotation    = "helm.sh/resource-policy"
	KeepPolicy          = "keep"
	NameAnnotation      = "meta.helm.sh/release-name"
	NamespaceAnnotation = "meta.helm.sh/release-namespace"
	ManagedByLabel      = "app.kubernetes.io/managed-by"
	ManagedByHelm       = "Helm"
)

// Parsed YAML takes some hundred times the room of its text at worst, so the number of nodes is bounded too.
const (
	maxNodes   = 400_000
	manyNodes  = 20_000
	maxObjects = 50_000
)

var (
	errNotYAML  = errors.New("is not a Kubernetes object in YAML")
	errTooLarge = errors.New("is too large to parse")

	// largeDocument lets only one document of many nodes be parsed at a time.
	largeDocument sync.Mutex
)

// Object names an object in a manifest.
type Object struct {
	APIVersion, Kind string
	// Namespace is empty where the manifest leaves it to the release.
	Namespace, Name string
	// Hook tells a hook, which is no part of the release: Helm neither prunes nor uninstalls it.
	Hook bool
	// Kept says that an uninstall leaves the object alone.
	Kept bool
	// List tells the wrapper of a typed list, such as a WidgetList. It is no object, but Helm resolves its version
	// too. It has the kind of its items, and no name.
	List bool
}

// GroupVersionKind is the object's type.
func (o Object) GroupVersionKind() schema.GroupVersionKind {
	return schema.FromAPIVersionAndKind(o.APIVersion, o.Kind)
}

// head is the part of a document that says which objects it holds. Helm's own parser decodes it, which forgives a
// repeated key as Helm does.
type head struct {
	APIVersion string `yaml:"apiVersion"`
	Kind       string
	Metadata   struct {
		Namespace, Name string
		Annotations     struct {
			Policy *string `yaml:"helm.sh/resource-policy"`
			Hook   *string `yaml:"helm.sh/hook"`
		}
	}
	Items *[]head
}

// documents cuts a manifest where Helm does. Each document comes with the marker before it, if it has one, and
// together they are the whole manifest.
func documents(manifest string) iter.Seq2[string, string] {
	return func(yield func(marker, text string) bool) {
		const dashes = "---"
		marker, start, offset := "", 0, 0
		for line := range strings.Lines(manifest) {
			rest, ok := strings.CutPrefix(line, dashes)
			if ok && (rest == "" || strings.ContainsAny(rest[:1], " \t\r\n#")) {
				if offset > 0 && !yield(marker, manifest[start:offset]) {
					return
				}
				marker, start = dashes, offset+len(dashes)
			}
			offset += len(line)
		}
		yield(marker, manifest[start:])
	}
}

func objectsOf(manifest string, hook bool) ([]Object, error) {
	var all []Object
	number := 0
	for _, text := range documents(manifest) {
		number++
		objects, err := readHeads(text, hook)
		if err == nil && len(all)+len(objects) > maxObjects {
			err = errTooLarge
		}
		if err != nil {
			return nil, documentError(number, hook, err)
		}
		all = append(all, objects...)
	}
	return all, nil
}

func documentError(number int, hook bool, err error) error {
	if hook {
		return fmt.Errorf("one of its hooks %w", err)
	}
	return fmt.Errorf("document %d of its manifest %w", number, err)
}

// readHeads lists the objects of one document: none if it is empty, and several if it is a list.
// The wrapper of a typed list comes last.
func readHeads(text string, hook bool) ([]Object, error) {
	var top *head
	if err := unmarshal(text, &top); err != nil || top == nil {
		return nil, err
	}
	var objects []Object
	var collect func(h head) error
	collect = func(h head) error {
		if h.Items == nil && isBareList(h.Kind, h.Metadata.Name) {
			return nil
		}
		if h.Items == nil {
			if h.APIVersion == "" || h.Kind == "" {
				return errNotYAML
			}
			objects = append(objects, Object{
				APIVersion: h.APIVersion, Kind: h.Kind, Namespace: h.Metadata.Namespace, Name: h.Metadata.Name,
				// An uninstall reads only the top of a document, and spares whatever has a policy at all.
				Hook: hook || top.Metadata.Annotations.Hook != nil, Kept: top.Metadata.Annotations.Policy != nil,
			})
			return nil
		}
		for _, item := range *h.Items {
			if item.APIVersion == "" && item.Kind == "" {
				item.APIVersion, item.Kind = h.APIVersion, strings.TrimSuffix(h.Kind, "List")
			}
			if err := collect(item); err != nil {
				return err
			}
		}
		return nil
	}
	if err := collect(*top); err != nil {
		return nil, err
	}
	kind, typed := strings.CutSuffix(top.Kind, "List")
	if typed && kind != "" && (top.Items != nil || isBareList(top.Kind, top.Metadata.Name)) {
		objects = append(objects, Object{APIVersion: top.APIVersion, Kind: kind, Hook: hook, List: true})
	}
	return objects, nil
}

// isBareList tells a list whose items are null, as a template's empty loop leaves them, from an object.
func isBareList(kind, name string) bool { return name == "" && strings.HasSuffix(kind, "List") }

func unmarshal(text string, into any) error {
	nodes := 0
	for _, indicator := range []string{":", ",", "- ", "-\n", "-\r", "-\t", "[", "{", "?"} {
		nodes += strings.Count(text, indicator)
	}
	if nodes > maxNodes {
		return errTooLarge
	}
	if nodes > manyNodes {
		largeDocument.Lock()
		defer largeDocument.Unlock()
	}
	if yamlv2.Unmarshal([]byte(text), into) != nil { // its error would quote the document
		return errNotYAML
	}
	return nil
}

// readBody decodes a whole document as Helm does.
func readBody(text string) (map[string]any, error) {
	// Aliases share their text here. In JSON each is a copy, so their size must be known first.
	var shared any
	if err := unmarshal(text, &shared); err != nil {
		return nil, err
	}
	if expandedSize(shared) > MaxSize {
		return nil, errTooLarge
	}
	var body map[string]any
	data, err := yaml.YAMLToJSON([]byte(text))
	if err != nil || utiljson.Unmarshal(data, &body) != nil {
		return nil, errNotYAML
	}
	return body, nil
}

func expandedSize(value any) int {
	size := 1
	switch value := value.(type) {
	case string:
		size += len(value)
	case []any:
		for _, item := range value {
			size += expandedSize(item)
		}
	case map[any]any:
		for key, item := range value {
			size += expandedSize(key) + expandedSize(item)
		}
	}
	return size
}

// leaves visits the objects in a document's body, in the order of readHeads, and returns what is left of the body.
// An object is dropped if the visit sets its content to nil.
func leaves(body map[string]any, visit func(*unstructured.Unstructured) error) (map[string]any, error) {
	object := &unstructured.Unstructured{Object: body}
	items, isList := body["items"].([]any)
	if !isList && !isBareList(object.GetKind(), object.GetName()) {
		err := visit(object)
		return object.Object, err
	}
	left := []any{}
	for _, item := range items {
		content, ok := item.(map[string]any)
		if !ok {
			return nil, errNotYAML
		}
		if content["apiVersion"] == nil && content["kind"] == nil {
			content["apiVersion"] = object.GetAPIVersion()
			content["kind"] = strings.TrimSuffix(object.GetKind(), "List")
		}
		content, err := leaves(content, visit)
		if err != nil {
			return nil, err
		}
		if content != nil {
			left = append(left, content)
		}
	}
	body["items"] = left
	return body, nil
}

// Rendered is an object with its content.
type Rendered struct {
	Object
	Content *unstructured.Unstructured
	// InstallOnly tells a file of a chart's crds folder, which is no part of the release.
	InstallOnly bool
}

// Helm names the file that a document comes from in a comment.
var (
	sourceComment = regexp.MustCompile(`(?m)^# Source: (.*)`)
	crdsFolder    = regexp.MustCompile(`^([^/]+/(charts/[^/]+/)*)?crds/`)
	// A chart may itself be named crds.
	templatesFolder = regexp.MustCompile(`^[^/]+/(charts/[^/]+/)*templates/`)
)

// Render lists the objects of a manifest, such as the output of `helm template`, with their contents.
func Render(manifest string) ([]Rendered, error) {
	var all []Rendered
	number, installOnly := 0, false
	for _, text := range documents(manifest) {
		number++
		// Only the first document of a file in crds has the comment.
		if source := sourceComment.FindStringSubmatch(leadingComments.FindString(text)); source != nil {
			installOnly = crdsFolder.MatchString(source[1]) && !templatesFolder.MatchString(source[1])
		}
		_, err := visitDocument(text, false, func(object Object, content *unstructured.Unstructured) error {
			if !object.List {
				all = append(all, Rendered{object, content, installOnly})
			}
			return nil
		})
		if err != nil {
			return nil, fmt.Errorf("document %d %w", number, err)
		}
	}
	return all, nil
}

// Manifest is Render for the record's manifest, without the hooks.
func (r *Record) Manifest() ([]Rendered, error) { return Render(r.manifests[0]) }

// visitDocument calls visit with each object of a document, and returns the body as the visits left it.
func visitDocument(
	text string, hook bool, visit func(Object, *unstructured.Unstructured) error,
) (map[string]any, error) {
	objects, err := readHeads(text, hook)
	if err != nil || len(objects) == 0 {
		return nil, err
	}
	body, err := readBody(text)
	if err != nil {
		return nil, err
	}
	body, err = leaves(body, func(content *unstructured.Unstructured) error {
		if len(objects) == 0 || objects[0].List || objects[0].Kind != content.GetKind() {
			return errNotYAML
		}
		object := objects[0]
		objects = objects[1:]
		return visit(object, content)
	})
	if err == nil && len(objects) > 0 && objects[0].List {
		err = visit(objects[0], &unstructured.Unstructured{Object: body})
	}
	return body, err
}
