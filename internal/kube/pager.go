package kube

import (
	"cmp"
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

// Page is one page of a list.
type Page interface{ GetContinue() string }

// List is a page whose items are objects.
type List interface {
	Page
	runtime.Object
}

// Pager lists page by page. Pages have fewer items where the objects are large, and a list that outlives its snapshot
// goes on from the same place in a newer one.
type Pager[P Page] struct {
	List func(context.Context, metav1.ListOptions) (P, error)
	// Options are those of the next page. After a page, an empty Continue says that it was the last.
	Options metav1.ListOptions
	// MaxItems and WantedBytes bound how far pages grow. They default to the first page's limit, and to 2 MiB.
	MaxItems, WantedBytes int64
}

// Next reads one page.
func (p *Pager[P]) Next(ctx context.Context) (P, error) {
	opts := &p.Options
	opts.Limit = cmp.Or(opts.Limit, defaultPageItems)
	p.MaxItems = cmp.Or(p.MaxItems, opts.Limit)
	for {
		size := &pageSize{}
		if opts.Limit > 1 { // Some aggregated APIs ignore the limit, so the smallest page may have any size.
			size.limit = maxPageBytes
		}
		page, err := p.List(context.WithValue(ctx, pageKey{}, size), *opts)
		switch token := freshToken(err); {
		case errors.Is(err, ErrTooLarge) && opts.Limit > 1:
			opts.Limit = max(1, opts.Limit/8)
		case token != "" && token != opts.Continue:
			opts.Continue = token
		case err != nil:
			return page, err
		default:
			fitting := opts.Limit * cmp.Or(p.WantedBytes, wantedPageBytes) / int64(max(size.bytes, 1))
			opts.Continue, opts.Limit = page.GetContinue(), max(1, min(fitting, 2*opts.Limit, p.MaxItems))
			return page, nil
		}
	}
}

// Each visits every item of a list, and holds only one page at a time. Pages have up to opts.Limit items.
func Each[Item runtime.Object, L List](
	ctx context.Context, list func(context.Context, metav1.ListOptions) (L, error), opts metav1.ListOptions,
	visit func(Item) error,
) error {
	return eachPage(ctx, list, opts, func(page L) error { return eachItem(page, visit) })
}

// EachAhead is Each, but reads the next page while it visits one, and so holds two.
func EachAhead[Item runtime.Object, L List](
	ctx context.Context, list func(context.Context, metav1.ListOptions) (L, error), opts metav1.ListOptions,
	visit func(Item) error,
) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	pages := make(chan L)
	var listErr error
	go func() {
		defer close(pages)
		listErr = eachPage(ctx, list, opts, func(page L) error {
			select {
			case pages <- page:
				return nil
			case <-ctx.Done():
				return context.Cause(ctx)
			}
		})
	}()
	for page := range pages {
		if err := eachItem(page, visit); err != nil {
			return err
		}
	}
	return listErr
}

func eachPage[L List](
	ctx context.Context, list func(context.Context, metav1.ListOptions) (L, error), opts metav1.ListOptions,
	visit func(L) error,
) error {
	pager := Pager[L]{List: list, Options: opts}
	for {
		page, err := pager.Next(ctx)
		if err != nil {
			return err
		}
		if err := visit(page); err != nil || pager.Options.Continue == "" {
			return err
		}
	}
}

// eachItem visits a copy of each item, so that one that is kept does not pin its page.
func eachItem[Item runtime.Object](page List, visit func(Item) error) error {
	return meta.EachListItemWithAlloc(page, func(item runtime.Object) error { return visit(item.(Item)) })
}

// freshToken returns the continue token that the server offers in place of an expired one.
func freshToken(err error) string {
	if answer, ok := errors.AsType[*apierrors.StatusError](err); ok && apierrors.IsResourceExpired(err) {
		return answer.ErrStatus.Continue
	}
	return ""
}
