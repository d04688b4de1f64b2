package lock_test

import (
	"errors"
	"log/slog"
	"runtime"
	"testing"
	"weak"

	"github.com/stretchr/testify/require"

	"github.com/cozystack/cozymigrate/internal/lock"
	"github.com/cozystack/cozymigrate/internal/testbed"
)

// A run takes a lock in each of thousands of tenants, and a lock holds on to the tenant's clients.
func TestALockThatWasFreedLeavesNothingInMemory(t *testing.T) {
	c := testbed.Start(t, testbed.Options{})
	held := lock.New(c.Client, "default", "test", slog.New(slog.DiscardHandler))
	held.PauseInDoubt = true
	require.NoError(t, held.Hold(t.Context(), held.Confirm))

	freed := weak.Make(held)
	testbed.Eventually(t, "the lock to be collected", func() error {
		if runtime.GC(); freed.Value() != nil {
			return errors.New("something refers to it")
		}
		return nil
	})
}
