package storageversion

import (
	"bufio"
	"testing"

	"github.com/creack/pty"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/semaphore"

	"github.com/cozystack/cozymigrate/internal/console"
)

func TestTerminalGetsABar(t *testing.T) {
	t.Setenv("TERM", "xterm")
	screen, terminal, err := pty.Open()
	require.NoError(t, err)
	defer screen.Close()
	defer terminal.Close()

	var m meter
	m.begin(0)
	m.expect(50, 50)
	m.done.Store(50)
	s := &session{Options: Options{Console: console.New(terminal, false)}, statusLine: semaphore.NewWeighted(1)}
	defer s.show(t.Context(), "widgets.", &m)()

	line, err := bufio.NewReader(screen).ReadString('.')
	require.NoError(t, err)
	assert.Regexp(t, `\[={10} {10}\] 50/100 objects, \d+/s, \d+s left  widgets`, line)
}
