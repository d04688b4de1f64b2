package record

import (
	"bytes"
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"

	"github.com/cozystack/cozymigrate/runner"
)

const (
	oldVersion = "example.com/v1alpha1"
	newVersion = "example.com/v1"
)

// layout has what Helm 3's types would lose: a field of Helm 4, an unknown one, and a large integer.
const layout = `{"name":"app", "info":{"status":"deployed"},"config":{"id":9007199254740993,"manifest":"x"},` +
	`"manifest": %s ,"hooks":[null,{"name":"h","manifest":%s,"weight":1e0}],"apply_method":"ssa","future":[1.0]}`

func recordJSON(manifest, hook string) string {
	quote := func(text string) []byte { quoted, _ := json.Marshal(text); return quoted }
	return fmt.Sprintf(layout, quote(manifest), quote(hook))
}

func stored(t testing.TB, data string) []byte {
	packed, err := pack([]byte(data))
	require.NoError(t, err)
	return packed
}

func decode(t testing.TB, stored []byte) (*Record, error) {
	record, done, err := open(t.Context(), stored)
	if err == nil {
		done()
	}
	return record, err
}

func mustDecode(t testing.TB, stored []byte) *Record {
	record, err := decode(t, stored)
	require.NoError(t, err)
	return record
}

func bump(object Object) runner.Edit {
	if object.APIVersion != oldVersion {
		return nil
	}
	return func(content *unstructured.Unstructured) error {
		content.SetAPIVersion(newVersion)
		return nil
	}
}

func removeTarget(object Object) runner.Edit {
	if object.Name != "target" {
		return nil
	}
	return Remove
}

// bystander only looks like the document to edit.
const bystander = `
# Source: app/templates/other.yaml
kind:   ConfigMap   # apiVersion: example.com/v1alpha1
apiVersion: v1
metadata: {name: other, labels: {a: b, a: c}}
data:
  text: |
    ---
    apiVersion: example.com/v1alpha1
    kind: Widget
`

var spellings = map[string]struct {
	document  string
	sameBytes bool // but for the version
}{
	"plain": {"\napiVersion: example.com/v1alpha1\nkind: Widget\nmetadata:\n  name: target\n", true},
	"kind first, comments": {
		" # a\n# b\nkind: Widget # c\nmetadata: {name: target}\napiVersion:   example.com/v1alpha1 # d\n", true,
	},
	"quoted":       {"\n\"apiVersion\": 'example.com/v1alpha1'\n'kind': \"Widget\"\nmetadata: {name: target}\n", true},
	"CRLF":         {"\r\napiVersion: example.com/v1alpha1\r\nkind: Widget\r\nmetadata:\r\n  name: target\r\n", true},
	"nested first": {"\nspec:\n  apiVersion: example.com/v1alpha1\n" + widget, false},
	"repeated key": {"\napiVersion: other/v1\n" + widget, false},
	"JSON": {
		"\n" + `{"kind":"Widget","apiVersion":"example.com/v1alpha1","metadata":{"name":"target"},` +
			`"n":9007199254740993}` + "\n",
		false,
	},
	"indented":  {"\n  apiVersion: example.com/v1alpha1\n  kind: Widget\n  metadata: {name: target}\n", false},
	"escaped":   {"\napiVersion: \"example.com\\x2fv1alpha1\"\nkind: Widget\nmetadata: {name: target}\n", false},
	"next line": {"\napiVersion: >-\n  example.com/v1alpha1\nkind: Widget\nmetadata: {name: target}\n", false},
	"anchor":    {"\napiVersion: &v example.com/v1alpha1\nkind: Widget\nmetadata: {name: target}\nof: *v\n", false},
	"merged":    {"\n<<: {apiVersion: example.com/v1alpha1, kind: Widget}\nmetadata: {name: target}\non: yes\n", false},
	"list": {`
apiVersion: v1
kind: List
items:
- {apiVersion: v1, kind: Secret, metadata: {name: first}}
- {apiVersion: example.com/v1alpha1, kind: Widget, metadata: {name: target}}
`, false},
	"typed list": {
		"\n{apiVersion: example.com/v1alpha1, kind: WidgetList, items: [{metadata: {name: target}}]}\n", false,
	},
}

const widget = "apiVersion: example.com/v1alpha1\nkind: Widget\nmetadata: {name: target}\n"

// asHelmReads decodes a manifest with the libraries that Helm does it with, and none of this package.
func asHelmReads(manifest string) ([]map[string]any, error) {
	objects := []map[string]any{}
	decoder := utilyaml.NewYAMLToJSONDecoder(strings.NewReader(manifest))
	for {
		var raw json.RawMessage
		if err := decoder.Decode(&raw); errors.Is(err, io.EOF) {
			return objects, nil
		} else if err != nil {
			return nil, err
		}
		if len(raw) == 0 || string(raw) == "null" {
			continue
		}
		decoded, _, err := unstructured.UnstructuredJSONScheme.Decode(raw, nil, nil)
		if err != nil {
			return nil, err
		}
		switch decoded := decoded.(type) {
		case *unstructured.Unstructured:
			// A nameless list without items is an empty wrapper, and no object.
			if decoded.GetName() != "" || !strings.HasSuffix(decoded.GetKind(), "List") {
				objects = append(objects, decoded.Object)
			}
		case *unstructured.UnstructuredList:
			for _, item := range decoded.Items {
				objects = append(objects, item.Object)
			}
		}
	}
}

