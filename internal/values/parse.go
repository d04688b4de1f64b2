package values

import (
	"bytes"
	"errors"
	"fmt"
	"io"

	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
)

// A document beyond these limits is refused before anything expands its aliases.
const (
	maxBytes         = 512 << 10
	maxDepth         = 100
	maxNodes         = 100_000
	maxExpandedBytes = 4 << 20
)

// decode returns a file as UTF-8 with no byte-order mark, and the encoder that undoes that.
func decode(file []byte) ([]byte, *encoding.Encoder, error) {
	if len(file) > maxBytes {
		return nil, nil, fmt.Errorf("%w is larger than %d KiB", ErrDocument, maxBytes>>10)
	}
	charset := encoding.Nop
	switch {
	case bytes.HasPrefix(file, []byte("\xef\xbb\xbf")):
		charset = unicode.UTF8BOM
	case bytes.HasPrefix(file, []byte("\xff\xfe")):
		charset = unicode.UTF16(unicode.LittleEndian, unicode.ExpectBOM)
	case bytes.HasPrefix(file, []byte("\xfe\xff")):
		charset = unicode.UTF16(unicode.BigEndian, unicode.ExpectBOM)
	}
	text, err := charset.NewDecoder().Bytes(file)
	if err == nil && len(text) > 0 {
		again, encodeErr := charset.NewEncoder().Bytes(text)
		if encodeErr != nil || !bytes.Equal(again, file) || bytes.HasPrefix(text, []byte("\ufeff")) {
			err = errors.New("lossy")
		}
	}
	if err != nil {
		return nil, nil, fmt.Errorf("%w is not valid UTF-8 or UTF-16", ErrDocument)
	}
	return text, charset.NewEncoder(), nil
}

// parse returns the root node of each document.
func parse(text []byte) ([]*yaml.Node, error) {
	var roots []*yaml.Node
	var size expansion
	for decoder := yaml.NewDecoder(bytes.NewReader(text)); ; {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return roots, nil
		} else if err != nil {
			return nil, broken(err)
		}
		if err := size.add(&document, 0); err != nil {
			return nil, err
		}
		roots = append(roots, document.Content...)
	}
}

// expansion is the size of a file with its aliases expanded.
type expansion struct{ nodes, bytes int }

func (e *expansion) add(node *yaml.Node, depth int) error {
	e.nodes++
	e.bytes += len(node.Value)
	switch {
	case depth > maxDepth:
		return fmt.Errorf("%w is nested more than %d levels deep", ErrDocument, maxDepth)
	case e.nodes > maxNodes || e.bytes > maxExpandedBytes:
		return fmt.Errorf(
			"%w has more than %d nodes or %d MiB with its aliases expanded",
			ErrDocument,
			maxNodes,
			maxExpandedBytes>>20,
		)
	case node.Alias != nil:
		return e.add(node.Alias, depth)
	}
	for _, child := range node.Content {
		if err := e.add(child, depth+1); err != nil {
			return err
		}
	}
	return nil
}
