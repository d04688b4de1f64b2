// Package editor_test holds the editor of values documents to its promise, with Helm's own reader as the judge.
package editor_test

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"
	"helm.sh/helm/v3/pkg/chartutil"

	"github.com/cozystack/cozymigrate/internal/values"
)

const key = "storageClass"

func utf16(s string) string {
	encoded, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(s)
	return encoded
}

var exactCases = []struct{ name, in, want string }{
	{"absent", "a:   1\nnodeGroups: {md0: {storageClass: x}}\n", "a:   1\nnodeGroups: {md0: {storageClass: x}}\n"},
	{"empty", "", ""},
	{"only entry", "storageClass: x\n", ""},
	{"comments and blank lines",
		"# top\n\na:    1 # one\n\n# class\nstorageClass: x # own\n\n# next\nb: >\n  folded\n\n  text\n",
		"# top\n\na:    1 # one\n\n# class\n\n# next\nb: >\n  folded\n\n  text\n"},
	{"nested key stays",
		"nodeGroups:\n    md0:\n        storageClass: y\nstorageClass: x\n",
		"nodeGroups:\n    md0:\n        storageClass: y\n"},
	{"key in a block scalar", "a: |\n  storageClass: y\nstorageClass: x\n", "a: |\n  storageClass: y\n"},
	{"long integers and YAML 1.1",
		"id: 1234567890123456789\nstorageClass: x\non: yes\nmode: 0755\n",
		"id: 1234567890123456789\non: yes\nmode: 0755\n"},
	{"anchors elsewhere", "base: &b {cpu: 1}\nstorageClass: x\nmd0:\n  <<: *b\n", "base: &b {cpu: 1}\nmd0:\n  <<: *b\n"},
	{"anchored value",
		"storageClass: &sc fast\n\nmd0:\n    storageClass: *sc  # same\n",
		"\nmd0:\n    storageClass: fast  # same\n"},
	{"aliased value", "a: &sc fast\nstorageClass: *sc\n", "a: &sc fast\n"},
	{"mapping value", "storageClass:\n  # inner\n  name: x\n# outer\nb: 1\n", "# outer\nb: 1\n"},
	{"list value", "storageClass:\n- x\n- y\nb: 1\n", "b: 1\n"},
	{"block value", "storageClass: |\n  x\n  # text\n# comment\nb: 1\n", "# comment\nb: 1\n"},
	{"after kept newlines", "a: |+\n  x\nstorageClass: x\n\nb: 1\n", "a: |+\n  x\nb: 1\n"},
	{"null", "storageClass:\nb: 1\n", "b: 1\n"},
	{"quoted key", "'storageClass' : x\nb: 1", "b: 1"},
	{"explicit key", "? storageClass\n: x\nb: 1\n", "b: 1\n"},
	{"repeated", "storageClass: x\nb: 1\nstorageClass: y\n", "b: 1\n"},
	{"indented", "  a: 1\n  storageClass: x\n  b: 2\n", "  a: 1\n  b: 2\n"},
	{"no final newline", "a: 1\nstorageClass: x", "a: 1\n"},
	{"markers", "%YAML 1.1\n---\na: 1\nstorageClass: x\n...\n", "%YAML 1.1\n---\na: 1\n...\n"},
	{"two documents", "a: 1\nstorageClass: x\n---\nb: 1\nstorageClass: y\n", "a: 1\n---\nb: 1\n"},
	{"CRLF", "a: 1\r\nstorageClass: x\r\nb: 2\r\n", "a: 1\r\nb: 2\r\n"},
	{"CR", "a: 1\rstorageClass: x\rb: 2\r", "a: 1\rb: 2\r"},
	{"BOM", "\ufeffstorageClass: x\nb: é\n", "\ufeffb: é\n"},
	{"UTF-16", utf16("a: é\r\nstorageClass: x\r\n"), utf16("a: é\r\n")},
	{"JSON first", `{"storageClass":"x","a":1234567890123456789}`, `{"a":1234567890123456789}`},
	{"JSON middle", `{"é": "},", "storageClass": {"a": [",", "\"}"]}, "b": 2}`, `{"é": "},", "b": 2}`},
	{"JSON last", `{"a": 1, "storageClass": "x"}`, `{"a": 1}`},
	{"JSON only", `{"storageClass": "x"}`, `{}`},
	{"JSON lines", "{\n\t\"storageClass\": \"x\",\n\t\"a\": 1\n}\n", "{\n\t\"a\": 1\n}\n"},
	{"JSON lines, last", "{\r\n    \"a\": 1,\r\n    \"storageClass\": \"x\"\r\n}", "{\r\n    \"a\": 1\r\n}"},
	{"JSON escaped key", `{"storage\u0043lass": "x", "a": 1}`, `{"a": 1}`},
	{"flow", "{a: it's, storageClass: 'x,''y', b: 2} # end\n", "{a: it's, b: 2} # end\n"},
}

func TestRemoveChangesOnlyTheEntry(t *testing.T) {
	for _, c := range exactCases {
		t.Run(c.name, func(t *testing.T) {
			got, err := values.Remove([]byte(c.in), key)
			require.NoError(t, err)
			assert.Equal(t, c.want, string(got))
		})
	}
}

func TestRemoveKeepsTheOtherValuesWhenLinesAreNotEnough(t *testing.T) {
	for _, in := range []string{
		"defaults: &d {storageClass: x, id: 1234567890123456789}\n<<: *d\nb: yes\n",
		"defaults: &d {storageClass: x}\n<<: *d\nstorageClass: y\n",
		"storageClass: x\n---\nb: 1\n",
		"storageClass: &sc {name: x}\nmd0: *sc\n",
	} {
		assert.True(t, checkRemove(t, []byte(in)), in)
	}
}

