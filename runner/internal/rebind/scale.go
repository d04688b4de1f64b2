package rebind

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	autoscalingv1 "k8s.io/api/autoscaling/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/retry"
	"k8s.io/utils/ptr"

	"github.com/cozystack/cozymigrate/internal/kube"
	"github.com/cozystack/cozymigrate/runner"
)

// scalable is a Deployment or a ReplicaSet, which is stopped by scaling it to zero.
type scalable struct {
	kind, namespace, name string
	uid                   types.UID
}

func (j *workloadJournal) scalable() scalable { return scalable{j.Kind, j.Namespace, j.Name, j.UID} }

func (w scalable) subject() runner.Subject {
	return runner.Subject{Kind: w.kind, Namespace: w.namespace, Name: w.name}
}

func (w scalable) changedError() error {
	return pending(runner.CodeChanging, "run again", "%s %s was scaled or replaced just then", w.kind, w.name)
}

// scalableState is what the two kinds have in common.
type scalableState struct {
	version         string
	template        *corev1.PodTemplateSpec
	replicas, ready int32
	// observed says that the status is about the current spec.
	observed bool
	// oldPods says that a Deployment still has pods of an earlier template.
	oldPods bool
}

// readScalable returns nil if the workload is gone, going or replaced.
func (c *cluster) readScalable(ctx context.Context, w scalable) (*scalableState, error) {
	if w.kind == kindReplicaSet {
		set, err := kube.Get(ctx, c.client.AppsV1().ReplicaSets(w.namespace).Get, w.name)
		if set == nil || set.UID != w.uid || set.DeletionTimestamp != nil {
			return nil, err
		}
		return &scalableState{
			version: set.ResourceVersion, template: &set.Spec.Template, replicas: ptr.Deref(set.Spec.Replicas, 1),
			ready: set.Status.ReadyReplicas, observed: set.Status.ObservedGeneration >= set.Generation,
		}, nil
	}
	deployment, err := kube.Get(ctx, c.client.AppsV1().Deployments(w.namespace).Get, w.name)
	if deployment == nil || deployment.UID != w.uid || deployment.DeletionTimestamp != nil {
		return nil, err
	}
	spec, status := deployment.Spec, deployment.Status
	return &scalableState{
		version: deployment.ResourceVersion, template: &spec.Template, replicas: ptr.Deref(spec.Replicas, 1),
		ready: status.ReadyReplicas, observed: status.ObservedGeneration >= deployment.Generation,
		oldPods: status.UpdatedReplicas < status.Replicas,
	}, nil
}

// restartScaled stops the workloads together, moves their claims, and starts them again whatever that came to.
func (r restarter) restartScaled(ctx context.Context, workloads []scalable, moves []*candidate) error {
	if err := r.prepareAll(ctx, moves); err != nil {
		return err
	}
	var journals []*workloadJournal
	for _, w := range workloads {
		j, err := r.describeScalable(ctx, w, moves)
		if err != nil {
			return err
		}
		journals = append(journals, j)
	}

	opened, err := r.stopAll(ctx, journals)
	if err == nil {
		err = r.moveAll(ctx, vacating{moves: moves, checkStopped: func(ctx context.Context) error {
			return r.checkStopped(ctx, workloads)
		}})
	}

	// They start side by side, since one may not be Ready without another.
	errs := make([]error, len(opened))
	var starting sync.WaitGroup
	for i, j := range opened {
		starting.Go(func() { errs[i] = r.bringBack(ctx, j, 0) })
	}
	starting.Wait()
	return gravest(err, gravest(errs...))
}

// describeScalable returns the journal for a workload, if the workload can come back.
func (r restarter) describeScalable(ctx context.Context, w scalable, moves []*candidate) (*workloadJournal, error) {
	var state *scalableState
	err := kube.Await(ctx, controllerWait, func() (done bool, err error) {
		state, err = r.readScalable(ctx, w)
		return state == nil || state.observed, err
	})
	switch {
	case errors.Is(err, kube.ErrTimeout):
		return nil, pending(codeCannotRestart, "check the controller manager, then run again",
			"the controller has not caught up with %s %s", w.kind, w.name)
	case err != nil:
		return nil, err
	case state == nil:
		return nil, w.changedError()
	}
	own := slices.DeleteFunc(slices.Clone(moves), func(m *candidate) bool { return !slices.Contains(m.scaled, w) })
	j := newWorkloadJournal(w.subject(), w.uid, own)
	j.Replicas, j.Ready = state.replicas, &state.ready
	return j, r.checkScalable(ctx, w, state)
}

