package rebind

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/cozystack/cozymigrate/internal/kube"
	"github.com/cozystack/cozymigrate/internal/text"
	"github.com/cozystack/cozymigrate/runner"
)

// Planning for StatefulSets; replica.go carries it out.

// ordinalOf reads the name that a StatefulSet gives a claim: <template>-<set>-<ordinal>.
func ordinalOf(claim, template, set string) (int32, bool) {
	digits, found := strings.CutPrefix(claim, template+"-"+set+"-")
	ordinal, err := strconv.ParseUint(digits, 10, 31)
	return int32(ordinal), found && err == nil
}

func (m *candidate) findSet(sets []*appsv1.StatefulSet) {
	for _, set := range sets {
		for i := 0; set.Namespace == m.claim.Namespace && i < len(set.Spec.VolumeClaimTemplates); i++ {
			template := set.Spec.VolumeClaimTemplates[i].Name
			if ordinal, found := ordinalOf(m.claim.Name, template, set.Name); found {
				m.set, m.template, m.ordinal = set, template, ordinal
				return
			}
		}
	}
}

func (m *candidate) needsRestart() error {
	return pending("use --in-use=restart", "StatefulSet %s would replace claim %s with an empty one the moment it is gone", m.set.Name, m.claim.Name)
}

func replicas(set *appsv1.StatefulSet) int32 { return *cmp.Or(set.Spec.Replicas, new(int32(1))) }

// hasReplica tells whether the controller wants a pod, and so claims, for an ordinal.
func hasReplica(set *appsv1.StatefulSet, ordinal int32) bool {
	first := cmp.Or(set.Spec.Ordinals, &appsv1.StatefulSetOrdinals{}).Start
	return ordinal >= first && ordinal-first < replicas(set)
}

func podName(set *appsv1.StatefulSet, ordinal int32) string {
	return fmt.Sprintf("%s-%d", set.Name, ordinal)
}

func (c *Cluster) staleTemplates(set *appsv1.StatefulSet) (names []string) {
	for _, template := range set.Spec.VolumeClaimTemplates {
		if ClassOf(&template) == c.From {
			names = append(names, template.Name)
		}
	}
	return names
}

// checkSet decides whether a StatefulSet can be deleted and made again with nothing lost.
func checkSet(set *appsv1.StatefulSet) error {
	switch status := set.Status; {
	case set.DeletionTimestamp != nil:
		return pending(awaitIt, "StatefulSet %s is being deleted", set.Name)
	case len(set.Finalizers) > 0:
		return pending("let their owners release it, then run again", "StatefulSet %s has the finalizers %s", set.Name, text.Some(set.Finalizers))
	case status.CurrentRevision != status.UpdateRevision && status.UpdatedReplicas < status.Replicas:
		return pending(awaitIt, "StatefulSet %s is in a rollout, whose older revision would be lost", set.Name)
	}
	return checkUnowned("StatefulSet", set)
}

// newClasses gives each stale template the class that its lowest replica has moved to, or is about to.
func (c *Cluster) newClasses(s *survey, set *appsv1.StatefulSet, moves []*candidate) map[string]string {
	classes := map[string]string{}
	for _, template := range c.staleTemplates(set) {
		lowest := int32(math.MaxInt32)
		consider := func(claim, class string) {
			if ordinal, found := ordinalOf(claim, template, set.Name); found && ordinal < lowest && class != c.From && s.classes[class] != nil {
				lowest, classes[template] = ordinal, class
			}
		}
		for claim, class := range s.classOf {
			if claim.Namespace == set.Namespace {
				consider(claim.Name, class)
			}
		}
		for _, m := range moves {
			consider(m.claim.Name, m.to)
		}
	}
	return classes
}

// setChange restarts the replicas whose claims move, or else only corrects the templates, or else reports them.
func (c *Cluster) setChange(ctx context.Context, s *survey, set *appsv1.StatefulSet, moves []*candidate) runner.Change {
	stale, classes := c.staleTemplates(set), c.newClasses(s, set, moves)
	if len(moves)+len(stale) == 0 || OptedOut(cmp.Or(s.namespaces[set.Namespace], &corev1.Namespace{})) {
		return runner.Change{Independent: true}
	}
	subject, warnings := c.subject("StatefulSet", set), sourceWarnings("", set, c.From)
	if len(moves) == 0 && (!c.Restart || len(classes) == 0 || checkSet(set) != nil) {
		return runner.Change{Subject: subject, Independent: true, Action: "left as it is", Warnings: append(warnings, fmt.Sprintf(
			"its volumeClaimTemplates (%s) still name %s, so new replicas get that class; change its source, or use --in-use=restart", text.Some(stale), c.From))}
	}

	var steps []string
	if len(moves) > 0 {
		steps = append(steps, "restart one replica at a time, "+describeMoves(moves))
	}
	for _, template := range slices.Sorted(maps.Keys(classes)) {
		steps = append(steps, fmt.Sprintf("set template %s to %s", template, classes[template]))
	}
	change := c.change(subject, strings.Join(steps, ", "), func(ctx context.Context) error { return c.rollSet(ctx, set, classes, moves) })
	change.Warnings, change.Err = slices.Concat(warnings, claimWarnings(moves, c.From)), c.rehearseSet(ctx, set, classes)
	return change
}

func (c *Cluster) rehearseSet(ctx context.Context, set *appsv1.StatefulSet, classes map[string]string) error {
	namespace := set.Namespace
	if err := c.mayDo(ctx, workloadPermissions(namespace, permission{namespace, "", "pods/eviction", "create"}, permission{namespace, "", "pods", "get"},
		permission{namespace, "apps", "statefulsets", "get"}, permission{namespace, "apps", "statefulsets", "patch"})...); err != nil {
		return err
	}
	if err := rehearseDelete(ctx, c.Client.AppsV1().RESTClient(), "statefulsets", set); err != nil {
		return refused(ctx, "deleting the StatefulSet", err)
	}
	_, err := c.Client.AppsV1().StatefulSets(namespace).Create(ctx, successorSet(set, classes), metav1.CreateOptions{DryRun: dryRun})
	if apierrors.IsAlreadyExists(err) {
		return nil // noticed after admission
	}
	if kube.IsRefusal(err) {
		err = errors.New(kube.Unquoted(err, true)) // a pod template can hold credentials
	}
	return refused(ctx, "creating the StatefulSet again", err)
}

func successorSet(old *appsv1.StatefulSet, classes map[string]string) *appsv1.StatefulSet {
	old = old.DeepCopy()
	set := &appsv1.StatefulSet{ObjectMeta: reborn(old.ObjectMeta), Spec: old.Spec}
	for i := range set.Spec.VolumeClaimTemplates {
		if template := &set.Spec.VolumeClaimTemplates[i]; classes[template.Name] != "" {
			setClass(template, classes[template.Name])
		}
	}
	return set
}
