package yamlfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"sort"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// The limits of a file. Those of depth, values and expanded size count what its aliases stand for.
const (
	maxFileBytes       = 512 << 10
	maxDepth           = 100
	maxValues          = 100_000
	maxExpandedBytes   = 1 << 20
	maxSteps           = 200
	maxLists           = 20
	maxExpressionBytes = 16 << 10
)

const (
	nullTag  = "!!null"
	mergeTag = "!!merge"

	asBlock     = "write it on the next lines after |, as a block"
	notTemplate = "migrations are not Helm templates, so write the value itself; " +
		"for the release's namespace, write namespace: " + ownNamespace
)

// plainText returns a file as UTF-8 with Unix line ends and no byte-order mark.
func plainText(data []byte) []byte {
	// The decoders replace what is invalid, and the parser refuses it where there is no mark.
	data, _, _ = transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	return []byte(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(data)))
}

// parse returns a file's one document with its aliases and merge keys expanded, or nil after reporting why not.
func (r *reader) parse(data []byte) *yaml.Node {
	if len(data) > maxFileBytes {
		r.report(1, fmt.Sprintf("the file is larger than %d KiB", maxFileBytes>>10), "split it into several migrations")
		return nil
	}
	data = plainText(data)
	documents, err := decodeAll(data)
	switch {
	case err != nil:
		r.reportSyntax(data, err)
		return nil
	case len(documents) == 0:
		r.report(1, "the file is empty", "give it `steps`; a migration that does nothing has `steps: []`")
		return nil
	case len(documents) > 1:
		r.report(documents[1].Line, "a second YAML document starts here",
			"remove the --- and list its steps with the others, or move it to a file of its own")
		return nil
	}
	before := r.mistakes
	root := (&expansion{reader: r}).expand(documents[0], 0)
	if r.mistakes > before {
		return nil
	}
	return root
}

// decodeAll returns the first two documents that are not empty.
func decodeAll(data []byte) ([]*yaml.Node, error) {
	var roots []*yaml.Node
	for decoder := yaml.NewDecoder(bytes.NewReader(data)); len(roots) < 2; {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, err
		}
		if len(document.Content) > 0 && document.Content[0].Tag != nullTag {
			roots = append(roots, document.Content[0])
		}
	}
	return roots, nil
}

var syntaxPrefix = regexp.MustCompile(`^yaml: (line \d+: )?`)

func (r *reader) reportSyntax(data []byte, err error) {
	// The parser names the line where the enclosing block starts, or none. The line at fault is the last one of the
	// shortest beginning of the file that fails in the same way.
	lines := bytes.SplitAfter(data, []byte("\n"))
	at := sort.Search(len(lines)-1, func(i int) bool {
		_, other := decodeAll(bytes.Join(lines[:i+1], nil))
		return other != nil && other.Error() == err.Error()
	})

	cause := syntaxPrefix.ReplaceAllString(err.Error(), "")
	remedy := "check the indentation and the brackets; if this is an expression, " + asBlock
	switch line := string(lines[at]); {
	case strings.HasPrefix(cause, "unknown anchor"): // Its name may be a password that starts with a star.
		cause, remedy = "an alias names no anchor", "define the anchor above it, or put the text in quotes"
	case strings.Contains(cause, "max depth"):
		cause, remedy = fmt.Sprintf("it is nested more than %d levels deep", maxDepth), "flatten it"
	case strings.Contains(cause, "UTF-8") || strings.Contains(cause, "control characters"):
		remedy = "save the file as UTF-8 text"
		if i := slices.IndexFunc(lines[:at], func(line []byte) bool { return !utf8.Valid(line) }); i >= 0 {
			at = i // The parser reads on into the next lines, to find the rest of a character.
		}
	case strings.HasPrefix(line, "```"):
		remedy = "remove the lines of ``` that came with it from Markdown"
	case bytes.ContainsRune(bytes.Join(lines[max(at-1, 0):at+1], nil), '\u00a0'):
		remedy = "replace the no-break spaces on this line or the one above with plain ones"
	case strings.Contains(line, "{{"):
		remedy = notTemplate
	case strings.Contains(line[:len(line)-len(strings.TrimLeft(line, " \t"))], "\t"):
		remedy = "indent with spaces, not tabs"
	case strings.Contains(line, ": *."):
		remedy = `put the name in quotes, as in "*.example.com"`
	case strings.HasPrefix(cause, "mapping values are not allowed"):
		remedy = "check the indentation; if a text or an expression holds a colon, " + asBlock
	}
	r.report(at+1, "not valid YAML: "+cause, remedy)
}