func bumped(objects []map[string]any) []map[string]any {
	for _, object := range objects {
		if object["apiVersion"] == oldVersion {
			object["apiVersion"] = newVersion
		}
	}
	return objects
}

func TestAnEditChangesOneDocumentAndNothingElse(t *testing.T) {
	for name, spelling := range spellings {
		t.Run(name, func(t *testing.T) {
			const before, after = "---" + bystander + "---", "--- # last" + bystander
			manifest := before + spelling.document + after
			original := mustDecode(t, stored(t, recordJSON(manifest, spelling.document)))
			require.True(t, original.Mentions(oldVersion))

			edited, err := original.Edited(bump)
			require.NoError(t, err)
			got := mustDecode(t, edited)

			assert.Equal(t, recordJSON(got.manifests[0], got.manifests[2]), string(got.json))
			assert.True(t, strings.HasPrefix(got.manifests[0], before) && strings.HasSuffix(got.manifests[0], after))
			if spelling.sameBytes {
				replaced := strings.Replace(spelling.document, oldVersion, newVersion, 1)
				assert.Equal(t, before+replaced+after, got.manifests[0])
			}
			for _, i := range []int{0, 2} {
				want, err := asHelmReads(original.manifests[i])
				require.NoError(t, err)
				have, err := asHelmReads(got.manifests[i])
				require.NoError(t, err)
				assert.Equal(t, bumped(want), have)
			}
			again, err := got.Edited(bump)
			require.NoError(t, err)
			assert.Nil(t, again)

			_, err = original.Edited(removeTarget)
			require.ErrorContains(t, err, "removes the hook")
			edited, err = mustDecode(t, stored(t, recordJSON(manifest, ""))).Edited(removeTarget)
			require.NoError(t, err)
			all, _ := asHelmReads(manifest)
			left, err := asHelmReads(mustDecode(t, edited).manifests[0])
			require.NoError(t, err)
			assert.Equal(t, slices.DeleteFunc(all, func(o map[string]any) bool { return o["kind"] == "Widget" }), left)
		})
	}
}

func TestObjectsAreKeptAsAnUninstallSeesIt(t *testing.T) {
	objects, err := objectsOf(`
{apiVersion: v1, kind: Secret, metadata: {name: a, namespace: n1, annotations: {helm.sh/resource-policy: " Keep"}}}
---
# only a comment
---
kind: List
apiVersion: v1
items: [{apiVersion: v1, kind: Secret, metadata: {name: b, annotations: {helm.sh/resource-policy: keep}}}]
---
{apiVersion: v1, kind: Pod, metadata: {name: c, annotations: {helm.sh/hook: test}}}`, false)

	require.NoError(t, err)
	assert.Equal(t, []Object{
		{APIVersion: "v1", Kind: "Secret", Namespace: "n1", Name: "a", Kept: true},
		{APIVersion: "v1", Kind: "Secret", Name: "b"},
		{APIVersion: "v1", Kind: "Pod", Name: "c", Hook: true},
	}, objects)
}

func TestAnUncompressedRecordIsRead(t *testing.T) {
	record := mustDecode(t, base64.StdEncoding.AppendEncode(nil, []byte(recordJSON(widget, ""))))
	assert.Equal(t, widget, record.manifests[0])
	assert.True(t, record.ServerSide)
}

func TestBadRecordsAreRefusedQuietlyAndInLittleMemory(t *testing.T) {
	withManifest := func(manifest string) []byte { return stored(t, recordJSON(manifest, "")) }
	bomb := stored(t, `{"manifest":"`+strings.Repeat("hunter2 ", 8<<20)+`"}`)
	liar, _ := base64.StdEncoding.AppendDecode(nil, bomb)
	binary.LittleEndian.PutUint32(liar[len(liar)-4:], 100)
	whole := withManifest(widget)

	for name, data := range map[string][]byte{
		"empty":          nil,
		"not base64":     []byte("hunter2!"),
		"cut short":      whole[:len(whole)/8*4],
		"not JSON":       stored(t, "hunter2"),
		"null":           stored(t, "null"),
		"wrong type":     stored(t, `{"manifest":["hunter2"]}`),
		"oversized":      bomb,
		"hides its size": base64.StdEncoding.AppendEncode(nil, liar),
		"endless hooks":  stored(t, `{"hooks":[`+strings.Repeat("{},", 1<<20)+`{}]}`),
		"not YAML":       withManifest("password: hunter2\n\t{"),
		"no kind":        withManifest("password: hunter2"),
		"text":           withManifest("hunter2"),
		"endless nodes":  withManifest(widget + "spec: [" + strings.Repeat("a,", 1<<20) + "]"),
		"aliases": withManifest(widget + "a: &a " + strings.Repeat("hunter2", 1<<17) + "\nb: [" +
			strings.Repeat("*a,", 900) + "]"),
	} {
		t.Run(name, func(t *testing.T) {
			var before, after runtime.MemStats
			runtime.ReadMemStats(&before)
			record, err := decode(t, data)
			if err == nil {
				_, err = record.Edited(bump)
			}
			runtime.ReadMemStats(&after)

			require.Error(t, err)
			assert.NotContains(t, err.Error(), "hunter2")
			assert.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(64<<20))
		})
	}
}

