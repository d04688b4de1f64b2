package rebind

import (
	"context"
	"slices"
	"strings"

	autoscalingv1 "k8s.io/api/autoscaling/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"

	"github.com/cozystack/cozymigrate/internal/kube"
	"github.com/cozystack/cozymigrate/internal/text"
	"github.com/cozystack/cozymigrate/runner"
)

// scalable is a Deployment or a ReplicaSet, which is stopped by scaling it to zero.
type scalable struct {
	kind string
	metav1.Object
}

func (w scalable) same(other scalable) bool { return w.GetUID() == other.GetUID() }

// scalableOf finds what to scale in order to stop the pods of a ReplicaSet.
func (s *survey) scalableOf(owner *metav1.OwnerReference) (scalable, error) {
	replicaSet := owned(s.replicaSets, owner)
	if replicaSet == nil {
		return scalable{}, pending(awaitIt, "in use by a pod of ReplicaSet %s, which is gone", owner.Name)
	}
	w := scalable{"ReplicaSet", replicaSet}
	if parent := metav1.GetControllerOf(replicaSet); is(parent, "Deployment") {
		if deployment := owned(s.deployments, parent); deployment != nil {
			w = scalable{"Deployment", deployment}
		}
	}
	// An ordinary autoscaler leaves a workload at zero alone. One that scales from zero, as KEDA's do, would not.
	for _, autoscaler := range s.autoscalers {
		target, least := autoscaler.Spec.ScaleTargetRef, autoscaler.Spec.MinReplicas
		if autoscaler.Namespace == w.GetNamespace() && target.Kind == w.kind && target.Name == w.GetName() &&
			(least != nil && *least == 0 || metav1.GetControllerOf(autoscaler) != nil) {
			return w, pending("pause the autoscaler and stop the workload yourself, then run again",
				"HorizontalPodAutoscaler %s could start %s %s while its claim is away", autoscaler.Name, w.kind, w.GetName())
		}
	}
	return w, checkUnowned(w.kind, w)
}

func checkUnowned(kind string, workload metav1.Object) error {
	if owner := metav1.GetControllerOf(workload); owner != nil {
		return pending("change the class in that object, or stop the workload through it and run again",
			"%s %s belongs to %s %s, whose operator would undo a restart", kind, workload.GetName(), owner.Kind, owner.Name)
	}
	return nil
}

// sharingWorkloads groups claims so that each workload stops once, along with all that share a claim with it.
func sharingWorkloads(moves []*candidate) (groups [][]*candidate) {
	for _, m := range moves {
		var merged []*candidate
		groups = slices.DeleteFunc(groups, func(group []*candidate) bool {
			shares := slices.ContainsFunc(workloadsOf(group), func(w scalable) bool { return slices.ContainsFunc(m.scaled, w.same) })
			if shares {
				merged = append(merged, group...)
			}
			return shares
		})
		groups = append(groups, append(merged, m))
	}
	return groups
}

func workloadsOf(moves []*candidate) (workloads []scalable) {
	for _, m := range moves {
		for _, w := range m.scaled {
			if !slices.ContainsFunc(workloads, w.same) {
				workloads = append(workloads, w)
			}
		}
	}
	return workloads
}

func (c *Cluster) scaleChange(ctx context.Context, moves []*candidate) runner.Change {
	workloads := workloadsOf(moves)
	var names []string
	var needed []permission
	for _, w := range workloads {
		names = append(names, w.GetName())
		for _, verb := range []string{"get", "update"} {
			needed = append(needed, permission{w.GetNamespace(), "apps", strings.ToLower(w.kind) + "s/scale", verb})
		}
	}
	action := "stop " + text.Some(names) + ", " + describeMoves(moves) + ", start again"
	change := c.change(c.subject(workloads[0].kind, workloads[0]), action, func(ctx context.Context) error {
		return c.whileStopped(ctx, workloads, func() error { return c.vacateAndMove(ctx, moves, disposable) })
	})
	change.Warnings = claimWarnings(moves, c.From)
	change.Err = c.mayDo(ctx, workloadPermissions(workloads[0].GetNamespace(), needed...)...)
	return change
}

// whileStopped calls work with all the workloads at zero replicas.
func (c *Cluster) whileStopped(ctx context.Context, workloads []scalable, work func() error) error {
	if len(workloads) == 0 {
		return work()
	}
	j := newWorkloadJournal(workloads[0].kind, workloads[0])
	scale, err := c.scaler(j).GetScale(ctx, j.Name, metav1.GetOptions{})
	if err != nil {
		return err
	}
	j.Replicas = scale.Spec.Replicas
	return c.disturb(ctx, j, func() error {
		// A scale that is cut off could land after the restore.
		late, cancel := kube.Outlast(ctx, kube.Grace)
		defer cancel()
		if scaled, err := c.rescale(late, j, j.Replicas, 0); err != nil {
			return err
		} else if !scaled {
			return pending("run again", "%s %s was scaled or replaced just then", j.Kind, j.Name)
		}
		return c.whileStopped(ctx, workloads[1:], work)
	})
}

// restoreScale leaves alone a workload that someone has scaled, replaced or deleted since: theirs is the later word.
func (c *Cluster) restoreScale(ctx context.Context, j *workloadJournal) error {
	_, err := c.rescale(ctx, j, 0, j.Replicas)
	return err
}

// rescale changes the replicas of the journalled object only, and only from the expected count.
func (c *Cluster) rescale(ctx context.Context, j *workloadJournal, from, to int32) (scaled bool, err error) {
	err = retry.RetryOnConflict(kube.Conflicts, func() error {
		scale, err := find(ctx, c.scaler(j).GetScale, j.Name)
		if scale == nil || scale.UID != j.UID {
			return err
		}
		if scaled = scale.Spec.Replicas == to; scaled || scale.Spec.Replicas != from {
			return nil
		}
		scale.Spec.Replicas = to // its UID and resourceVersion are the preconditions
		_, err = c.scaler(j).UpdateScale(ctx, j.Name, scale, metav1.UpdateOptions{})
		scaled = err == nil
		return err
	})
	return scaled, err
}

type scaler interface {
	GetScale(context.Context, string, metav1.GetOptions) (*autoscalingv1.Scale, error)
	UpdateScale(context.Context, string, *autoscalingv1.Scale, metav1.UpdateOptions) (*autoscalingv1.Scale, error)
}

func (c *Cluster) scaler(j *workloadJournal) scaler {
	if j.Kind == "Deployment" {
		return c.Client.AppsV1().Deployments(j.Namespace)
	}
	return c.Client.AppsV1().ReplicaSets(j.Namespace)
}
