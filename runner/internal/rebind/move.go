package rebind

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/retry"

	"github.com/cozystack/cozymigrate/internal/kube"
	"github.com/cozystack/cozymigrate/runner"
)

const (
	// controllerWait is long, because giving up on a busy controller manager leaves a claim away until the next run.
	controllerWait = time.Minute
	// holderWait is for a pod that won the race with the delete, and may run for ever.
	holderWait = 15 * time.Second
	quotaWait  = 5 * time.Second
	// firstTouch outlasts a throttled controller's binding, which a touch would make it lose and begin again.
	firstTouch = 750 * time.Millisecond
)

// errUndone says that the old claim was still there, and that all is as it was before the journal.
var errUndone = errors.New("the claim changed just then, so it was left as it was")

// move rebinds one claim that no pod uses. Once begun, it outlasts a stop.
func (c *Cluster) move(ctx context.Context, m *candidate) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	ctx, cancel := kube.Outlast(ctx, kube.Grace)
	defer cancel()
	changed := func(err error) bool { return apierrors.IsConflict(err) || errors.Is(err, errUndone) }
	return retry.OnError(kube.Conflicts, changed, func() error {
		j, volume, err := c.openJournal(ctx, m)
		if err != nil {
			return err
		}
		// The last look comes after the journal, as close to the delete as it can be.
		obstacle := c.stillIdle(ctx, m)
		if obstacle == nil {
			obstacle = ignoreGone(c.Client.CoreV1().PersistentVolumeClaims(j.Claim.Namespace).Delete(ctx, j.Claim.Name, exactly(j.Claim)))
		}
		// What the delete came to is read from the cluster, not from its reply.
		err = c.track(c.claimSubject(j.Claim), c.finish(ctx, j, volume))
		if errors.Is(err, errUndone) {
			return cmp.Or(obstacle, err)
		}
		return err
	})
}

// openJournal checks the claim and its volume as they are now, then sets Retain and the journal.
func (c *Cluster) openJournal(ctx context.Context, m *candidate) (*journal, *corev1.PersistentVolume, error) {
	claim, err := c.getClaim(ctx, m.claim)
	if err != nil {
		return nil, nil, err
	}
	if claim == nil || claim.UID != m.claim.UID || OptedOut(claim) {
		return nil, nil, pending("run again", "claim %s changed after it was planned", m.claim.Name)
	}
	volume, err := c.getVolume(ctx, claim.Spec.VolumeName)
	if err != nil {
		return nil, nil, err
	}
	if err := checkPair(claim, volume); err != nil {
		return nil, nil, err
	}
	j, err := newJournal(claim, volume, m.to)
	if err != nil {
		return nil, nil, err
	}
	if err := c.patchTo(ctx, volume, retained(volume, j), metav1.PatchOptions{}); err != nil {
		// Only the reply may have been lost.
		if volume, readErr := c.getVolume(ctx, volume.Name); readErr != nil || volume.Annotations[journalAnnotation] != j.text {
			return nil, nil, err
		}
	}
	return j, volume, nil
}

// unfinishedClaims finds interrupted rebindings from the volumes' journals alone.
func (c *Cluster) unfinishedClaims(ctx context.Context) ([]runner.Change, error) {
	volumes, err := collect(ctx, c.Client.CoreV1().PersistentVolumes().List, "", journalled)
	var changes []runner.Change
	for _, volume := range volumes {
		c.resumed[volume.Name] = true
		j, err := readJournal(volume)
		if err != nil {
			changes = append(changes, runner.Change{Subject: c.subject("PersistentVolume", volume), Independent: true, Err: err})
			continue
		}
		changes = append(changes, c.change(c.claimSubject(j.Claim), "settle the interrupted rebinding to "+j.To, func(ctx context.Context) error {
			ctx, cancel := kube.Outlast(ctx, kube.Grace)
			defer cancel()
			if err := c.finish(ctx, j, volume); !errors.Is(err, errUndone) {
				return err
			}
			return nil // it is checked afresh with the other claims
		}))
	}
	return changes, err
}

