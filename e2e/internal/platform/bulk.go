package platform

import "golang.org/x/sync/errgroup"

// Times calls do with 0 to n-1, several at once, to fill a cluster quickly.
func Times(n int, do func(i int)) {
	var group errgroup.Group
	group.SetLimit(16)
	for i := range n {
		group.Go(func() error {
			do(i)
			return nil
		})
	}
	_ = group.Wait() // do reports to its test
}
