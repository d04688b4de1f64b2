package values

import (
	"bytes"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
)

// source is a file's text, addressed as the YAML parser addresses it. Cuts are good guesses; the proof judges them.
type source struct {
	text   []byte
	starts []int // of each line, and then the end of the text
}

var (
	lineBreak      = regexp.MustCompile("\r\n|[\r\n\u0085\u2028\u2029]")
	documentMarker = regexp.MustCompile(`^(---|\.\.\.)(\s|$)`)
)

func newSource(text []byte) source {
	starts := []int{0}
	for _, match := range lineBreak.FindAllIndex(text, -1) {
		starts = append(starts, match[1])
	}
	return source{text, append(starts, len(text))}
}

func (s source) lines() int        { return len(s.starts) - 1 }
func (s source) line(i int) []byte { return s.text[s.starts[i]:s.starts[i+1]] }

func (s source) offset(node *yaml.Node) int {
	offset := s.starts[min(node.Line-1, s.lines())]
	for range node.Column - 1 {
		_, size := utf8.DecodeRune(s.text[offset:])
		offset += size
	}
	return offset
}

func (s source) without(start, end int) []byte { return slices.Concat(s.text[:start], s.text[end:]) }

// cutBlock removes the lines from an entry's key to its last line of content.
func (s source) cutBlock(e entry, wide bool) []byte {
	key, value := e.root.Content[e.index], e.root.Content[e.index+1]
	first, limit := min(key.Line, s.lines())-1, s.lines()
	if next := e.index + 2; next < len(e.root.Content) {
		limit = min(limit, e.root.Content[next].Line-1)
	}
	blockScalar := value.Style&(yaml.LiteralStyle|yaml.FoldedStyle) != 0
	last := first
	for i := first + 1; i < limit && !documentMarker.Match(s.line(i)); i++ {
		content := bytes.TrimLeft(s.line(i), " \t")
		indented := len(s.line(i))-len(content) >= key.Column
		if blank := len(bytes.TrimSpace(content)) == 0; wide || !blank && (content[0] != '#' || blockScalar && indented) {
			last = i
		}
	}
	return s.without(s.starts[first], s.starts[last+1])
}

// cutFlow removes an entry of a {flow: mapping}, as in JSON, and one comma.
func (s source) cutFlow(e entry) []byte {
	start := s.offset(e.root.Content[e.index])
	end, delimiter := s.scanFlow(start)
	switch {
	case delimiter < len(s.text) && s.text[delimiter] == ',':
		end = delimiter + 1
		if from, to, alone := s.ownLines(start, end); alone {
			return s.without(from, to)
		}
		return s.without(start, len(s.text)-len(bytes.TrimLeft(s.text[end:], " \t")))
	case e.index == 0:
		from, to, _ := s.ownLines(start, end)
		return s.without(from, to)
	}
	// The last entry takes the comma before it along.
	_, comma := s.scanFlow(s.offset(e.root.Content[e.index-2]))
	from, to, alone := s.ownLines(start, end)
	if comma >= from {
		return s.text
	}
	if !alone && len(bytes.Trim(s.text[comma+1:start], " \t")) == 0 {
		return s.without(comma, end)
	}
	return slices.Concat(s.text[:comma], s.text[comma+1:from], s.text[to:])
}

// ownLines widens a span to whole lines, if nothing else but a comment is on them.
func (s source) ownLines(start, end int) (from, to int, alone bool) {
	first, _ := slices.BinarySearch(s.starts, start+1)
	last, _ := slices.BinarySearch(s.starts, end)
	from, to = s.starts[first-1], s.starts[last]
	after := bytes.TrimSpace(s.text[end:to])
	if len(bytes.TrimSpace(s.text[from:start])) > 0 || len(after) > 0 && after[0] != '#' {
		return start, end, false
	}
	return from, to, true
}

// scanFlow finds where the flow entry at start ends, and the comma or brace that follows it.
func (s source) scanFlow(start int) (end, delimiter int) {
	depth, previous := 0, byte(',')
	end = start
	for i := start; i < len(s.text); i++ {
		switch c := s.text[i]; {
		case strings.IndexByte(" \t\r\n", c) >= 0:
			continue
		case c == '#' && i > end:
			for i+1 < len(s.text) && s.text[i+1] != '\n' && s.text[i+1] != '\r' {
				i++
			}
			continue
		case (c == '"' || c == '\'') && strings.IndexByte(`,:[{'`, previous) >= 0:
			for i++; i < len(s.text) && s.text[i] != c; i++ {
				if c == '"' && s.text[i] == '\\' {
					i++
				}
			}
			i = min(i, len(s.text)-1)
		case depth == 0 && (c == ',' || c == '}'):
			return end, i
		case c == '{' || c == '[':
			depth++
		case c == '}' || c == ']':
			depth--
		}
		previous, end = s.text[i], i+1
	}
	return end, len(s.text)
}