// expansion copies a tree with its aliases resolved, and stops at the limits.
type expansion struct {
	*reader
	values, bytes int
	stopped       bool
}

func (e *expansion) expand(node *yaml.Node, depth int) *yaml.Node {
	e.values++
	e.bytes += len(node.Value)
	switch {
	case e.stopped:
	case depth > maxDepth:
		e.stopped = true
		e.report(node.Line, fmt.Sprintf("it is nested more than %d levels deep", maxDepth),
			"flatten it, and see that no anchor contains its own alias")
	case e.values > maxValues || e.bytes > maxExpandedBytes:
		e.stopped = true
		e.report(node.Line, fmt.Sprintf("with its aliases expanded, the file has more than %d values or %d MiB",
			maxValues, maxExpandedBytes>>20), "use fewer aliases, or split it into several migrations")
	}
	if e.stopped {
		return &yaml.Node{Kind: yaml.ScalarNode}
	}
	if node.Kind == yaml.AliasNode {
		return e.expand(node.Alias, depth+1)
	}
	if node.Style&yaml.TaggedStyle != 0 && !strings.HasPrefix(node.Tag, "!!") {
		// Otherwise the selector `!legacy` would be read as a tag on nothing.
		e.report(node.Line, "YAML takes a value that starts with ! for a tag", "put the value in quotes")
	}
	expanded := &yaml.Node{
		Kind: node.Kind, Style: node.Style &^ yaml.FlowStyle, Tag: node.Tag, Value: node.Value, Line: node.Line,
	}
	for _, child := range node.Content {
		expanded.Content = append(expanded.Content, e.expand(child, depth+1))
	}
	if node.Kind == yaml.MappingNode && !e.stopped {
		e.merge(expanded)
	}
	return expanded
}

// merge replaces a mapping's << keys with the entries that they bring. Its own keys win, and then the earlier ones.
func (e *expansion) merge(mapping *yaml.Node) {
	var own, sources []*yaml.Node
	lines := map[string]int{}
	for i := 0; i < len(mapping.Content); i += 2 {
		key, value := mapping.Content[i], mapping.Content[i+1]
		switch {
		case key.Kind != yaml.ScalarNode:
			e.report(key.Line, "a key is not text, as happens with {{ }}", notTemplate)
		case key.Tag == mergeTag && value.Kind == yaml.SequenceNode:
			sources = append(sources, value.Content...)
		case key.Tag == mergeTag:
			sources = append(sources, value)
		case lines[key.Value] > 0:
			e.report(key.Line, fmt.Sprintf("%q is given twice, first on line %d", key.Value, lines[key.Value]),
				"remove one, or start a new step with a dash")
		default:
			lines[key.Value], own = key.Line, append(own, key, value)
		}
	}
	for _, source := range sources {
		if source.Kind != yaml.MappingNode {
			e.report(mapping.Line, "<< takes a mapping, or a list of them", "give it an alias of one, as in <<: *apps")
			continue
		}
		for i := 0; i < len(source.Content); i += 2 {
			if key := source.Content[i]; lines[key.Value] == 0 {
				lines[key.Value], own = key.Line, append(own, key, source.Content[i+1])
			}
		}
	}
	mapping.Content = own
}
