package status

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/util/retry"

	"github.com/cozystack/cozymigrate/internal/kube"
	"github.com/cozystack/cozymigrate/internal/text"
	"github.com/cozystack/cozymigrate/runner/internal/api"
	"github.com/cozystack/cozymigrate/runner/internal/history"
)

const (
	// RenewEvery is how often a run has to publish, so that its deadline stays ahead.
	RenewEvery   = 30 * time.Second
	overdueAfter = 4 * RenewEvery
)

// Event is something that happened to the counter.
type Event struct {
	Warning         bool
	Reason, Message string
	// Counter is the UID of the counter's ConfigMap, if there is one.
	Counter types.UID
}

// Publisher writes what only mirrors the history. A write that fails is logged,
// and never fails a run or delays it for long.
type Publisher struct {
	Client  kubernetes.Interface
	Dynamic dynamic.Interface
	// Namespace and Name are the counter's.
	Namespace, Name string
	Log             *slog.Logger
}

// Announce records an Event on the counter.
func (p Publisher) Announce(ctx context.Context, e Event) {
	now := metav1.Now()
	event := &corev1.Event{
		ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprintf("%s.%x", p.Name, now.UnixNano())},
		InvolvedObject: corev1.ObjectReference{
			APIVersion: "v1", Kind: "ConfigMap", Namespace: p.Namespace, Name: p.Name, UID: e.Counter,
		},
		Type: corev1.EventTypeNormal, Reason: e.Reason, Message: text.Clean(e.Message, 1000),
		Source: corev1.EventSource{Component: "cozymigrate"}, FirstTimestamp: now, LastTimestamp: now, Count: 1,
	}
	if e.Warning {
		event.Type = corev1.EventTypeWarning
	}
	p.try(ctx, "Event", func(ctx context.Context) error {
		_, err := p.Client.CoreV1().Events(p.Namespace).Create(ctx, event, metav1.CreateOptions{})
		if apierrors.IsAlreadyExists(err) {
			return nil // It is ours, and the reply was lost.
		}
		return err
	})
}

// Publish brings the MigrationStatus up to date, if its CRD is installed.
// running names what a run is at, and is empty between runs.
func (p Publisher) Publish(ctx context.Context, s *Status, running string) {
	p.try(ctx, "MigrationStatus", func(ctx context.Context) error {
		return retry.OnError(kube.Conflicts, history.LostRace, func() error { return p.update(ctx, s, running) })
	})
}

func (p Publisher) update(ctx context.Context, s *Status, running string) error {
	client := p.Dynamic.Resource(api.Resource)
	object, err := kube.GetUnstructured(ctx, client, p.Name)
	if kube.IsUnserved(err) {
		return nil
	}
	if object == nil && err == nil {
		blank := &unstructured.Unstructured{}
		blank.SetGroupVersionKind(api.Resource.GroupVersion().WithKind("MigrationStatus"))
		blank.SetName(p.Name)
		object, err = client.Create(ctx, blank, metav1.CreateOptions{})
	}
	if err != nil {
		return err
	}
	var stored api.MigrationStatus
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &stored); err != nil {
		return err
	}
	state := s.state(stored, running, time.Now())
	if equality.Semantic.DeepEqual(state, stored.Status) {
		return nil
	}
	if object.Object["status"], err = runtime.DefaultUnstructuredConverter.ToUnstructured(&state); err != nil {
		return err
	}
	_, err = client.UpdateStatus(ctx, object, metav1.UpdateOptions{})
	return err
}

func (p Publisher) try(ctx context.Context, kind string, write func(context.Context) error) {
	ctx, cancel := context.WithTimeout(kube.Writable(context.WithoutCancel(ctx)), 3*time.Second)
	defer cancel()
	if err := write(ctx); err != nil && kube.Guard(ctx) == nil {
		p.Log.Warn("could not write a report; `status` is still right", "kind", kind, "error", err)
	}
}
