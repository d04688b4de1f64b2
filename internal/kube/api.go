package kube

import (
	"context"
	"errors"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
)

// Prefix starts the name of every label and annotation of this project.
const Prefix = "cozymigrate.cozystack.io/"

// Conflicts bounds the retries of a read-modify-write.
var Conflicts = wait.Backoff{Duration: 10 * time.Millisecond, Factor: 2, Jitter: 0.5, Steps: 8}

// ErrTimeout says that the condition given to Await did not come to hold.
var ErrTimeout = errors.New("timed out")

// Each lists page by page, and holds only one page at a time.
func Each[Item runtime.Object, List runtime.Object](ctx context.Context, list func(context.Context, metav1.ListOptions) (List, error), opts metav1.ListOptions, visit func(Item) error) error {
	if opts.Limit == 0 {
		opts.Limit = 250
	}
	for {
		page, err := list(ctx, opts)
		if err != nil {
			return err
		}
		// With a copy of each item, one that is kept does not pin its page.
		if err := meta.EachListItemWithAlloc(page, func(item runtime.Object) error { return visit(item.(Item)) }); err != nil {
			return err
		}
		position, err := meta.ListAccessor(page)
		if err != nil || position.GetContinue() == "" {
			return err
		}
		opts.Continue = position.GetContinue()
	}
}

// Await polls until done, quickly at first and then once a second. It returns ErrTimeout after timeout.
func Await(ctx context.Context, timeout time.Duration, done func() (bool, error)) error {
	start := time.Now()
	for {
		if ok, err := done(); ok || err != nil {
			return err
		}
		waited := time.Since(start)
		if waited > timeout {
			return ErrTimeout
		}
		if err := Sleep(ctx, min(10*time.Millisecond+waited/4, time.Second)); err != nil {
			return err
		}
	}
}
