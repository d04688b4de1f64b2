package storageversion

import (
	"context"
	"fmt"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/cozystack/cozymigrate/internal/kube"
	"github.com/cozystack/cozymigrate/runner"
)

// Metadata alone can take 256 KiB an object, so pages start small and grow while their bytes allow.
// Small pages are slow: for each, the server's cache walks all the objects that follow.
const (
	firstPage = 8
	maxPage   = 500
	pageBytes = 1 << 20
)

// page is a batch of objects, and the list position after them: "" for the end.
type page struct {
	objects []object
	next    string
	// remaining is the server's estimate of how many objects follow.
	remaining int64
}

// listing goes through a resource's metadata, from a position that can be stored.
type listing struct {
	*writer
	pager kube.Pager[*metav1.PartialObjectMetadataList]
	begun bool
}

func (w *writer) listFrom(token string) *listing {
	l := &listing{writer: w}
	l.pager.Options = metav1.ListOptions{Limit: firstPage, Continue: token}
	l.pager.MaxItems, l.pager.WantedBytes = maxPage, pageBytes
	l.pager.List = func(ctx context.Context, opts metav1.ListOptions) (*metav1.PartialObjectMetadataList, error) {
		req := asMetadata(w.api.page(w.path(objectKey{}), opts), "PartialObjectMetadataList")
		return read[metav1.PartialObjectMetadataList](w.patient(ctx), req)
	}
	return l
}

func (l *listing) ended() bool { return l.begun && l.pager.Options.Continue == "" }

// next keeps of each object only what its write needs.
func (l *listing) next(ctx context.Context) (page, error) {
	reply, err := l.nextMetadata(ctx)
	if err != nil {
		return page{}, err
	}
	result := page{next: reply.Continue}
	if reply.RemainingItemCount != nil {
		result.remaining = *reply.RemainingItemCount
	}
	for i := range reply.Items {
		result.objects = append(result.objects, l.prepare(&reply.Items[i]))
	}
	return result, nil
}

func (l *listing) nextMetadata(ctx context.Context) (*metav1.PartialObjectMetadataList, error) {
	// A first page has no need of a turn, and must not hold one while it waits for a webhook to start.
	if l.begun {
		if err := l.readers.Acquire(ctx, 1); err != nil {
			return nil, err
		}
		defer l.readers.Release(1)
	}
	l.begun = true
	// A newer snapshot is as good as the old one, since whatever was written meanwhile is in the current version.
	// Where the server offers none, the list starts over.
	reply, err := l.pager.Next(ctx)
	unusable := apierrors.IsResourceExpired(err) || apierrors.IsGone(err) || apierrors.IsBadRequest(err)
	if unusable && l.pager.Options.Continue != "" {
		l.pager.Options.Continue = ""
		reply, err = l.pager.Next(ctx)
	}
	if err != nil {
		return nil, l.explain(err)
	}
	return reply, nil
}

// explain tells the failures that are confined to this resource from those that fail the run.
func (l *listing) explain(err error) error {
	status := statusOf(err)
	switch {
	case status == nil || kube.IsUnauthorized(err):
	case l.crd != nil && l.crd.hasWebhook() && isConversionFailure(status):
		return &runner.Pending{
			Code:   codeConversionFailed,
			Reason: "its objects cannot be read: " + status.Message,
			Remedy: "bring up the CRD's conversion webhook, then run again",
		}
	case l.crd == nil && !builtIn(l.Group):
		return unavailable(l.groupVersion(), err)
	}
	return fmt.Errorf("listing objects: %w", err)
}

// isConversionFailure includes the complaint of a watch cache, which cannot fill without the webhook.
func isConversionFailure(status *metav1.Status) bool {
	return strings.Contains(status.Message, "conversion webhook") ||
		strings.Contains(status.Message, "storage is (re)initializing")
}