// finish takes a journalled volume from wherever it stands to a bound claim and no journal.
func (c *Cluster) finish(ctx context.Context, j *journal, volume *corev1.PersistentVolume) error {
	claim, err := c.awaitOldGone(ctx, j)
	if err != nil {
		return err
	}
	var refusal error
	if claim == nil {
		if claim, refusal = c.create(ctx, j, j.To); refusal != nil {
			if claim, err = c.create(ctx, j, ClassOf(j.Claim)); err != nil {
				return pending("the volume is retained and journalled; remove the cause and run again", "neither the new claim nor the old one can be created: %v", refusal)
			}
		}
	}
	if !reservedFor(volume, claim) {
		if claim.Annotations[markAnnotation] != string(j.Claim.UID) || claim.Spec.VolumeName != volume.Name {
			return pending("stop what created it, delete that claim if it holds nothing of value, and run again to get the original back",
				"something else created a claim named %s meanwhile; the data is safe on PersistentVolume/%s, which stays Retain", claim.Name, volume.Name)
		}
		if err := c.handOver(ctx, j, volume, claim); err != nil {
			return fmt.Errorf("reserving PersistentVolume/%s for the new claim: %w", volume.Name, err)
		}
	}
	if err := c.awaitBound(ctx, j, claim); err != nil {
		return err
	}
	if err := c.closeJournal(ctx, j, claim); err != nil {
		return fmt.Errorf("restoring the reclaim policy of PersistentVolume/%s: %w", volume.Name, err)
	}
	if class := ClassOf(claim); class != j.To {
		return pending("let admission and quota accept a claim of class "+j.To+", then run again", "claim %s is back with class %s: %v",
			claim.Name, class, cmp.Or(refusal, errors.New("the new class was refused or rewritten")))
	}
	return nil
}

// awaitOldGone returns the claim that now has the old one's name, if any.
// If the old claim was never deleted, it undoes the journal and returns errUndone.
func (c *Cluster) awaitOldGone(ctx context.Context, j *journal) (claim *corev1.PersistentVolumeClaim, err error) {
	var holders []*corev1.Pod
	start, timeToLook := time.Now(), doubling(time.Second)
	err = kube.Await(ctx, controllerWait, func() (done bool, err error) {
		if claim, err = c.getClaim(ctx, j.Claim); err != nil || claim == nil || claim.UID != j.Claim.UID {
			return true, err
		}
		if claim.DeletionTimestamp == nil {
			if err := c.undo(ctx, j, claim); !apierrors.IsConflict(err) {
				return true, cmp.Or(err, errUndone)
			}
		} else if timeToLook() { // a pod may have won the race with the delete
			if holders, err = c.dislodge(ctx, claim); err == nil && len(holders) > 0 && time.Since(start) > holderWait {
				err = kube.ErrTimeout
			}
		}
		return false, err
	})
	if !errors.Is(err, kube.ErrTimeout) {
		return claim, err
	}
	holder, remedy := fmt.Sprint("finalizers ", claim.Finalizers), "check their controllers"
	if len(holders) > 0 {
		holder, remedy = podNames(holders), "stop that"
	}
	return nil, pending(remedy+", then run again at once to get the claim back; until then no new pod can use it",
		"the old claim is terminating, held by %s; the data is safe on PersistentVolume/%s, which stays Retain", holder, j.volumeName())
}

// undo first changes the claim's resourceVersion, so that a dead runner's delete that is still on its way
// fails, instead of landing on a volume whose policy is Delete again.
func (c *Cluster) undo(ctx context.Context, j *journal, claim *corev1.PersistentVolumeClaim) error {
	fence := metadataPatch{ResourceVersion: claim.ResourceVersion, Annotations: map[string]*string{markAnnotation: new("undo " + claim.ResourceVersion)}}
	if err := c.patchClaim(ctx, claim, fence); err != nil {
		return err
	}
	if err := c.patchClaim(ctx, claim, metadataPatch{Annotations: map[string]*string{markAnnotation: nil}}); err != nil {
		return err
	}
	return c.closeJournal(ctx, j, claim)
}

