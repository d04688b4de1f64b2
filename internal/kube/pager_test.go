package kube

import (
	"context"
	"errors"
	"strconv"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestPagesFollowTheSizeOfTheirObjects(t *testing.T) {
	for _, tc := range []struct{ limit, bytes, want int64 }{
		{8, 8 << 10, 16},
		{256, 256 << 10, 500},
		{8, 8 * 256 << 10, 4},
		{1, 3 << 20, 1},
		{8, 0, 16},
	} {
		pager := Pager[*metav1.List]{Options: metav1.ListOptions{Limit: tc.limit}, MaxItems: 500, WantedBytes: 1 << 20}
		pager.List = func(ctx context.Context, _ metav1.ListOptions) (*metav1.List, error) {
			ctx.Value(pageKey{}).(*pageSize).bytes = int(tc.bytes)
			return &metav1.List{ListMeta: metav1.ListMeta{Continue: "next"}}, nil
		}
		_, err := pager.Next(t.Context())
		require.NoError(t, err)
		assert.Equal(t, metav1.ListOptions{Limit: tc.want, Continue: "next"}, pager.Options, "%+v", tc)
	}
}

// numberedPages lists pages of one item each, named by its number, and fails at the page after the last.
func numberedPages(
	last int, asked chan<- int, failure error,
) func(context.Context, metav1.ListOptions) (*metav1.PartialObjectMetadataList, error) {
	return func(_ context.Context, opts metav1.ListOptions) (*metav1.PartialObjectMetadataList, error) {
		n := len(opts.Continue)
		if asked <- n; n > last {
			return nil, failure
		}
		page := &metav1.PartialObjectMetadataList{Items: make([]metav1.PartialObjectMetadata, 1)}
		if page.Items[0].Name = strconv.Itoa(n); n < last || failure != nil {
			page.Continue = opts.Continue + "x"
		}
		return page, nil
	}
}

func TestEachAheadReadsOnePageAheadAndKeepsTheOrder(t *testing.T) {
	const last = 3
	for _, failure := range []error{nil, errors.New("the server went away")} {
		asked := make(chan int, last+2)
		var names []string
		err := EachAhead(t.Context(), numberedPages(last, asked, failure), metav1.ListOptions{},
			func(item *metav1.PartialObjectMetadata) error {
				if len(names) == 0 {
					assert.Equal(t, []int{0, 1}, []int{<-asked, <-asked})
					assert.Empty(t, asked)
				}
				names = append(names, item.Name)
				return nil
			})
		assert.Equal(t, failure, err)
		assert.Equal(t, []string{"0", "1", "2", "3"}, names)
	}
}

func TestEachAheadLeavesNothingRunningWhenTheVisitFails(t *testing.T) {
	synctest.Test(t, func(t *testing.T) { // It fails if a goroutine stays blocked.
		enough := errors.New("enough")
		err := EachAhead(context.Background(), numberedPages(9, make(chan int, 10), nil), metav1.ListOptions{},
			func(*metav1.PartialObjectMetadata) error { return enough })
		assert.Equal(t, enough, err)
	})
}
