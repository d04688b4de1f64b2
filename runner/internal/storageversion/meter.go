package storageversion

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cozystack/cozymigrate/internal/kube"
)

const (
	drawEvery = 200 * time.Millisecond
	logEvery  = 3 * time.Second
	barWidth  = 20
)

// meter counts the objects of one pass.
type meter struct {
	started time.Time
	// earlier is how many objects previous runs wrote; the others count this run's.
	earlier, listed int64
	done, total     atomic.Int64
}

func (m *meter) begin(earlier int64) { m.started, m.earlier = time.Now(), earlier }

func (m *meter) expect(listed int, remaining int64) {
	m.listed += int64(listed)
	m.total.Store(m.listed + remaining)
}

func (m *meter) read() reading {
	done := m.done.Load()
	return reading{m.earlier + done, m.earlier + m.total.Load(), float64(done) / time.Since(m.started).Seconds()}
}

type reading struct {
	done, total int64
	perSecond   float64
}

func (r reading) String() string {
	line := fmt.Sprintf("%d/%d objects, %.0f/s", r.done, r.total, r.perSecond)
	if r.perSecond > 0 && r.total > r.done {
		left := time.Duration(float64(r.total-r.done) / r.perSecond * float64(time.Second))
		line += fmt.Sprintf(", %s left", max(left.Round(time.Second), time.Second))
	}
	return line
}

func (r reading) bar() string {
	full := int(min(barWidth*r.done/max(r.total, 1), barWidth))
	return "[" + strings.Repeat("=", full) + strings.Repeat(" ", barWidth-full) + "]"
}

// show reports on a meter until stop is called: by a bar on a terminal, or else by log lines.
func (s *session) show(ctx context.Context, name string, m *meter) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var showing sync.WaitGroup
	showing.Go(func() {
		if s.status == nil {
			for kube.Sleep(ctx, logEvery) == nil {
				now := m.read()
				s.log.Info("rewriting", "resource", name, "done", now.done, "total", now.total,
					"perSecond", int(now.perSecond))
			}
			return
		}
		// There is one status line, so passes take turns.
		if s.statusLine.Acquire(ctx, 1) != nil {
			return
		}
		defer s.statusLine.Release(1)
		defer s.status.Status("")
		for kube.Sleep(ctx, drawEvery) == nil {
			now := m.read()
			s.status.Status(fmt.Sprintf("%s %s  %s", now.bar(), now, name))
		}
	})
	return func() {
		cancel()
		showing.Wait()
	}
}
