package apply_test

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/cozystack/cozymigrate/runner"
	"github.com/cozystack/cozymigrate/runner/internal/apply"
)

// TestAStreamReportsAllThatItApplied has a stream of several batches, in which each change takes a second.
func TestAStreamReportsAllThatItApplied(t *testing.T) {
	const length, never = 5500, -1
	for name, c := range map[string]struct {
		listFails, listPanics, changeFails int
		timeout                            time.Duration
		failure                            string
		complete                           bool
	}{
		"to its end":        {never, never, never, time.Hour, "", true},
		"the list fails":    {2500, never, never, time.Hour, "no list", false},
		"the list panics":   {never, 2500, never, time.Hour, "a bug", false},
		"a change fails":    {never, never, 1500, time.Hour, "no change", false},
		"the time runs out": {never, never, never, 400*time.Second + time.Millisecond, "", false},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var done [length]atomic.Bool
				var applied atomic.Int64
				change := func(i int) runner.Change {
					return runner.Change{Subject: thing(fmt.Sprint(i)), Action: "do", Apply: func(context.Context) error {
						if time.Sleep(time.Second); i == c.changeFails {
							return errors.New("no change")
						}
						assert.False(t, done[i].Swap(true), "applied twice")
						applied.Add(1)
						return nil
					}}
				}
				list := func(yield func(runner.Change, error) bool) {
					for i := range length {
						if done[i].Load() {
							continue
						}
						switch {
						case i == c.listPanics:
							panic("a bug")
						case i == c.listFails:
							yield(runner.Change{}, errors.New("no list"))
							return
						case !yield(change(i), nil):
							return
						}
					}
				}
				stream := func(context.Context) iter.Seq2[runner.Change, error] { return list }
				ctx, cancel := context.WithTimeoutCause(t.Context(), c.timeout, apply.ErrDeadline)
				defer cancel()

				result, err := apply.Run(ctx, new(world).job(func() changes { return changes{{Stream: stream}} }))
				if c.failure != "" {
					assert.ErrorContains(t, err, c.failure)
				} else {
					assert.NoError(t, err)
					assert.Equal(t, length, result.Counts.Done+result.Counts.Pending)
				}
				assert.NotZero(t, result.Counts.Done)
				assert.EqualValues(t, applied.Load(), result.Counts.Done)
				assert.Equal(t, c.complete, result.Counts.Done == length)
			})
		})
	}
}
