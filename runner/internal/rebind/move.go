package rebind

import (
	"context"
	"errors"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"

	"github.com/cozystack/cozymigrate/internal/kube"
	"github.com/cozystack/cozymigrate/runner"
)

// dryRunLife is how long a dry run is believed.
const dryRunLife = 30 * time.Second

// mover takes claims that no pod uses to their new class. This file goes as far as deleting the old claim, and
// finish.go from there.
type mover struct{ *cluster }

// prepare does what has to come before a claim, or a workload that uses it, is disturbed.
func (mv mover) prepare(ctx context.Context, m *candidate) error {
	if mv.brake.surprised.Load() || time.Since(m.triedAt) > dryRunLife {
		if err := mv.dryRunMove(ctx, m); err != nil {
			return err
		}
	}
	err := mv.protect(ctx, m)
	if err == nil {
		m.dependents, err = mv.trial().withLateDependents(ctx, m.claim, m.dependents)
	}
	return err
}

// move rebinds one prepared claim. It starts over if the claim changes before it is deleted.
func (mv mover) move(ctx context.Context, m *candidate) error {
	changed := func(err error) bool { return apierrors.IsConflict(err) || errors.Is(err, errUndone) }
	return retry.OnError(kube.Conflicts, changed, func() error {
		if _, err := mv.brake.check(); err != nil {
			return err
		}
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		late, cancel := mv.outlast(ctx, moveGrace)
		defer cancel()

		j, volume, err := mv.openJournal(late, m)
		if err != nil {
			return err
		}
		terminating, obstacle := mv.deleteOld(late, m, j)
		// A delete that failed may have landed all the same, so what it came to is read from the cluster.
		err = bringBack(ctx, finishing{mover: mv, j: j, volume: volume, claim: terminating}, 0)
		if errors.Is(err, errUndone) && obstacle != nil {
			return obstacle
		}
		return err
	})
}

// openJournal checks the claim and its volume as they are now, then sets Retain and the journal.
func (mv mover) openJournal(ctx context.Context, m *candidate) (*journal, *corev1.PersistentVolume, error) {
	claim, volume, err := mv.readAgain(ctx, m)
	if err != nil {
		return nil, nil, err
	}
	j := newJournal(m, claim, volume)
	if j.Dependents, err = mv.objects.readDependents(ctx, claim.UID, m.dependents); err != nil {
		return nil, nil, err
	}
	if j.Release, err = mv.findRelease(ctx, claim); err != nil {
		return nil, nil, err
	}
	if err := j.seal(); err != nil {
		return nil, nil, err
	}

	patch := opening(j)
	patch.Metadata.ResourceVersion = volume.ResourceVersion
	if _, err := mv.patchVolume(ctx, volume.Name, patch, metav1.PatchOptions{}); err != nil {
		// Only the reply may have been lost.
		if now, _ := mv.getVolume(ctx, volume.Name); now == nil || now.Annotations[journalAnnotation] != j.text {
			return nil, nil, err
		}
	}
	return j, volume, nil
}

func (mv mover) readAgain(
	ctx context.Context, m *candidate,
) (*corev1.PersistentVolumeClaim, *corev1.PersistentVolume, error) {
	var volume *corev1.PersistentVolume
	var reading errgroup.Group
	reading.Go(func() (err error) {
		volume, err = mv.getVolume(ctx, m.volume.Name)
		return err
	})
	claim, err := mv.getClaim(ctx, m.claim.Namespace, m.claim.Name)
	volumeErr := reading.Wait()
	if err := firstError(err, volumeErr); err != nil {
		return nil, nil, err
	}
	if claim == nil || claim.UID != m.claim.UID || OptedOut(claim) ||
		m.declared == "" && provenanceOf(claim, claimClassPaths).declared != "" {
		return nil, nil, pending(runner.CodeChanging, "run again", "PVC %s changed after it was planned",
			m.claim.Name)
	}
	if err := checkPair(claim, volume); err != nil {
		return nil, nil, err
	}
	return claim, volume, mv.objects.checkOwners(ctx, claim)
}

// deleteOld deletes the claim, if consistent reads made just before show that nothing is lost by it.
func (mv mover) deleteOld(ctx context.Context, m *candidate, j *journal) (*corev1.PersistentVolumeClaim, error) {
	if err := mv.objects.release(ctx, j.Dependents, metav1.PatchOptions{}); err != nil {
		return nil, confine(ctx, err, codeRelations, "allow that request, then run again")
	}
	if err := mv.checkUnused(ctx, m); err != nil {
		return nil, err
	}
	volume, err := mv.getVolume(ctx, j.volumeName())
	if err != nil {
		return nil, err
	}
	if err := checkRetained(volume, j); err != nil {
		return nil, pending(runner.CodeRefused, exemptIt, "%v", err)
	}
	return mv.deleteClaim(ctx, j.Claim)
}

// checkUnused asks the server whether anything has come to use the claim, or is about to.
func (mv mover) checkUnused(ctx context.Context, m *candidate) error {
	if m.set != nil {
		set, err := mv.getSet(ctx, m.set)
		if err != nil {
			return err
		}
		if set != nil && hasReplica(set, m.ordinal) {
			return m.needsRestart()
		}
	}
	pods, err := mv.podsUsing(ctx, m.claim)
	if err == nil && len(pods) > 0 {
		return pending(codeInUse, "run again when it is free",
			"%s began to use PVC %s just then", podNames(pods), m.claim.Name)
	}
	return err
}

// bringBack finishes a journal, or undoes it, and keeps trying while the claim is away. f holds what is known for the
// first attempt. limit is as in rescue.
func bringBack(ctx context.Context, f finishing, limit time.Duration) error {
	subject := claimSubject(f.j.Claim)
	f.guards.need(subject, f.j.Claim.Name)
	next := f
	err := f.persist(ctx, rescue{subject: subject, grace: moveGrace, limit: limit,
		attempt: func(ctx context.Context) error {
			err := next.run(ctx)
			next = finishing{mover: f.mover, j: f.j, wary: true}
			return err
		}})
	if !isDown(err) {
		f.guards.need(subject)
	}
	return err
}