func TestRefusalsNameTheCauseAndQuoteNothing(t *testing.T) {
	bomb := "a0: &a0 [hunter2, hunter2]\n"
	for i := 1; i < 60; i++ {
		bomb += fmt.Sprintf("a%d: &a%[1]d [*a%d, *a%[2]d]\n", i, i-1)
	}
	for _, c := range []struct{ in, want string }{
		{"a: 1\nb: [hunter2\nc: }\n", "near line"},
		{"a: *hunter2\n", "not a YAML mapping"},
		{"hunter2", "not a YAML mapping"},
		{"- hunter2\n", "not a YAML mapping"},
		{"a: !!int hunter2\n", "not a YAML mapping"},
		{"a: 1\n---\n[hunter2\n", "near line"},
		{"a: &a [*a]\n", "nested more than 100"},
		{"a: " + strings.Repeat("[", 200) + strings.Repeat("]", 200), "nested more than 100"},
		{"a: " + strings.Repeat("[", 200_000), "document is not"},
		{"a: " + strings.Repeat("x", 512<<10), "larger than 512 KiB"},
		{bomb, "aliases expanded"},
		{"a: &a " + strings.Repeat("x", 400_000) + "\nb: [" + strings.Repeat("*a,", 1000) + "]", "aliases expanded"},
		{"\xff\xfea", "UTF-16"},
	} {
		_, err := values.Remove([]byte(c.in), key)
		require.ErrorIs(t, err, values.ErrDocument, c.want)
		assert.ErrorContains(t, err, c.want)
		assert.NotContains(t, err.Error(), "hunter2")
	}
}

// checkRemove holds Remove to its promise, with Helm alone as the judge. It tells whether Remove succeeded.
func checkRemove(t *testing.T, in []byte) bool {
	t.Helper()
	out, err := values.Remove(in, key)
	if err != nil {
		require.ErrorIs(t, err, values.ErrDocument)
		return false
	}
	want, err := chartutil.ReadValues(in)
	require.NoError(t, err, "accepted what Helm refuses: %q", in)
	got, err := chartutil.ReadValues(out)
	require.NoError(t, err)
	delete(want, key)
	require.Equal(t, want, got, "%q became %q", in, out)
	require.True(t, json.Valid(out) || !json.Valid(in), "%q is no longer JSON", out)
	return true
}

func TestRemoveOnRandomDocuments(t *testing.T) {
	random := rand.New(rand.NewPCG(36, 37))
	pick := func(options ...string) string { return options[random.IntN(len(options))] }
	value := func() string {
		return pick(" x", " 1234567890123456789", " yes # why", " 'a: b'", " \"multi\n  line\"", "", " ~",
			" [1,\n  2]", " {storageClass: y}", " |\n  text\n  # more", " >-\n  folded\n\n  text",
			"\n  storageClass: y", "\n- 1\n- 2", "\n  <<: *base", " *base", " 日本語")
	}
	for range 2000 {
		before, after := pick("", "---\n", "# head\n")+"base: &base {a: 1}\n", pick("", "\n", "# note\n")
		for i := range random.IntN(4) {
			before += fmt.Sprintf("a%d:%s\n%s", i, value(), pick("", "\n", "# note\n"))
		}
		for i := range random.IntN(4) {
			after += fmt.Sprintf("b%d:%s\n%s", i, value(), pick("", "\n", "# note\n"))
		}
		newline := pick("\n", "\r\n")
		in := []byte(strings.ReplaceAll(before+pick(key, `"`+key+`"`)+":"+value()+"\n"+after, "\n", newline))
		require.True(t, checkRemove(t, in), "refused %q", in)
		out, _ := values.Remove(in, key)
		require.Equal(t, strings.ReplaceAll(before+after, "\n", newline), string(out))

		// The same document, damaged at random, is either refused or edited right.
		in[random.IntN(len(in))] = pick(" ", ":", "#", "\n", "\"", "&", "*", "{", "-", "\t")[0]
		checkRemove(t, in)
	}
}

func FuzzRemove(f *testing.F) {
	for _, c := range exactCases {
		f.Add([]byte(c.in))
	}
	f.Fuzz(func(t *testing.T, in []byte) { checkRemove(t, in) })
}

func TestEdit(t *testing.T) {
	vars := map[string]string{"v": `yes" | .b = "1`}
	for _, c := range []struct{ name, in, expression, want string }{
		{"variables stay text", "a: 1 # one\n", ".a = $v", "a: \"yes\\\" | .b = \\\"1\" # one\n"},
		{"no change keeps the bytes", "a:     1\n", ".a = 1", "a:     1\n"},
		{"a removal keeps the layout", "a:     1\n\nb: 2\n", "del(.b)", "a:     1\n\n"},
		{"JSON stays JSON", `{"a":1234567890123456789}`, ".b = 2", "{\n  \"a\": 1234567890123456789,\n  \"b\": 2\n}\n"},
		{"empty", "", ".a = 1", "a: 1\n"},
	} {
		got, err := values.Edit(t.Context(), []byte(c.in), c.expression, vars)
		require.NoError(t, err, c.name)
		assert.Equal(t, c.want, string(got), c.name)
	}
	_, err := values.Edit(t.Context(), []byte("a: 1"), ".a = (", nil)
	require.Error(t, err)
	assert.NotErrorIs(t, err, values.ErrDocument, "a bad expression is the author's fault")
	_, err = values.Edit(t.Context(), []byte("a: 1"), `.a = load_str("editor_test.go")`, nil)
	assert.Error(t, err)
}
