package console

import (
	"context"
	"io"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/cozystack/cozymigrate/internal/text"
)

// Logger logs one printable line per record, for people.
func Logger(out io.Writer) *slog.Logger { return slog.New(handler{out: out}) }

type handler struct {
	out   io.Writer
	attrs []slog.Attr
}

func (handler) Enabled(_ context.Context, level slog.Level) bool { return level >= slog.LevelInfo }

func (h handler) WithGroup(string) slog.Handler { return h }

func (h handler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return handler{h.out, slices.Concat(h.attrs, attrs)}
}

func (h handler) Handle(_ context.Context, record slog.Record) error {
	words := []string{record.Time.Format(time.TimeOnly)}
	switch {
	case record.Level >= slog.LevelError:
		words = append(words, "error:")
	case record.Level >= slog.LevelWarn:
		words = append(words, "warning:")
	}
	words = append(words, record.Message)
	record = record.Clone()
	record.AddAttrs(h.attrs...)
	record.Attrs(func(attr slog.Attr) bool {
		words = append(words, attr.String())
		return true
	})
	_, err := io.WriteString(h.out, text.Clean(strings.Join(words, " "), 4000)+"\n")
	return err
}
