package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"slices"
	"sync"
	"testing"
)

// stage has the methods of a test that the test kit calls.
type stage struct {
	testing.TB // It is nil, and only lends its private method.

	ctx context.Context
	log io.Writer

	mu       sync.Mutex
	cleanups []func()
	failure  error
}

// perform runs a test and then cleans up, however it ended.
func perform(ctx context.Context, log io.Writer, test func(testing.TB)) error {
	s := &stage{ctx: ctx, log: log}
	apart(func() { test(s) })
	for _, cleanup := range slices.Backward(s.cleanups) {
		apart(cleanup)
	}
	if s.failure != nil && ctx.Err() != nil {
		return errors.New("interrupted")
	}
	return s.failure
}

// apart gives a function a goroutine that Fatalf can end.
func apart(f func()) {
	var running sync.WaitGroup
	running.Go(f)
	running.Wait()
}

func (s *stage) Helper() {}

func (s *stage) Context() context.Context { return s.ctx }

func (s *stage) Logf(format string, args ...any) { fmt.Fprintf(s.log, format+"\n", args...) }

func (s *stage) Cleanup(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.cleanups = append(s.cleanups, f)
}

func (s *stage) Errorf(format string, args ...any) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.failure = errors.Join(s.failure, fmt.Errorf(format, args...))
}

func (s *stage) Fatalf(format string, args ...any) {
	s.Errorf(format, args...)
	runtime.Goexit()
}

func (s *stage) TempDir() string {
	dir, err := os.MkdirTemp("", "cozymigrate-test")
	if err != nil {
		s.Fatalf("%v", err)
	}
	s.Cleanup(func() { _ = os.RemoveAll(dir) }) // A leftover folder fails no test.
	return dir
}
