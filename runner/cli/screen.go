package cli

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"strings"
	"syscall"
	"unicode/utf8"

	"github.com/cozystack/cozymigrate/internal/console"
	"github.com/cozystack/cozymigrate/internal/text"
	"github.com/cozystack/cozymigrate/runner/internal/apply"
	"github.com/cozystack/cozymigrate/runner/internal/history"
	"github.com/cozystack/cozymigrate/runner/internal/status"
)

// show prints a result in the chosen format; draw makes the one for people.
func show[T any](a *app, result T, draw func(*screen, T)) error {
	file, isFile := a.stdout.(*os.File)
	s := &screen{Writer: bufio.NewWriter(a.stdout)}
	s.colour = isFile && console.IsTerminal(file) && os.Getenv("NO_COLOR") == ""
	if format, found := formats[a.output]; !found {
		draw(s, result)
	} else if err := format.encode(s, result); err != nil {
		return err
	}
	if err := s.Flush(); !errors.Is(err, syscall.EPIPE) { // A reader such as head has seen all that it wants.
		return err
	}
	return nil
}

// screen is text for a person. The error of any write comes out of Flush.
type screen struct {
	*bufio.Writer
	colour, begun bool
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
	cyan   style = "36"
)

var outcomeStyles = map[apply.Outcome]style{
	apply.Done: green, apply.Planned: green, history.Running: bold,
	apply.Pending: yellow, status.NeverRun: yellow, status.Changed: yellow,
	apply.Failed: red, apply.Interrupted: red,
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
	s.put(s.paint(style, fmt.Sprintf(format, args...)))
}

func (s *screen) put(line string) {
	s.begun = true
	fmt.Fprintln(s, line)
}

// section starts a paragraph.
func (s *screen) section(format string, args ...any) {
	if s.begun {
		s.put("")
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
			line.WriteString(s.paint(outcomeStyles[apply.Outcome(cell)], cell))
			line.WriteString(strings.Repeat(" ", widths[i]-utf8.RuneCountInString(cell)+2))
		}
		s.put(strings.TrimRight(line.String(), " "))
	}
}
