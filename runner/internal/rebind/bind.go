package rebind

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/cozystack/cozymigrate/internal/kube"
)

// These wait for the PV controller to bind the new claim.

const (
	// firstLook is about the least that the controller takes over a step. An earlier read would only be in its way.
	firstLook = 10 * time.Millisecond
	// firstTouch outlasts a throttled controller's binding, which a touch would make it lose and begin again.
	firstTouch = 750 * time.Millisecond
	// maxPause bounds the time that a slow controller gets to see a hand-over.
	maxPause = 250 * time.Millisecond
	// slowBinding is the most that one binding counts for in a pace, since a lost race says little about the next.
	slowBinding = 500 * time.Millisecond
)

// pace is a moving average of how long the controller takes to bind a claim that has been touched.
type pace struct{ average atomic.Int64 }

func (p *pace) get() time.Duration { return time.Duration(p.average.Load()) }

func (p *pace) add(took time.Duration) {
	p.average.Store(int64(3*p.get()+min(took, slowBinding)) / 4)
}

// awaitBound returns once the volume and the claim are Bound to each other, and the claim bears no mark.
//
// The PV controller looks at a waiting claim only when it changes, or every 15 s. So where it has lost a race, the
// claim is touched: each write of the mark is such a change.
func (f *finishing) awaitBound(ctx context.Context) error {
	err := f.awaitHandOverSeen(ctx)
	if err == nil {
		err = f.unmark(ctx)
	}
	if touched := time.Now(); err == nil {
		err = f.awaitTouching(ctx, f.claimIsBound)
		f.pace.add(time.Since(touched))
	}
	if outOfTime(ctx, err) {
		return down("check the controller manager, then run again",
			"the new PVC %s is not Bound yet; PersistentVolume/%s stays Retain", f.claim.Name, f.j.volumeName())
	}
	return err
}

// awaitHandOverSeen waits until a touch is likely to find the controller ready. A volume that turns Bound shows that.
// One that was still Bound at the hand-over shows nothing, so the controller gets a pause that suits its pace.
func (f *finishing) awaitHandOverSeen(ctx context.Context) error {
	if f.volume.Status.Phase == corev1.VolumeBound {
		return kube.Sleep(ctx, min(f.pace.get(), maxPause))
	}
	return f.awaitTouching(ctx, f.volumeIsBound)
}

func (f *finishing) awaitTouching(ctx context.Context, check func(context.Context) (bool, error)) error {
	mark := metadataPatch{Annotations: map[string]*string{markAnnotation: new(string(f.j.Claim.UID))}}
	timeToTouch := doubling(firstTouch)
	if err := kube.Sleep(ctx, firstLook); err != nil {
		return err
	}
	return kube.Await(ctx, controllerWait, func() (bool, error) {
		if done, err := check(ctx); done || err != nil || !timeToTouch() {
			return done, err
		}
		if err := f.patchClaim(ctx, f.claim, mark); err != nil {
			return false, err
		}
		return false, f.unmark(ctx)
	})
}

// unmark also gives the fields back to their managers, so that their next server-side apply meets no conflict.
func (f *finishing) unmark(ctx context.Context) error {
	return f.patchClaim(ctx, f.claim, metadataPatch{
		Annotations: map[string]*string{markAnnotation: nil}, ManagedFields: f.j.Claim.ManagedFields,
	})
}

func (f *finishing) volumeIsBound(ctx context.Context) (bool, error) {
	volume, err := f.getVolume(ctx, f.j.volumeName())
	if err != nil {
		return false, err
	}
	if !reservedFor(volume, f.claim) {
		return false, fmt.Errorf("PersistentVolume/%s was deleted, or its claimRef changed", f.j.volumeName())
	}
	return volume.Status.Phase == corev1.VolumeBound, nil
}

func (f *finishing) claimIsBound(ctx context.Context) (bool, error) {
	now, err := f.getClaim(ctx, f.claim.Namespace, f.claim.Name)
	if err != nil {
		return false, err
	}
	if now == nil || now.UID != f.claim.UID || now.DeletionTimestamp != nil {
		return false, errors.New("the new PVC was deleted just then; the volume stays Retain")
	}
	f.claim = now
	return now.Status.Phase == corev1.ClaimBound, nil
}
