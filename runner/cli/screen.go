package cli

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"unicode/utf8"

	"sigs.k8s.io/yaml"

	"github.com/cozystack/cozymigrate/internal/console"
	"github.com/cozystack/cozymigrate/internal/text"
	"github.com/cozystack/cozymigrate/runner/internal/engine"
)

// show prints a result to stdout in the chosen format; draw makes the one for people.
func show[T any](a *app, result T, draw func(*screen, T)) (err error) {
	s := &screen{colour: console.IsTerminal(os.Stdout) && os.Getenv("NO_COLOR") == ""}
	switch a.output {
	case "json":
		encoder := json.NewEncoder(s)
		encoder.SetIndent("", "  ")
		err = encoder.Encode(result)
	case "yaml":
		var data []byte
		data, err = yaml.Marshal(result)
		s.Write(data)
	default:
		draw(s, result)
	}
	if err == nil {
		_, err = s.WriteTo(os.Stdout)
	}
	return err
}

// screen is text for a person.
type screen struct {
	bytes.Buffer
	colour bool
}

// style is an ANSI SGR code.
type style string

const (
	plain  style = ""
	bold   style = "1"
	faint  style = "2"
	red    style = "31"
	green  style = "32"
	yellow style = "33"
)

var outcomeStyles = map[engine.Outcome]style{
	engine.Done: green, engine.Planned: green, engine.Running: bold,
	engine.Pending: yellow, engine.NeverRun: yellow, engine.Failed: red, engine.Interrupted: red,
}

// paint is the only way that control characters get on the screen.
func (s *screen) paint(style style, words string) string {
	words = text.Clean(words, 4000)
	if !s.colour || style == plain {
		return words
	}
	return "\x1b[" + string(style) + "m" + words + "\x1b[0m"
}

func (s *screen) line(style style, format string, args ...any) {
	s.WriteString(s.paint(style, fmt.Sprintf(format, args...)) + "\n")
}

// section starts a paragraph.
func (s *screen) section(format string, args ...any) {
	if s.Len() > 0 {
		s.WriteByte('\n')
	}
	s.line(bold, format, args...)
}

// table aligns rows under a header, and colours the cells that are an outcome.
func (s *screen) table(rows [][]string) {
	widths := make([]int, len(rows[0]))
	for _, row := range rows {
		for i, cell := range row {
			widths[i] = max(widths[i], utf8.RuneCountInString(cell))
		}
	}
	for _, row := range rows {
		var line strings.Builder
		for i, cell := range row {
			line.WriteString(s.paint(outcomeStyles[engine.Outcome(cell)], cell))
			line.WriteString(strings.Repeat(" ", widths[i]-utf8.RuneCountInString(cell)+2))
		}
		s.WriteString(strings.TrimRight(line.String(), " ") + "\n")
	}
}
