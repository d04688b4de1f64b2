package kube

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
)

func TestRepliesDecodeAsWithClientGo(t *testing.T) {
	standard := dynamic.ConfigFor(&rest.Config{}).NegotiatedSerializer.SupportedMediaTypes()[0].Serializer
	const list = `"apiVersion":"v1","kind":"PodList","metadata":{"continue":"x"}`
	for _, reply := range []string{
		`{"apiVersion":"a.b/v1","kind":"K","spec":{"whole":9007199254740993,"part":1.5,"none":null,"list":[1,{}]}}`,
		`{"apiVersion":"v1","kind":"Status","status":"Success"}`,
		`{` + list + `,"items":[{"metadata":{"name":"a"}},{"apiVersion":"a.b/v1","kind":"K"},{"kind":"K"}]}`,
		`{` + list + `,"items":[]}`,
		`{` + list + `,"items":null}`,
		`{` + list + `,"items":[null]}`,
		`{` + list + `,"items":[1]}`,
		`{` + list + `,"items":{}}`,
		`{"kind":"K"}`, `{"apiVersion":"v1"}`, `{"apiVersion":"v1","kind":1}`, `{}`, `[]`, `null`, `{"kind":`, ``,
	} {
		for _, blank := range []runtime.Object{&unstructured.Unstructured{}, &unstructured.UnstructuredList{}} {
			want, _, wantErr := standard.Decode([]byte(reply), nil, blank.DeepCopyObject())
			got, _, err := quickDecoder{standard}.Decode([]byte(reply), nil, blank.DeepCopyObject())
			assert.Equal(t, wantErr, err, reply)
			assert.Equal(t, want, got, reply)
		}
	}
}
