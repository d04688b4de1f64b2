package rebind

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/cozystack/cozymigrate/internal/kube"
	"github.com/cozystack/cozymigrate/runner"
)

// readyWait is how long a workload may take to be Ready again before it counts as stuck.
const readyWait = time.Minute

// restarter stops workloads around the moves of their claims. This file has what all kinds share. Deployments and
// ReplicaSets are in scale.go, and StatefulSets in roll.go and restoreset.go.
type restarter struct{ *cluster }

func (r restarter) prepareAll(ctx context.Context, moves []*candidate) error {
	for _, m := range moves {
		if err := mover(r).prepare(ctx, m); err != nil {
			return err
		}
	}
	return nil
}

// moveAll goes on after a claim that could not move, since the workload is down for the others anyway.
func (r restarter) moveAll(ctx context.Context, v vacating) error {
	if err := r.vacate(ctx, v); err != nil {
		return err
	}
	var errs []error
	for _, m := range v.moves {
		errs = append(errs, mover(r).move(ctx, m))
	}
	return gravest(errs...)
}

// gravest is the first error that is urgent, or else the first.
func gravest(errs ...error) error {
	if i := slices.IndexFunc(errs, func(err error) bool { return codeOf(err).Urgent() }); i >= 0 {
		return errs[i]
	}
	return firstError(errs...)
}

// bringBack restores a journalled workload, and keeps trying until it is Ready. limit is as in rescue.
func (r restarter) bringBack(ctx context.Context, j *workloadJournal, limit time.Duration) error {
	return r.persist(ctx, rescue{subject: j.subject(), grace: restoreGrace, limit: limit,
		attempt: func(ctx context.Context) error {
			if err := r.start(ctx, j); err != nil {
				return err
			}
			if err := r.awaitReady(ctx, j); err != nil {
				return err
			}
			return firstError(r.closeJournal(ctx, j), j.changed)
		}})
}

// start puts the workload back, unless its owner has removed it.
func (r restarter) start(ctx context.Context, j *workloadJournal) error {
	if j.Restored {
		return nil
	}
	r.guards.need(j.subject(), slices.Collect(maps.Keys(j.Volumes))...)
	how, err := r.removal(ctx, j)
	switch {
	case err != nil:
	case how != "":
		r.log.Warn("not restoring a workload", "object", j.subject(), "because", how)
		j.removed = true
		if how != namespaceDeleted {
			err = r.deleteOrphans(ctx, j.StatefulSet)
		}
	case j.StatefulSet != nil:
		err = r.restoreSet(ctx, j)
	default:
		err = r.restoreScale(ctx, j)
	}
	if !isDown(err) {
		r.guards.need(j.subject())
	}
	if err != nil {
		return r.notRestored(j, err)
	}
	if j.removed {
		return nil
	}
	r.markRestored(ctx, j)
	if j.lossAccepted { // Its pods may need empty claims now.
		return r.guards.tidy(ctx)
	}
	return nil
}

func (r restarter) notRestored(j *workloadJournal, err error) error {
	if codeOf(err) != "" {
		return err
	}
	remedy := fmt.Sprintf("remove the cause and run again; Secret/%s/%s holds the way back",
		workloadNamespace, j.secretName())
	return down(remedy, "%s %s is not restored yet: %v", j.Kind, j.Name, withoutSecrets(err))
}

const namespaceDeleted = "its namespace was deleted"

// removal says how a StatefulSet is known to have been removed while it was away, or is empty. Other kinds are never
// away, so they go when they are removed.
func (r restarter) removal(ctx context.Context, j *workloadJournal) (string, error) {
	if j.StatefulSet == nil {
		return "", nil
	}
	if lost, err := r.namespaceLost(ctx, j.origin, j.StatefulSet); lost || err != nil {
		return because(lost, namespaceDeleted), err
	}
	if set, err := r.getSet(ctx, j.StatefulSet); err != nil || set != nil && set.DeletionTimestamp == nil {
		return "", err
	}
	if uninstalled, err := r.uninstalled(ctx, j.origin); uninstalled || err != nil {
		return because(uninstalled, "its Helm release was uninstalled"), err
	}
	disowned, err := r.objects.ownersRemoved(ctx, j.StatefulSet)
	return because(disowned, "its owner was deleted"), err
}

func because(holds bool, words string) string {
	if holds {
		return words
	}
	return ""
}

// checkData returns an error unless each claim is back on its own volume. A volume of "" stands for whichever the
// claim has.
func (r restarter) checkData(ctx context.Context, j *workloadJournal, volumes map[string]string) error {
	if j.lossAccepted {
		return nil
	}
	for _, name := range slices.Sorted(maps.Keys(volumes)) {
		back, err := r.isBack(ctx, j.Namespace, name, volumes[name])
		if err != nil {
			return err
		}
		if !back {
			return down("get that PVC back and run again; or, to start without that data, run: "+j.howToForce(),
				"%s %s stays down until PVC %s is back on its own volume", j.Kind, j.Name, name)
		}
	}
	return nil
}

func (r restarter) isBack(ctx context.Context, namespace, name, volumeName string) (bool, error) {
	claim, err := r.getClaim(ctx, namespace, name)
	switch {
	case err != nil || claim == nil || claim.DeletionTimestamp != nil:
		return false, err
	case volumeName != "" && claim.Spec.VolumeName != volumeName:
		return false, nil
	case volumeName == "" && !metav1.HasAnnotation(claim.ObjectMeta, markAnnotation):
		return !r.guards.isNeeded(claimSubject(claim)), nil // Otherwise a journal shows that it is not the right one.
	}
	volume, err := r.getVolume(ctx, claim.Spec.VolumeName)
	return reservedFor(volume, claim), err
}

// awaitReady waits until as many pods are Ready as were before, or as are wanted now if that is fewer.
func (r restarter) awaitReady(ctx context.Context, j *workloadJournal) error {
	if j.removed || j.Ready != nil && *j.Ready == 0 {
		return nil
	}
	count := r.countScalable
	if j.StatefulSet != nil {
		count = r.countSet
	}
	var ready, wanted int32
	err := kube.Await(ctx, readyWait, func() (bool, error) {
		now, replicas, err := count(ctx, j)
		if err != nil {
			return false, err
		}
		if ready, wanted = now, replicas; j.Ready != nil {
			wanted = min(wanted, *j.Ready)
		}
		return ready >= wanted, nil
	})
	if !outOfTime(ctx, err) || wanted == 0 && !errors.Is(err, kube.ErrTimeout) {
		return err
	}
	return down("find what keeps its pods from being Ready; to stop waiting for them, run: "+j.howToEnd(),
		"%s %s was started again, but only %d of %d pods are Ready", j.Kind, j.Name, ready, wanted)
}

// claimsIn lists the claims that a pod template mounts, for checkData.
func claimsIn(template *corev1.PodTemplateSpec) map[string]string {
	claims := map[string]string{}
	for _, volume := range template.Spec.Volumes {
		if source := volume.PersistentVolumeClaim; source != nil {
			claims[source.ClaimName] = ""
		}
	}
	return claims
}

func restartedError(subject runner.Subject) error {
	return pending(runner.CodeChanging, "suspend what applies it, such as Flux or Argo CD, then run again",
		"something started %s %s again before its PVCs could move", subject.Kind, subject.Name)
}