func TestAnEditThatWouldNotFitIsRefused(t *testing.T) {
	noise := make([]byte, 800<<10)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	_, err := mustDecode(t, stored(t, recordJSON(widget, ""))).Edited(func(Object) runner.Edit {
		return func(content *unstructured.Unstructured) error {
			content.Object["spec"] = base64.StdEncoding.EncodeToString(noise)
			return nil
		}
	})
	assert.ErrorIs(t, err, errNoRoom)
}

func TestFilesOfTheCRDsFolderAreToldApart(t *testing.T) {
	rendered, err := Render("---\n# Source: app/charts/db/crds/a.yaml\n" + widget + "---\n" + widget +
		"---\n# Source: app/templates/crds/b.yaml\n" + widget)
	require.NoError(t, err)
	require.Len(t, rendered, 3)
	assert.Equal(t, []bool{true, true, false},
		[]bool{rendered[0].InstallOnly, rendered[1].InstallOnly, rendered[2].InstallOnly})
}

func TestAChartNamedCRDsIsNoCRDsFolder(t *testing.T) {
	for source, want := range map[string]bool{
		"crds/templates/a.yaml": false, "crds/charts/db/templates/a.yaml": false,
		"crds/crds/a.yaml": true, "crds/a.yaml": true,
	} {
		rendered, err := Render("# Source: " + source + "\n" + widget)
		require.NoError(t, err)
		assert.Equal(t, want, rendered[0].InstallOnly, source)
	}
}

func TestTheVersionOfATypedListIsNamedAndEdited(t *testing.T) {
	for _, items := range []string{"null", "[]", "[{apiVersion: example.com/v1, kind: Widget, metadata: {name: a}}]"} {
		list := "{apiVersion: example.com/v1alpha1, kind: WidgetList, items: " + items + "}"
		objects, err := objectsOf(list, false)
		require.NoError(t, err)
		assert.Contains(t, objects, Object{APIVersion: oldVersion, Kind: "Widget", List: true})

		edited, err := editManifest(list, false, bump)
		require.NoError(t, err)
		assert.NotContains(t, edited, oldVersion)
		rendered, err := Render(edited)
		require.NoError(t, err)
		assert.Len(t, rendered, len(objects)-1)
	}
}

func TestAListWithNullItemsHoldsNothing(t *testing.T) {
	objects, err := objectsOf("apiVersion: v1\nkind: List\nitems:\n", false)
	require.NoError(t, err)
	assert.Empty(t, objects)
}

// FuzzManifest holds every edit that is not refused to what Helm's own libraries read before and after it.
func FuzzManifest(f *testing.F) {
	for _, spelling := range spellings {
		f.Add("---" + spelling.document + "---" + bystander)
	}
	f.Add("{apiVersion: example.com/v1alpha1, kind: List}")
	f.Add("{apiVersion: example.com/v1alpha1, kind: WidgetList}")
	f.Fuzz(func(t *testing.T, manifest string) {
		var joined strings.Builder
		for marker, text := range documents(manifest) {
			joined.WriteString(marker + text)
		}
		require.Equal(t, manifest, joined.String())

		_, _ = editManifest(manifest, false, removeTarget) // it must only not panic
		edited, err := editManifest(manifest, false, bump)
		want, unreadable := asHelmReads(manifest)
		if err != nil || unreadable != nil {
			return
		}
		have, err := asHelmReads(edited)
		require.NoError(t, err)
		wantJSON, _ := json.Marshal(bumped(want))
		haveJSON, _ := json.Marshal(have)
		require.Equal(t, string(wantJSON), string(haveJSON))
	})
}

// FuzzRecord holds every edit that is not refused to changing only manifests in the JSON.
func FuzzRecord(f *testing.F) {
	f.Add([]byte(recordJSON(widget, widget)))
	f.Add(stored(f, recordJSON(widget, "")))
	f.Fuzz(func(t *testing.T, data []byte) {
		_, _ = decode(t, data) // it must only not panic
		record, err := decode(t, base64.StdEncoding.AppendEncode(nil, data))
		if err != nil {
			return
		}
		edited, err := record.Edited(bump)
		if err != nil || edited == nil {
			return
		}
		require.Equal(t, withoutManifests(t, record.json), withoutManifests(t, mustDecode(t, edited).json))
	})
}

func withoutManifests(t *testing.T, data []byte) (fields map[string]any) {
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	require.NoError(t, decoder.Decode(&fields))
	delete(fields, "manifest")
	hooks, _ := fields["hooks"].([]any)
	for _, hook := range hooks {
		if hook, ok := hook.(map[string]any); ok {
			delete(hook, "manifest")
		}
	}
	return fields
}
