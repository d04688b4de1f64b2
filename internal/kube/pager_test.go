package kube

import (
	"context"
	"testing"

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
