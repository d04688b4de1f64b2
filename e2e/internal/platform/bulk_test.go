package platform_test

import (
	"runtime"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/cozystack/cozymigrate/e2e/internal/platform"
)

func TestTimesStopsItsCallerOnlyIfACallStopped(t *testing.T) {
	for stopAt, wantReturn := range map[int]bool{-1: true, 7: false} {
		var calls atomic.Int32
		returned, done := false, make(chan struct{})
		go func() {
			defer close(done)
			platform.Times(40, func(i int) {
				if calls.Add(1); i == stopAt {
					runtime.Goexit() // as t.Fatal does
				}
			})
			returned = true
		}()
		<-done
		assert.Equal(t, wantReturn, returned)
		assert.EqualValues(t, 40, calls.Load())
	}
}
