package kube

import (
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/json"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
)

// Clients returns a typed and a dynamic client that share their connections.
func Clients(cfg *rest.Config) (kubernetes.Interface, dynamic.Interface, error) {
	httpClient, err := rest.HTTPClientFor(cfg)
	if err != nil {
		return nil, nil, err
	}
	typed, err := kubernetes.NewForConfigAndClient(cfg, httpClient)
	if err != nil {
		return nil, nil, err
	}
	cfg = dynamic.ConfigFor(cfg)
	cfg.GroupVersion, cfg.NegotiatedSerializer = nil, quickSerializer{cfg.NegotiatedSerializer}
	untyped, err := rest.UnversionedRESTClientForConfigAndClient(cfg, httpClient)
	if err != nil {
		return nil, nil, err
	}
	return typed, dynamic.New(untyped), nil
}

type quickSerializer struct{ runtime.NegotiatedSerializer }

func (s quickSerializer) DecoderToVersion(decoder runtime.Decoder, to runtime.GroupVersioner) runtime.Decoder {
	return quickDecoder{s.NegotiatedSerializer.DecoderToVersion(decoder, to)}
}

// quickDecoder parses an ordinary reply once. client-go's decoder parses a list several times over, so it gets only
// the replies that are not ordinary.
type quickDecoder struct{ runtime.Decoder }

func (d quickDecoder) Decode(
	data []byte, defaults *schema.GroupVersionKind, into runtime.Object,
) (runtime.Object, *schema.GroupVersionKind, error) {
	var whole unstructured.Unstructured
	parse := func() bool {
		return json.Unmarshal(data, &whole.Object) == nil && whole.GetKind() != "" && whole.GetAPIVersion() != ""
	}
	switch into := into.(type) {
	case *unstructured.Unstructured:
		if parse() {
			*into = whole
			return into, new(whole.GroupVersionKind()), nil
		}
	case *unstructured.UnstructuredList:
		if parse() && splitList(whole, into) {
			return into, new(whole.GroupVersionKind()), nil
		}
	}
	return d.Decoder.Decode(data, defaults, into)
}

// splitList fills in a list, unless some item is not an object.
func splitList(whole unstructured.Unstructured, list *unstructured.UnstructuredList) bool {
	found, isList := whole.Object["items"].([]any)
	if !isList {
		return false
	}
	items := make([]unstructured.Unstructured, len(found))
	for i := range items {
		item := &items[i]
		if item.Object, _ = found[i].(map[string]any); item.Object == nil {
			return false
		}
		// The items of a built-in kind's list do not name their kind.
		if item.GetKind() == "" && item.GetAPIVersion() == "" {
			item.SetKind(strings.TrimSuffix(whole.GetKind(), "List"))
			item.SetAPIVersion(whole.GetAPIVersion())
		}
	}
	delete(whole.Object, "items")
	list.Object, list.Items = whole.Object, items
	return true
}
