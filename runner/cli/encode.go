package cli

import (
	"bytes"
	"encoding/json"
	"io"
	"regexp"
	"slices"

	"sigs.k8s.io/yaml"

	"github.com/cozystack/cozymigrate/runner/internal/apply"
	"github.com/cozystack/cozymigrate/runner/internal/engine"
	"github.com/cozystack/cozymigrate/runner/internal/history"
)

// longList is a list that is encoded one element at a time, so that a large result is never in memory twice.
type longList struct {
	length  int
	element func(int) any
}

func newLongList[T any](elements []T) longList {
	return longList{len(elements), func(i int) any { return &elements[i] }}
}

// hollow returns a copy of a result in which the long lists are empty, and those lists in order.
func hollow(result any) (any, []longList) {
	switch r := result.(type) {
	case apply.Result:
		lists := []longList{newLongList(r.Changes)}
		r.Changes = []apply.Item{}
		return r, lists
	case *engine.Report:
		var lists []longList
		report := *r
		report.Migrations = slices.Clone(r.Migrations)
		for i, m := range r.Migrations {
			lists, report.Migrations[i].Changes = append(lists, newLongList(m.Changes)), []apply.Item{}
		}
		return report, lists
	case *engine.History:
		h := *r
		h.Notes = []history.Note{}
		return h, []longList{newLongList(r.Notes)}
	}
	return result, nil
}

// format is a way to encode results.
type format struct {
	marshal func(any) ([]byte, error)
	// hole matches an emptied list, up to the end of its brackets. Its first group is the line's indentation.
	hole *regexp.Regexp
	// fill writes what takes the place of a hole's " []".
	fill func(out io.Writer, indent string, list longList) error
}

var formats = map[string]format{
	"json": {marshalJSON, regexp.MustCompile(`(?m)^( *)"(?:changes|notes)": \[\]`), fillJSON},
	"yaml": {yaml.Marshal, regexp.MustCompile(`(?m)^([ -]*)(?:changes|notes): \[\]$`), fillYAML},
}

// encode writes a result. Errors of out are left for its owner to find.
func (f format) encode(out io.Writer, result any) error {
	shell, lists := hollow(result)
	data, err := f.marshal(shell)
	holes := f.hole.FindAllSubmatchIndex(data, -1)
	if err == nil && len(holes) != len(lists) { // Something else looks like a hole.
		holes = nil
		data, err = f.marshal(result)
	}
	if err != nil {
		return err
	}
	written := 0
	for i, hole := range holes {
		if lists[i].length == 0 {
			continue
		}
		_, _ = out.Write(data[written : hole[1]-len(" []")])
		if err := f.fill(out, string(bytes.Repeat([]byte(" "), hole[3]-hole[2])), lists[i]); err != nil {
			return err
		}
		written = hole[1]
	}
	_, _ = out.Write(data[written:])
	return nil
}

func marshalJSON(value any) ([]byte, error) {
	data, err := json.MarshalIndent(value, "", "  ")
	return append(data, '\n'), err
}

func fillJSON(out io.Writer, indent string, list longList) error {
	separator := " ["
	for i := range list.length {
		data, err := json.MarshalIndent(list.element(i), indent+"  ", "  ")
		if err != nil {
			return err
		}
		_, _ = io.WriteString(out, separator+"\n"+indent+"  "+string(data))
		separator = ","
	}
	_, _ = io.WriteString(out, "\n"+indent+"]")
	return nil
}

func fillYAML(out io.Writer, indent string, list longList) error {
	for i := range list.length {
		data, err := yaml.Marshal([]any{list.element(i)})
		if err != nil {
			return err
		}
		for line := range bytes.Lines(data) {
			_, _ = io.WriteString(out, "\n"+indent+string(bytes.TrimSuffix(line, []byte("\n"))))
		}
	}
	return nil
}
