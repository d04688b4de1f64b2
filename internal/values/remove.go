package values

import (
	"bytes"
	"encoding/json"
	"maps"
	"slices"

	"go.yaml.in/yaml/v3"
)

// maxCuts bounds the work on a file that repeats the key.
const maxCuts = 16

// Remove returns file without a top-level key, or file itself if it has none.
//
// It tries the least invasive edit first, and takes the first that Helm reads as the original minus the key.
func Remove(file []byte, key string) ([]byte, error) {
	defer admit(file)()
	return remove(file, key)
}

func remove(file []byte, key string) ([]byte, error) {
	text, encoder, err := decode(file)
	if err != nil {
		return nil, err
	}
	have, err := read(text)
	if err != nil {
		return nil, err
	}
	want := without(have, key)
	if same(have, want) {
		return file, nil
	}
	for _, edit := range []func() []byte{
		func() []byte { return cutEntries(text, key, false) },
		func() []byte { return cutEntries(text, key, true) },
		func() []byte { return cutEntries(inlineAliases(text, key), key, false) },
		func() []byte { return rewrite(text, `del(.[$key])`, key) },
		func() []byte { return rewrite(text, `explode(.) | del(.[$key])`, key) },
	} {
		if edited := edit(); reads(edited, want) && (json.Valid(edited) || !json.Valid(text)) {
			return encoder.Bytes(edited)
		}
	}
	return nil, errUnproven
}

func without(documents []Values, key string) (rest []Values) {
	for _, values := range documents {
		values = maps.Clone(values)
		delete(values, key)
		rest = append(rest, values)
	}
	return rest
}

// rewrite is the last resort, since yq lays the whole document out afresh.
func rewrite(text []byte, expression, key string) []byte {
	edited, err := evaluate(text, expression, map[string]string{"key": key})
	if err != nil {
		return text // which fails the proof
	}
	return edited
}

// entry is a top-level key's place in its document.
type entry struct {
	root  *yaml.Node
	index int // of the key in root.Content
}

func findEntry(text []byte, key string) (entry, bool) {
	roots, _ := parse(text) // text that no longer parses fails the proof
	for _, root := range roots {
		for i := 0; root.Kind == yaml.MappingNode && i < len(root.Content); i += 2 {
			if node := root.Content[i]; node.Kind == yaml.ScalarNode && node.Value == key {
				return entry{root, i}, true
			}
		}
	}
	return entry{}, false
}

// cutEntries removes each entry's own text. With wide, the blank and comment lines after it go too.
func cutEntries(text []byte, key string, wide bool) []byte {
	for range maxCuts {
		e, found := findEntry(text, key)
		if !found {
			break
		}
		if src := newSource(text); e.root.Style&yaml.FlowStyle != 0 {
			text = src.cutFlow(e)
		} else {
			text = src.cutBlock(e, wide)
		}
	}
	return text
}

// inlineAliases writes out the aliases of the entry's value, which are about to lose their anchor.
func inlineAliases(text []byte, key string) []byte {
	e, found := findEntry(text, key)
	if !found {
		return text
	}
	value := e.root.Content[e.index+1]
	literal, err := json.Marshal(value.Value)
	if value.Kind != yaml.ScalarNode || err != nil {
		return text
	}
	if value.Style == 0 {
		literal = []byte(value.Value)
	}
	var aliases []*yaml.Node
	var walk func(*yaml.Node)
	walk = func(node *yaml.Node) {
		if node.Alias == value {
			aliases = append(aliases, node)
		}
		for _, child := range node.Content {
			walk(child)
		}
	}
	walk(e.root)

	src := newSource(text)
	var out []byte
	copied := 0
	for _, alias := range aliases {
		start, name := src.offset(alias), []byte("*"+alias.Value)
		if start < copied || !bytes.HasPrefix(text[start:], name) {
			return text
		}
		out = append(append(out, text[copied:start]...), literal...)
		copied = start + len(name)
	}
	return slices.Concat(out, text[copied:])
}
