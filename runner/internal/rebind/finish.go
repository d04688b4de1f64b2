package rebind

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/cozystack/cozymigrate/internal/kube"
	"github.com/cozystack/cozymigrate/runner"
)

const (
	// controllerWait is how long a controller may take over one step before the move counts as stuck.
	controllerWait = 10 * time.Second
	quotaWait      = 5 * time.Second
)

// errUndone says that the old claim was still there, and that all is as it was before the journal.
var errUndone = pending(runner.CodeChanging, "run again", "the PVC changed just then, so it was left as it was")

// finishing is one attempt to take a journalled volume from wherever it stands to a bound claim and no journal.
type finishing struct {
	mover
	j      *journal
	volume *corev1.PersistentVolume
	// claim is whichever has the old claim's name, or nil.
	claim *corev1.PersistentVolumeClaim
	// wary is set unless the journal was opened a moment ago. Anything may then have changed, admission included.
	wary bool
	// refusal is why the claim did not get its new class.
	refusal error
}

func (f *finishing) run(ctx context.Context) error {
	if f.wary {
		if closed, err := f.takeStock(ctx); closed || err != nil {
			return err
		}
	}
	if err := f.awaitOldGone(ctx); err != nil {
		return err
	}
	if f.claim != nil && f.claim.UID == f.j.Claim.UID {
		return f.undo(ctx)
	}
	if err := f.createSuccessor(ctx); err != nil {
		return err
	}
	if err := f.reserveVolume(ctx); err != nil {
		return err
	}
	if err := f.awaitBound(ctx); err != nil {
		return err
	}
	if err := f.dropDeadOwners(ctx); err != nil {
		return err
	}
	if err := f.close(ctx); err != nil {
		return err
	}
	return f.checkClass()
}

// takeStock reads how things stand, and makes the volume safe again if someone has changed it.
func (f *finishing) takeStock(ctx context.Context) (closed bool, err error) {
	if err := f.checkNamespace(ctx); err != nil {
		return false, err
	}
	if f.claim, err = f.getClaim(ctx, f.j.Claim.Namespace, f.j.Claim.Name); err != nil {
		return false, err
	}
	if f.volume, err = f.getVolume(ctx, f.j.volumeName()); err != nil {
		return false, err
	}
	hasClaim := f.claim != nil && reservedFor(f.volume, f.claim) &&
		(f.claim.UID != f.j.Claim.UID || f.claim.DeletionTimestamp == nil)
	switch {
	case f.volume == nil || f.volume.UID != f.j.VolumeUID || f.volume.DeletionTimestamp != nil && !hasClaim:
		return false, down("restore the data from its storage or a backup, into a new PVC of that name",
			"PersistentVolume/%s was deleted while its PVC was away", f.j.volumeName())
	case !journalled(f.volume) && hasClaim:
		return true, nil
	case f.volume.Annotations[journalAnnotation] != f.j.text:
		return false, down("create the PVC by hand as docs/rebinding.md describes",
			"the journal on PersistentVolume/%s was removed or changed while its PVC was away", f.volume.Name)
	}
	if _, err := readJournal(f.volume); err != nil { // It may be reserved for another claim by now.
		return false, err
	}
	f.volume, err = f.secure(ctx, f.j, f.volume, f.claim)
	return false, err
}

// checkNamespace keeps the data from whoever has taken over the name of a deleted namespace.
func (f *finishing) checkNamespace(ctx context.Context) error {
	lost, err := f.namespaceLost(ctx, f.j.origin, f.j.Claim)
	if err != nil || !lost {
		return err
	}
	return pending(codeRemoved,
		fmt.Sprintf("to end the journal, run: kubectl annotate pv %s %s-", f.j.volumeName(), journalAnnotation),
		"its namespace was deleted during the move, so it does not come back; PersistentVolume/%s keeps the data, "+
			"and stays Retain", f.j.volumeName())
}

// awaitOldGone waits while the old claim is terminating.
func (f *finishing) awaitOldGone(ctx context.Context) error {
	if f.mayWatch() && f.oldIsTerminating() && f.seeGo(ctx, f.claim) {
		f.claim = nil
		return nil
	}
	var holders []*corev1.Pod
	timeToLook := doubling(time.Second)
	err := kube.Await(ctx, controllerWait, func() (done bool, err error) {
		if f.claim, err = f.getClaim(ctx, f.j.Claim.Namespace, f.j.Claim.Name); err != nil {
			return false, err
		}
		if !f.oldIsTerminating() {
			return true, nil
		}
		if timeToLook() { // A pod may have won the race with the delete.
			holders, err = f.dislodge(ctx, f.claim)
		}
		return false, err
	})
	if !outOfTime(ctx, err) || f.claim == nil {
		return err
	}
	holder, remedy := fmt.Sprint("finalizers ", f.claim.Finalizers), "check the controller manager"
	if len(holders) > 0 {
		holder, remedy = podNames(holders), "stop that"
	}
	return down(remedy+", then run again at once to get the PVC back; until then no new pod can use it",
		"the old PVC %s is terminating, held by %s; the data is safe on PersistentVolume/%s, which stays Retain",
		f.claim.Name, holder, f.j.volumeName())
}

