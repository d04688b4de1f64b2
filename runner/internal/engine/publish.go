package engine

import (
	"context"
	"fmt"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/util/retry"

	"github.com/cozystack/cozymigrate/internal/build"
	"github.com/cozystack/cozymigrate/internal/kube"
	"github.com/cozystack/cozymigrate/internal/text"
	"github.com/cozystack/cozymigrate/runner/internal/api"
)

const maxRelated = 50

// courtesy runs a write that only mirrors the ledger, so that its failure never fails or delays a run for long.
func (s *session) courtesy(ctx context.Context, what string, write func(context.Context) error) {
	ctx, cancel := context.WithTimeout(kube.Writable(context.WithoutCancel(ctx)), 3*time.Second)
	defer cancel()
	if err := write(ctx); err != nil && kube.Guard(ctx) == nil {
		s.Log.Warn("could not write "+what+"; `status` is still right", "error", err)
	}
}

// announce logs a message, and records it as an Event on the counter.
func (s *session) announce(ctx context.Context, eventType, reason, message string) {
	if eventType == corev1.EventTypeWarning {
		s.Log.Warn(message)
	} else {
		s.Log.Info(message)
	}
	stamp := metav1.Now()
	event := &corev1.Event{
		ObjectMeta:     metav1.ObjectMeta{Name: fmt.Sprintf("%s.%x", s.ConfigMap, stamp.UnixNano())},
		InvolvedObject: corev1.ObjectReference{APIVersion: "v1", Kind: "ConfigMap", Namespace: s.Namespace, Name: s.ConfigMap},
		Type:           eventType, Reason: reason, Message: text.Clean(message, 1000),
		Source: corev1.EventSource{Component: "cozymigrate"}, FirstTimestamp: stamp, LastTimestamp: stamp, Count: 1,
	}
	if s.counter.object != nil {
		event.InvolvedObject.UID = s.counter.object.UID
	}
	s.courtesy(ctx, "an Event", func(ctx context.Context) error {
		if _, err := s.Books.CoreV1().Events(s.Namespace).Create(ctx, event, metav1.CreateOptions{}); !apierrors.IsAlreadyExists(err) {
			return err
		}
		return nil // ours, if the reply was lost
	})
}

func (s *session) announceResult(ctx context.Context, r Result) {
	label := Label(r.From, r.Name)
	switch {
	case r.Failure != nil:
		s.announce(ctx, corev1.EventTypeWarning, "MigrationFailed", fmt.Sprintf("%s %s: %s", label, r.Outcome, r.Failure.Problem()))
	case r.Counts.Pending > 0:
		s.announce(ctx, corev1.EventTypeWarning, "WorkPending",
			fmt.Sprintf("%s finished: %d done, %d pending, such as %s", label, r.Counts.Done, r.Counts.Pending, r.Pending()[0].Problem()))
	default:
		s.announce(ctx, corev1.EventTypeNormal, "MigrationFinished", fmt.Sprintf("%s finished: %d done", label, r.Counts.Done))
	}
}

// publish brings the MigrationStatus up to date, if its CRD is installed.
func (s *session) publish(ctx context.Context, progressing bool) {
	if !s.counter.at(s.counter.version) {
		return
	}
	client := s.dynamicBooks.Resource(api.Resource)
	s.courtesy(ctx, "the MigrationStatus", func(ctx context.Context) error {
		return retry.OnError(kube.Conflicts, lostRace, func() error {
			object, err := client.Get(ctx, s.ConfigMap, metav1.GetOptions{})
			if apierrors.IsNotFound(err) && apierrors.IsUnexpectedServerError(err) {
				return nil // the resource itself is unknown
			}
			if apierrors.IsNotFound(err) {
				blank := &unstructured.Unstructured{}
				blank.SetGroupVersionKind(api.Resource.GroupVersion().WithKind("MigrationStatus"))
				blank.SetName(s.ConfigMap)
				object, err = client.Create(ctx, blank, metav1.CreateOptions{})
			}
			if err != nil {
				return err
			}
			var stored api.MigrationStatus
			if err := runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &stored); err != nil {
				return err
			}
			state := s.status().summary(stored, progressing)
			if equality.Semantic.DeepEqual(state, stored.Status) {
				return nil
			}
			if object.Object["status"], err = runtime.DefaultUnstructuredConverter.ToUnstructured(&state); err != nil {
				return err
			}
			_, err = client.UpdateStatus(ctx, object, metav1.UpdateOptions{})
			return err
		})
	})
}

// summary turns a status into that of the custom resource, keeping the transition times that still hold.
func (s *Status) summary(stored api.MigrationStatus, progressing bool) api.State {
	state := api.State{
		Conditions: append([]metav1.Condition{}, stored.Status.Conditions...),
		Pending:    s.PendingCount,
		Versions: []api.Version{
			{Name: "runner", Version: build.Version()},
			{Name: "current", Version: strconv.Itoa(s.Version)},
			{Name: "target", Version: strconv.Itoa(s.Target)},
		},
	}
	for _, condition := range s.conditions(progressing) {
		condition.ObservedGeneration = stored.Generation
		meta.SetStatusCondition(&state.Conditions, condition)
	}
	for _, m := range s.Migrations {
		items := m.attention()
		for _, item := range items[:min(len(items), maxRelated-len(state.RelatedObjects))] {
			state.RelatedObjects = append(state.RelatedObjects, api.RelatedObject{
				Cluster: item.Cluster, Kind: item.Kind, Namespace: item.Namespace, Name: item.Name, Reason: item.Reason, Remedy: item.Remedy,
			})
		}
	}
	return state
}

func (s *Status) conditions(progressing bool) []metav1.Condition {
	const yes, no = metav1.ConditionTrue, metav1.ConditionFalse
	position := fmt.Sprintf("Version %d, target %d.", s.Version, s.Target)
	available := metav1.Condition{Type: "Available", Status: yes, Reason: "AtTarget", Message: position}
	progress := metav1.Condition{Type: "Progressing", Status: no, Reason: "Idle", Message: "No migration is running."}
	degraded := metav1.Condition{Type: "Degraded", Status: no, Reason: "AsExpected", Message: "No migration has failed."}
	upgradeable := metav1.Condition{Type: "Upgradeable", Status: yes, Reason: "AsExpected", Message: "No work is pending."}

	if s.Version < s.Target {
		available.Status, available.Reason = no, "BehindTarget"
		upgradeable.Status, upgradeable.Reason, upgradeable.Message = no, "BehindTarget", position+" Run `up` before the next upgrade."
	}
	for _, m := range s.Migrations {
		label := Label(m.From, m.Name)
		if m.State == Running && progressing {
			progress.Status, progress.Reason, progress.Message = yes, "Migrating", "Running "+label+"."
		}
		if len(m.Pending) > 0 && degraded.Status == no {
			upgradeable.Status, upgradeable.Reason = no, "WorkPending"
			upgradeable.Message = fmt.Sprintf("%d pending. Apply the remedies that `status` lists, then run `up`. For example, %s", s.PendingCount, m.Pending[0].Problem())
		}
		if m.Failure != nil { // kept while a retry runs, so that the condition does not flap
			degraded.Status, degraded.Reason, degraded.Message = yes, "MigrationFailed", label+": "+m.Failure.Problem()
			upgradeable.Status, upgradeable.Reason, upgradeable.Message = no, degraded.Reason, degraded.Message
		}
	}
	return []metav1.Condition{available, progress, degraded, upgradeable}
}
