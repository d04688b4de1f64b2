package storageversion

import (
	"bufio"
	"fmt"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/semaphore"
	"golang.org/x/sys/unix"

	"github.com/cozystack/cozymigrate/internal/console"
)

func TestTerminalGetsABar(t *testing.T) {
	t.Setenv("TERM", "xterm")
	screen, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	require.NoError(t, err)
	defer screen.Close()
	require.NoError(t, unix.IoctlSetPointerInt(int(screen.Fd()), unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetInt(int(screen.Fd()), unix.TIOCGPTN)
	require.NoError(t, err)
	terminal, err := os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	require.NoError(t, err)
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
