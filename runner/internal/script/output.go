package script

import (
	"bytes"
	"log/slog"
)

const maxLine = 3000

// lineLogger streams a script's output into the log, a line at a time.
type lineLogger struct {
	log  *slog.Logger
	line []byte
}

func (l *lineLogger) Write(p []byte) (int, error) {
	for _, b := range p {
		if b != '\n' {
			l.line = append(l.line, b)
		}
		if b == '\n' || len(l.line) == maxLine {
			l.flush()
		}
	}
	return len(p), nil
}

func (l *lineLogger) flush() {
	if line := bytes.TrimRight(l.line, "\r"); len(line) > 0 {
		l.log.Info("output", "line", string(line))
	}
	l.line = l.line[:0]
}
