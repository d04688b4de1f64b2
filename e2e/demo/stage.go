package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"

	"github.com/cozystack/cozymigrate/internal/testbed"
)

var errInterrupted = errors.New("interrupted; the clusters are gone")

// stage is to the demo what testing.T is to a test.
type stage struct {
	ctx      context.Context
	cleanups []func()
	failure  error
}

// perform runs a script and then cleans up, however it ended.
func perform(ctx context.Context, script func(testbed.T)) error {
	s := &stage{ctx: ctx}
	run(func() { script(s) })
	for _, cleanup := range slices.Backward(s.cleanups) {
		run(cleanup)
	}
	if s.failure != nil && ctx.Err() != nil {
		return errInterrupted
	}
	return s.failure
}

// run gives f a goroutine that Fatalf can end.
func run(f func()) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		f()
	}()
	<-done
}

func (s *stage) Helper()                  {}
func (s *stage) Context() context.Context { return s.ctx }
func (s *stage) Cleanup(f func())         { s.cleanups = append(s.cleanups, f) }

func (s *stage) Logf(format string, args ...any) { fmt.Fprintf(os.Stderr, format+"\n", args...) }

func (s *stage) Fatalf(format string, args ...any) {
	s.failure = errors.Join(s.failure, fmt.Errorf(format, args...))
	runtime.Goexit()
}

func (s *stage) TempDir() string {
	dir, err := os.MkdirTemp("", "cozymigrate-demo")
	testbed.Must(s, err)
	s.Cleanup(func() { testbed.Must(s, os.RemoveAll(dir)) })
	return dir
}
