package values

import (
	"context"

	"golang.org/x/sync/semaphore"
)

// budget bounds the bytes of the documents being worked on, over the whole process. Parsed, a document takes over a
// hundred times its size.
var budget = semaphore.NewWeighted(maxBytes / 2)

// admit waits for a document's turn, and returns the function that ends it.
func admit(file []byte) (done func()) {
	size := int64(min(len(file), maxBytes/2))
	_ = budget.Acquire(context.Background(), size) // It fails only when its context ends.
	return func() { budget.Release(size) }
}
