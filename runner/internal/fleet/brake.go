package fleet

import (
	"context"
	"errors"
	"sync"
)

var errBrakeOn = errors.New("the brake is on")

// brake hands out turns to write. At first there is one. Each tenant that takes its changes well adds another, and
// each that is left worse off brings it back to one.
type brake struct {
	maxWidth int
	// spent tells that no further tenant may be put at risk.
	spent func() bool

	mu           sync.Mutex
	width, taken int
	// changed is closed when a turn is given back.
	changed chan struct{}
}

func newBrake(maxWidth int, spent func() bool) *brake {
	return &brake{maxWidth: maxWidth, spent: spent, width: 1, changed: make(chan struct{})}
}

// try takes a turn if one is free. An exempt tenant gets one even when the budget is spent.
// Without a turn, it returns a channel that tells when to try again.
func (b *brake) try(exempt bool) (retry <-chan struct{}, err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !exempt && b.spent() {
		return nil, errBrakeOn
	}
	if b.taken >= b.width {
		return b.changed, nil
	}
	b.taken++
	return nil, nil
}

// await waits for a turn.
func (b *brake) await(ctx context.Context, exempt bool) error {
	for {
		retry, err := b.try(exempt)
		if retry == nil {
			return err
		}
		select {
		case <-retry:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// lesson is what a turn has shown about the migration.
type lesson int

const (
	nothing lesson = iota
	harmless
	harmful
)

// release gives a turn back.
func (b *brake) release(learned lesson) {
	b.mu.Lock()
	defer b.mu.Unlock()
	switch b.taken--; learned {
	case harmless:
		b.width = min(b.width+1, b.maxWidth)
	case harmful:
		b.width = 1
	}
	close(b.changed)
	b.changed = make(chan struct{})
}
