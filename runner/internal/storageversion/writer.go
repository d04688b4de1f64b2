package storageversion

import (
	"context"
	"net/http"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/cozystack/cozymigrate/internal/kube"
	"github.com/cozystack/cozymigrate/internal/text"
)

// object is the write that one object needs. With a zero uid, it has yet to be read.
type object struct {
	objectKey
	uid types.UID
	// patch is empty unless managedFields need repair: any update makes the server encode the object afresh.
	patch     patch[none, none]
	lingering []string
	err       error
}

// writer rewrites the objects of one resource.
type writer struct {
	*session
	resource
	fields *fieldPolicy
	guard  *lossGuard
	// failing is set once a write has been retried in vain, so that a dead webhook is not waited for per object.
	failing atomic.Bool
}

func (w *writer) prepare(meta *metav1.PartialObjectMetadata) object {
	o := object{objectKey: objectKey{meta.Namespace, meta.Name}, uid: meta.UID}
	o.patch.Metadata.ManagedFields, o.lingering, o.err = w.fields.repair(meta.ManagedFields)
	if o.patch.Metadata.ManagedFields != nil {
		o.patch.Metadata.ResourceVersion = meta.ResourceVersion
	}
	return o
}

// patient gives a conversion webhook time to start.
func (w *writer) patient(ctx context.Context) context.Context {
	if w.crd != nil && w.crd.hasWebhook() {
		return kube.WithPatience(ctx, catchUpTime)
	}
	return ctx
}

// rewrite writes an object, and leaves the outcome in it. One that is gone needs no write, and a patch creates none.
func (w *writer) rewrite(ctx context.Context, o *object) {
	ctx = w.patient(ctx)
	if w.failing.Load() {
		ctx = kube.WithPatience(ctx, 100*time.Millisecond)
	}
	if o.err == nil {
		o.err = w.guard.check(ctx, o.objectKey)
	}
	if o.err == nil {
		o.err = w.write(ctx, o)
	}
	o.patch = patch[none, none]{} // the page may be held for a while yet
	if status := statusOf(o.err); status != nil && status.Code >= http.StatusInternalServerError {
		w.failing.Store(true)
	}
}

func (w *writer) write(ctx context.Context, o *object) (err error) {
	stale := o.uid == ""
	for backoff := kube.Conflicts; ; {
		if stale {
			meta, readErr := w.api.metadata(ctx, w.path(o.objectKey))
			switch {
			case kube.IsGone(readErr, o.Name):
				return nil
			case readErr != nil:
				return readErr
			case apierrors.IsNotFound(err) && meta.UID == o.uid:
				return err // the object is there, so the 404 came from admission
			}
			if *o = w.prepare(meta); o.err != nil {
				return o.err
			}
		}
		err = o.patch.send(ctx, w.api, w.path(o.objectKey))
		stale = apierrors.IsConflict(err) || apierrors.IsNotFound(err)
		busy := apierrors.IsTooManyRequests(err)
		if !stale && !busy || backoff.Steps == 0 {
			return err
		}
		pause := backoff.Step()
		if busy {
			seconds, _ := apierrors.SuggestsClientDelay(err)
			pause += time.Duration(max(seconds, 1)) * time.Second
		}
		if err := kube.Sleep(ctx, pause); err != nil {
			return err
		}
	}
}

// isRefusal tells an answer about one object from an error that every other write would meet too.
func isRefusal(err error) bool {
	return statusOf(err) != nil && !kube.IsUnauthorized(err) && !apierrors.IsTooManyRequests(err)
}

func refusalReason(resource schema.GroupResource, err error) string {
	confidential := resource == schema.GroupResource{Resource: "secrets"} || resource.Resource == "helmreleases"
	return text.Clean(kube.Unquoted(err, confidential), 400)
}
