package kube

import (
	"context"
	"sync"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// editContexts has the context for each object that is being edited, since a runner.Edit takes none.
var editContexts sync.Map

// BeginEdit makes ctx the EditContext of an object, until end is called.
func BeginEdit(ctx context.Context, u *unstructured.Unstructured) (end func()) {
	editContexts.Store(u, ctx)
	return func() { editContexts.Delete(u) }
}

// EditContext is the context that stops the expressions of an object's edit.
func EditContext(u *unstructured.Unstructured) context.Context {
	if ctx, found := editContexts.Load(u); found {
		return ctx.(context.Context)
	}
	return context.Background()
}
