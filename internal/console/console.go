// Package console writes logs and progress to standard error.
package console

import (
	"fmt"
	"io"
	"os"
	"sync"

	"golang.org/x/term"
)

// Console is a stream of lines. On a terminal it keeps a status line below them.
type Console struct {
	out      *os.File
	terminal bool

	mu     sync.Mutex
	status string
}

// New returns a console on out. With plain, it never treats out as a terminal.
func New(out *os.File, plain bool) *Console {
	return &Console{out: out, terminal: !plain && IsTerminal(out)}
}

// IsTerminal tells whether a person is watching f.
func IsTerminal(f *os.File) bool {
	return term.IsTerminal(int(f.Fd())) && os.Getenv("TERM") != "dumb"
}

// Terminal tells whether Status shows anything.
func (c *Console) Terminal() bool { return c.terminal }

// Write writes whole lines above the status line.
func (c *Console) Write(lines []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.status == "" {
		return c.out.Write(lines)
	}
	_, err := fmt.Fprintf(c.out, "%s%s%s", eraseLine, lines, c.status)
	return len(lines), err
}

const eraseLine = "\r\x1b[K"

// Status replaces the status line; "" removes it.
func (c *Console) Status(line string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.terminal || line == c.status {
		return
	}
	// A line that wraps could not be erased.
	if width, _, err := term.GetSize(int(c.out.Fd())); err == nil && width > 0 && len([]rune(line)) >= width {
		line = string([]rune(line)[:width-1])
	}
	c.status = line
	_, _ = io.WriteString(c.out, eraseLine+line) // there is nowhere to report a broken stderr
}