func (f *finishing) oldIsTerminating() bool {
	return f.claim != nil && f.claim.UID == f.j.Claim.UID && f.claim.DeletionTimestamp != nil
}

// outOfTime tells a wait that ended for want of time, whether its own or the run's.
func outOfTime(ctx context.Context, err error) bool {
	return errors.Is(err, kube.ErrTimeout) || err != nil && ctx.Err() != nil
}

// undo first changes the claim's resourceVersion, so that a dead runner's delete that is still on its way fails,
// instead of landing on a volume whose policy is Delete again.
func (f *finishing) undo(ctx context.Context) error {
	version := f.claim.ResourceVersion
	fence := metadataPatch{
		ResourceVersion: version, Annotations: map[string]*string{markAnnotation: new("undo " + version)},
	}
	err := f.patchClaim(ctx, f.claim, fence)
	if apierrors.IsConflict(err) || apierrors.IsNotFound(err) {
		f.wary = true
		return f.run(ctx) // The claim has changed, perhaps by that very delete.
	}
	if err == nil {
		err = f.patchClaim(ctx, f.claim, metadataPatch{Annotations: map[string]*string{markAnnotation: nil}})
	}
	if err != nil {
		return f.notClosed(err)
	}
	if err := f.close(ctx); err != nil {
		return err
	}
	return errUndone
}

// createSuccessor creates the claim with its new class, or failing that with its old one.
func (f *finishing) createSuccessor(ctx context.Context) error {
	if f.claim != nil {
		return nil
	}
	if err := f.checkWanted(ctx); err != nil {
		return err
	}
	owners, err := f.objects.liveOwners(ctx, f.j.Claim)
	if err != nil {
		return err
	}
	if f.refusal = f.create(ctx, f.j.To, owners); f.refusal == nil {
		return nil
	}
	f.brake.surprised.Store(true)
	if f.create(ctx, ClassOf(f.j.Claim), owners) == nil {
		return nil
	}
	if err := f.checkNamespace(ctx); err != nil {
		return err
	}
	return down("the volume is retained and journalled; remove the cause and run again",
		"neither the new PVC nor the old one can be created for %s: %v", f.j.Claim.Name, f.refusal)
}

// checkWanted ends the journal of a claim that its owner has removed.
func (f *finishing) checkWanted(ctx context.Context) error {
	removed, err := f.uninstalled(ctx, f.j.origin)
	if err != nil {
		return err
	}
	how := "its Helm release was uninstalled"
	// A successor that had the volume and is gone was deleted on purpose, unless a forced apply or the garbage
	// collector can have done it.
	handedOver := f.volume.Spec.ClaimRef.UID != f.j.Claim.UID
	if handedOver && f.j.OriginalPolicy == "" && len(f.j.Claim.OwnerReferences) == 0 {
		removed, how = true, "someone deleted it"
	}
	if !removed {
		return nil
	}
	if err := f.abandonJournal(ctx, f.j); err != nil {
		return f.notClosed(err)
	}
	return pending(codeRemoved, "if the data is not needed, set that volume's reclaim policy to Delete",
		"%s during the move, so PVC %s does not come back; PersistentVolume/%s keeps the data, and stays Retain",
		how, f.j.Claim.Name, f.j.volumeName())
}

// create sets f.claim to the claim that it made, or to one that has the name already.
func (f *finishing) create(ctx context.Context, class string, owners []metav1.OwnerReference) error {
	claims := f.client.CoreV1().PersistentVolumeClaims(f.j.Claim.Namespace)
	successor := successorOf(f.j.Claim, class)
	successor.OwnerReferences = owners
	if f.wary {
		reply, err := claims.Create(ctx, successor, metav1.CreateOptions{DryRun: dryRun})
		if err == nil && !succeeds(reply, f.j.Claim) {
			return errClaimRewritten
		}
	}

	var refusal error
	err := kube.Await(ctx, quotaWait, func() (bool, error) {
		var reply *corev1.PersistentVolumeClaim
		if reply, refusal = claims.Create(ctx, successor, metav1.CreateOptions{}); refusal == nil {
			if !succeeds(reply, f.j.Claim) { // It would get an empty volume.
				return true, f.withdraw(ctx, reply, errClaimRewritten)
			}
			f.claim = reply
			return true, nil
		}
		// Admission comes before the check for a name in use, so any error can hide a claim that exists.
		if f.claim, _ = f.getClaim(ctx, successor.Namespace, successor.Name); f.claim != nil {
			refusal = nil
		}
		return !exceedsQuota(refusal), nil // The old claim's share is given back a moment after it has gone.
	})
	return firstError(refusal, err)
}

