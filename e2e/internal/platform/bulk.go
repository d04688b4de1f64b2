package platform

import (
	"runtime"
	"sync/atomic"

	"golang.org/x/sync/errgroup"
)

// Times calls do with 0 to n-1, several at once, to fill a cluster quickly. A call that stops its test, as t.Fatal
// does, stops the caller too, which would otherwise go on with a cluster that is half filled.
func Times(n int, do func(i int)) {
	var group errgroup.Group
	var returned atomic.Int64
	group.SetLimit(16)
	for i := range n {
		group.Go(func() error {
			do(i)
			returned.Add(1)
			return nil
		})
	}
	_ = group.Wait() // do reports to its test
	if returned.Load() < int64(n) {
		runtime.Goexit()
	}
}
