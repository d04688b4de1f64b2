// Package preview gives a dry run a picture of the cluster in which its planned changes are made.
package preview

import "context"

type reportKey struct{}

// Begin lets the writes made with the returned context go into the picture.
// unchecked is told of each question that the server could not be asked.
func Begin(ctx context.Context, unchecked func(what string)) context.Context {
	return context.WithValue(ctx, reportKey{}, unchecked)
}
