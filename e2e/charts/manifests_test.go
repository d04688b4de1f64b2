package charts

import (
	"errors"
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/yaml"

	"github.com/cozystack/cozymigrate/e2e/internal/helm"
)

// objects are rendered manifests.
type objects []unstructured.Unstructured

func offline(chart string) helm.Release {
	return helm.Release{Chart: chart, Namespace: "cozy-system", Name: "cozymigrate"}
}

func render(t *testing.T, chart, values string) objects {
	t.Helper()
	manifests, err := offline(chart).Render(t, values)
	require.NoError(t, err)
	return parse(t, manifests)
}

func parse(t *testing.T, manifests string) objects {
	t.Helper()
	var all objects
	for decoder := yaml.NewYAMLToJSONDecoder(strings.NewReader(manifests)); ; {
		var object unstructured.Unstructured
		err := decoder.Decode(&object.Object)
		if errors.Is(err, io.EOF) {
			return all
		}
		require.NoError(t, err)
		if object.Object != nil {
			all = append(all, object)
		}
	}
}

func (all objects) of(kind string) (found objects) {
	for _, object := range all {
		if object.GetKind() == kind {
			found = append(found, object)
		}
	}
	return found
}

func (all objects) names() (names []string) {
	for _, object := range all {
		names = append(names, object.GetName())
	}
	return names
}

// one decodes the only object of a kind, and refuses a field that its type lacks.
func one[T any](t *testing.T, all objects, kind string) *T {
	t.Helper()
	found := all.of(kind)
	require.Len(t, found, 1, kind)
	typed := new(T)
	require.NoError(t, runtime.DefaultUnstructuredConverter.FromUnstructuredWithValidation(found[0].Object, typed, true))
	return typed
}
