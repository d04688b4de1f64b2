package values

import (
	"context"
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestAnEditDoesNotWaitForYQOnceItsContextEnds(t *testing.T) {
	yqMutex.Lock() // An evaluation that does not end holds this too.
	defer yqMutex.Unlock()
	ctx, stop := context.WithCancelCause(t.Context())
	deadline := errors.New("the deadline came")
	go stop(deadline)
	_, err := Edit(ctx, []byte("a: 1"), ".a = 2", nil)
	assert.ErrorIs(t, err, deadline)
}