// withdraw deletes a claim that this move has made, and returns why, unless that fails.
func (f *finishing) withdraw(ctx context.Context, claim *corev1.PersistentVolumeClaim, why error) error {
	claims := f.client.CoreV1().PersistentVolumeClaims(claim.Namespace)
	if err := ignoreGone(claims.Delete(ctx, claim.Name, onlyThis(claim))); err != nil {
		return err
	}
	return why
}

var errClaimRewritten = errors.New("admission changes its volumeName, or removes the annotation " + markAnnotation)

// reserveVolume gives the volume to the claim, if that is the one which this move created.
func (f *finishing) reserveVolume(ctx context.Context) error {
	if reservedFor(f.volume, f.claim) {
		return nil
	}
	if !succeeds(f.claim, f.j.Claim) {
		return firstError(f.checkNamespace(ctx), down(
			"stop what created it, delete that PVC if it holds nothing of value, and run again to get the original back",
			"something else created a PVC named %s meanwhile; the data is safe on PersistentVolume/%s, "+
				"which stays Retain", f.claim.Name, f.volume.Name))
	}

	// The volume has no claim now, so the write is tried first. The namespace is checked meanwhile, to keep the outage
	// short.
	checking, untilFailed := errgroup.WithContext(ctx)
	checking.Go(func() error { return f.checkNamespace(ctx) })
	handOver := handingOver(f.j, f.volume, f.claim)
	_, err := f.patchJournalled(untilFailed, f.j, handOver, metav1.PatchOptions{DryRun: dryRun})
	switch namespaceErr := checking.Wait(); {
	case codeOf(namespaceErr) == codeRemoved:
		return f.withdraw(ctx, f.claim, namespaceErr)
	case namespaceErr != nil:
		return namespaceErr
	case err == nil:
		f.volume, err = f.patchJournalled(ctx, f.j, handOver, metav1.PatchOptions{})
	}
	if err != nil {
		return fmt.Errorf("reserving PersistentVolume/%s for the new PVC: %w", f.j.volumeName(), err)
	}
	return nil
}

// dropDeadOwners looks at the owners once more while the volume is still Retain. One that went just as the claim was
// created, or before the released build created it, would have the garbage collector delete the claim.
func (f *finishing) dropDeadOwners(ctx context.Context) error {
	live, err := f.objects.liveOwners(ctx, f.claim)
	if err != nil || len(live) == len(f.claim.OwnerReferences) {
		return err
	}
	at := coreAddress("persistentvolumeclaims", f.claim.Namespace, f.claim.Name)
	if err := f.objects.setOwners(ctx, at, f.claim, live, metav1.PatchOptions{}); err != nil {
		return err
	}
	// The collector may have decided already.
	if err := kube.Sleep(ctx, time.Second); err != nil {
		return err
	}
	return f.awaitTouching(ctx, f.claimIsBound)
}

// close gives the claim what the old one owned, and the volume its reclaim policy.
func (f *finishing) close(ctx context.Context) error {
	err := f.objects.adopt(ctx, f.j.Dependents, f.claim.UID)
	if err == nil {
		err = f.closeJournal(ctx, f.j, f.claim)
	}
	if err == nil || codeOf(err) != "" {
		return err
	}
	// Closing fails also if the claim has gone again.
	now, readErr := f.getClaim(ctx, f.claim.Namespace, f.claim.Name)
	if readErr == nil && (now == nil || now.UID != f.claim.UID || now.DeletionTimestamp != nil) {
		return fmt.Errorf("PVC %s was deleted just then: %w", f.claim.Name, err)
	}
	return f.notClosed(err)
}

// notClosed is the error for a journal that stays open although nothing is down.
func (f *finishing) notClosed(err error) error {
	return pending(codeUnfinished, "remove the cause and run again",
		"the journal on PersistentVolume/%s is still open, and the volume Retain: %v", f.j.volumeName(), err)
}

func (f *finishing) checkClass() error {
	class := ClassOf(f.claim)
	if class == f.j.To {
		return nil
	}
	return pending(runner.CodeRefused, "let admission and quota accept a PVC of class "+f.j.To+", then run again",
		"PVC %s is back with class %s: %v", f.claim.Name, class,
		firstError(f.refusal, errors.New("the new class was refused or rewritten")))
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
