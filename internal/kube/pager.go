package kube

import (
	"context"
	"errors"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

const (
	defaultPageItems = 500
	// Decoded, a page takes up to ten times its bytes.
	wantedPageBytes = 2 << 20
	maxPageBytes    = 4 * wantedPageBytes
)

type pageKey struct{}

// pageSize lets the transport stop reading a page that is too large, and tell how large a page was.
type pageSize struct {
	limit int64
	bytes int
}

// Each lists page by page, and holds only one page at a time. Pages have up to opts.Limit items, and fewer where the
// objects are large. A list that outlives its snapshot goes on from the same place in a newer one.
func Each[Item runtime.Object, List runtime.Object](
	ctx context.Context, list func(context.Context, metav1.ListOptions) (List, error), opts metav1.ListOptions,
	visit func(Item) error,
) error {
	if opts.Limit == 0 {
		opts.Limit = defaultPageItems
	}
	most := opts.Limit
	for {
		size := &pageSize{}
		if opts.Limit > 1 { // Some aggregated APIs ignore the limit, so the smallest page may have any size.
			size.limit = maxPageBytes
		}
		page, err := list(context.WithValue(ctx, pageKey{}, size), opts)
		if errors.Is(err, ErrTooLarge) && opts.Limit > 1 {
			opts.Limit = max(1, opts.Limit/8)
			continue
		}
		if token := freshToken(err); token != "" && token != opts.Continue {
			opts.Continue = token
			continue
		}
		if err != nil {
			return err
		}
		// With a copy of each item, one that is kept does not pin its page.
		err = meta.EachListItemWithAlloc(page, func(item runtime.Object) error { return visit(item.(Item)) })
		if err != nil {
			return err
		}
		position, err := meta.ListAccessor(page)
		if err != nil || position.GetContinue() == "" {
			return err
		}
		opts.Continue = position.GetContinue()
		fitting := opts.Limit * wantedPageBytes / int64(max(size.bytes, 1))
		opts.Limit = max(1, min(fitting, 4*opts.Limit, most))
	}
}

// freshToken returns the continue token that the server offers in place of an expired one.
func freshToken(err error) string {
	if answer, ok := errors.AsType[*apierrors.StatusError](err); ok && apierrors.IsResourceExpired(err) {
		return answer.ErrStatus.Continue
	}
	return ""
}
