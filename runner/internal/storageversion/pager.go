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

// pager lists a resource, keeping of each object only what its write needs.
type pager struct {
	*writer
	token string
	limit int
}

func (p *pager) next(ctx context.Context) (page, error) {
	reply, err := p.nextMetadata(ctx)
	if err != nil {
		return page{}, err
	}
	result := page{next: reply.Continue}
	if reply.RemainingItemCount != nil {
		result.remaining = *reply.RemainingItemCount
	}
	for i := range reply.Items {
		result.objects = append(result.objects, p.prepare(&reply.Items[i]))
	}
	return result, nil
}

func (p *pager) nextMetadata(ctx context.Context) (*metav1.PartialObjectMetadataList, error) {
	// A first page has no need of a turn, and must not hold one while it waits for a webhook to start.
	if p.limit == 0 {
		p.limit = firstPage
	} else {
		if err := p.readers.Acquire(ctx, 1); err != nil {
			return nil, err
		}
		defer p.readers.Release(1)
	}
	reply, size, err := p.read(ctx)
	if err != nil {
		return nil, p.explain(err)
	}
	p.token, p.limit = reply.Continue, nextLimit(p.limit, len(reply.Items), size)
	return reply, nil
}

func (p *pager) read(ctx context.Context) (*metav1.PartialObjectMetadataList, int, error) {
	for {
		req := asMetadata(p.api.page(p.path(objectKey{}), p.limit, p.token), "PartialObjectMetadataList")
		reply, size, err := read[metav1.PartialObjectMetadataList](p.patient(ctx), req)
		unusable := apierrors.IsResourceExpired(err) || apierrors.IsGone(err) || apierrors.IsBadRequest(err)
		if !unusable || p.token == "" || statusOf(err).Continue == p.token {
			return reply, size, err
		}
		// The server offers the same position in a newer snapshot, which is as good: whatever was written
		// since is in the current version. Without an offer, the list starts over.
		p.token = statusOf(err).Continue
	}
}

func nextLimit(limit, objects, size int) int {
	return max(1, min(2*limit, maxPage, pageBytes*max(objects, 1)/max(size, 1)))
}

// explain tells the failures that are confined to this resource from those that fail the run.
func (p *pager) explain(err error) error {
	status := statusOf(err)
	switch {
	case status == nil || kube.IsUnauthorized(err):
	case p.crd != nil && p.crd.hasWebhook() && isConversionFailure(status):
		return &runner.Pending{
			Code:   codeConversionFailed,
			Reason: "its objects cannot be read: " + status.Message,
			Remedy: "bring up the CRD's conversion webhook, then run again",
		}
	case p.crd == nil && !builtIn(p.Group):
		return unavailable(p.groupVersion(), err)
	}
	return fmt.Errorf("listing objects: %w", err)
}

// isConversionFailure includes the complaint of a watch cache, which cannot fill without the webhook.
func isConversionFailure(status *metav1.Status) bool {
	return strings.Contains(status.Message, "conversion webhook") ||
		strings.Contains(status.Message, "storage is (re)initializing")
}