// create makes the claim, or returns the one that has its name.
func (c *Cluster) create(ctx context.Context, j *journal, class string) (claim *corev1.PersistentVolumeClaim, err error) {
	waitErr := kube.Await(ctx, quotaWait, func() (bool, error) {
		claim, err = c.Client.CoreV1().PersistentVolumeClaims(j.Claim.Namespace).Create(ctx, j.successor(class), metav1.CreateOptions{})
		if err == nil {
			return true, nil
		}
		// Admission comes before the check for a name in use, so any error can hide a claim that exists.
		if existing, _ := c.getClaim(ctx, j.Claim); existing != nil {
			claim, err = existing, nil
		}
		return !exceedsQuota(err), nil // the old claim's share is given back a moment after it has gone
	})
	return claim, cmp.Or(err, waitErr)
}

// awaitBound returns once the volume and the claim are Bound to each other, and the claim bears no mark.
func (c *Cluster) awaitBound(ctx context.Context, j *journal, claim *corev1.PersistentVolumeClaim) error {
	err := kube.Await(ctx, controllerWait, func() (bool, error) {
		volume, err := c.getVolume(ctx, j.volumeName())
		return err == nil && reservedFor(volume, claim) && volume.Status.Phase == corev1.VolumeBound, err
	})
	// The PV controller looks at a waiting claim only when it changes, or every 15 s. Each write of the mark is such a change.
	// Removing it also gives the fields back to their managers, so that their next server-side apply meets no conflict.
	unmark := metadataPatch{Annotations: map[string]*string{markAnnotation: nil}, ManagedFields: j.Claim.ManagedFields}
	mark := metadataPatch{Annotations: map[string]*string{markAnnotation: new(string(j.Claim.UID))}}
	if err == nil {
		err = c.patchClaim(ctx, claim, unmark)
	}
	if timeToTouch := doubling(firstTouch); err == nil {
		err = kube.Await(ctx, controllerWait, func() (bool, error) {
			now, err := c.getClaim(ctx, claim)
			switch {
			case err != nil:
				return false, err
			case now == nil || now.UID != claim.UID || now.DeletionTimestamp != nil:
				return false, errors.New("the new claim was deleted before it was bound; the volume stays Retain")
			case now.Status.Phase == corev1.ClaimBound:
				return true, nil
			case !timeToTouch():
				return false, nil
			}
			return false, cmp.Or(c.patchClaim(ctx, claim, mark), c.patchClaim(ctx, claim, unmark))
		})
	}
	if errors.Is(err, kube.ErrTimeout) {
		return pending("check the controller manager, then run again", "the new claim is not Bound after %s; PersistentVolume/%s stays Retain", controllerWait, j.volumeName())
	}
	return err
}

// doubling says yes at intervals that double, so that waiting for a busy controller adds little to its load.
func doubling(interval time.Duration) (due func() bool) {
	last := time.Now()
	return func() bool {
		if time.Since(last) < interval {
			return false
		}
		last, interval = time.Now(), 2*interval
		return true
	}
}

func (c *Cluster) getClaim(ctx context.Context, name metav1.Object) (*corev1.PersistentVolumeClaim, error) {
	return find(ctx, c.Client.CoreV1().PersistentVolumeClaims(name.GetNamespace()).Get, name.GetName())
}

func (c *Cluster) patchClaim(ctx context.Context, claim *corev1.PersistentVolumeClaim, patch metadataPatch) error {
	patch.UID = claim.UID
	_, err := c.Client.CoreV1().PersistentVolumeClaims(claim.Namespace).Patch(ctx, claim.Name, types.MergePatchType, patch.bytes(), metav1.PatchOptions{})
	return err
}