// stopAll returns the journals that it has opened, even with an error.
func (r restarter) stopAll(ctx context.Context, journals []*workloadJournal) (opened []*workloadJournal, err error) {
	// A write that is cut off could land after the restore.
	late, cancel := r.outlast(ctx, moveGrace)
	defer cancel()
	for _, j := range journals {
		if ctx.Err() != nil {
			return opened, context.Cause(ctx)
		}
		if err := r.openJournal(late, j); err != nil {
			return opened, err
		}
		opened = append(opened, j)
		scaled, err := r.rescale(late, j.scalable(), j.Replicas, 0)
		if err != nil {
			return opened, err
		}
		if !scaled {
			return opened, j.scalable().changedError()
		}
	}
	return opened, nil
}

func (r restarter) checkStopped(ctx context.Context, workloads []scalable) error {
	for _, w := range workloads {
		state, err := r.readScalable(ctx, w)
		if err != nil {
			return err
		}
		if state == nil || state.replicas > 0 {
			return restartedError(w.subject())
		}
	}
	return nil
}

// restoreScale leaves alone a workload that someone has scaled, replaced or deleted since: theirs is the later word.
func (r restarter) restoreScale(ctx context.Context, j *workloadJournal) error {
	state, err := r.readScalable(ctx, j.scalable())
	if err != nil || state == nil || state.replicas > 0 {
		return err
	}
	// Only the claims that it still mounts matter.
	volumes := claimsIn(state.template)
	for claim := range volumes {
		var moved bool
		if volumes[claim], moved = j.Volumes[claim]; !moved && !j.fromReleasedBuild() {
			delete(volumes, claim)
		}
	}
	if err := r.checkData(ctx, j, volumes); err != nil {
		return err
	}
	_, err = r.rescale(ctx, j.scalable(), 0, j.Replicas)
	return err
}

func (r restarter) countScalable(ctx context.Context, j *workloadJournal) (ready, wanted int32, err error) {
	state, err := r.readScalable(ctx, j.scalable())
	if state == nil {
		return 0, 0, err
	}
	if !state.observed {
		return 0, state.replicas, nil
	}
	return state.ready, state.replicas, nil
}

// rescale changes the replicas of that very object, and only from the expected count.
func (r restarter) rescale(ctx context.Context, w scalable, from, to int32) (scaled bool, err error) {
	err = retry.RetryOnConflict(kube.Conflicts, func() error {
		state, err := r.readScalable(ctx, w)
		if state == nil {
			return err
		}
		if scaled = state.replicas == to; scaled || state.replicas != from {
			return nil
		}
		err = r.setScale(ctx, w, state.version, to, metav1.UpdateOptions{})
		scaled = err == nil
		return err
	})
	return scaled, err
}

// setScale checks the reply. version, if set, is a precondition.
func (c *cluster) setScale(
	ctx context.Context, w scalable, version string, count int32, opts metav1.UpdateOptions,
) error {
	update := c.client.AppsV1().Deployments(w.namespace).UpdateScale
	if w.kind == kindReplicaSet {
		update = c.client.AppsV1().ReplicaSets(w.namespace).UpdateScale
	}
	reply, err := update(ctx, w.name, &autoscalingv1.Scale{
		ObjectMeta: metav1.ObjectMeta{Namespace: w.namespace, Name: w.name, UID: w.uid, ResourceVersion: version},
		Spec:       autoscalingv1.ScaleSpec{Replicas: count},
	}, opts)
	if err == nil && reply.Spec.Replicas != count {
		return fmt.Errorf("admission makes %d replicas of %d", reply.Spec.Replicas, count)
	}
	return err
}
