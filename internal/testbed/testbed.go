// Package testbed runs real Kubernetes control planes on loopback, for tests, benchmarks and the demo.
package testbed

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
)

// T is the part of testing.TB that the testbed needs, so that the demo can stand in for a test.
type T interface {
	Helper()
	Fatalf(format string, args ...any)
	Logf(format string, args ...any)
	Cleanup(func())
	Context() context.Context
	TempDir() string
}

// patience is generous because many control planes share a small machine.
const patience = 2 * time.Minute

// Must stops t on an error.
func Must(t T, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

// Eventually polls until check returns nil, and stops t with the last error if it never does.
func Eventually(t T, what string, check func() error) {
	t.Helper()
	var last error
	const interval = 25 * time.Millisecond
	err := wait.PollUntilContextTimeout(t.Context(), interval, patience, true, func(context.Context) (bool, error) {
		last = check()
		return last == nil, nil
	})
	if err != nil {
		t.Fatalf("waiting for %s: %v", what, last)
	}
}
