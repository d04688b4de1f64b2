package storageversion

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"golang.org/x/sync/semaphore"
)

func TestTerminalGetsABar(t *testing.T) {
	var m meter
	m.begin(0)
	m.expect(50, 50)
	m.done.Store(50)
	lines := make(chan string, 1000)
	s := &session{status: showing(func(line string) { lines <- line }), statusLine: semaphore.NewWeighted(1)}
	stop := s.show(t.Context(), "widgets", &m)

	last := <-lines
	assert.Regexp(t, `^\[={10} {10}\] 50/100 objects, \d+/s, \d+s left  widgets$`, last)
	stop()
	for len(lines) > 0 {
		last = <-lines
	}
	assert.Empty(t, last, "the bar is removed at the end")
}

type showing func(line string)

func (s showing) Status(line string) { s(line) }
