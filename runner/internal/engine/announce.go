package engine

import (
	"context"
	"fmt"
	"time"

	"github.com/cozystack/cozymigrate/runner/internal/apply"
	"github.com/cozystack/cozymigrate/runner/internal/history"
	"github.com/cozystack/cozymigrate/runner/internal/status"
)

func (s *session) announce(ctx context.Context, event status.Event) {
	if !s.counter.missing() {
		event.Counter = s.counter.object.UID
	}
	s.publisher.Announce(ctx, event)
}

func (s *session) warn(ctx context.Context, reason, format string, args ...any) {
	s.announce(ctx, status.Event{Warning: true, Reason: reason, Message: fmt.Sprintf(format, args...)})
}

// refuse leaves an Event, and has the status give the cause.
func (s *session) refuse(ctx context.Context, cause error) {
	if s.DryRun || apply.Interruption(ctx) != nil {
		return
	}
	s.refusal = cause
	s.warn(ctx, "Refused", "%v", cause)
}

// refuseUnread is refuse for a history that this build cannot read, so that little is known but the cause.
func (e *Engine) refuseUnread(ctx context.Context, cause error) {
	found, err := e.readCounter(ctx)
	if err != nil || e.DryRun {
		return
	}
	s := &session{Engine: e, counter: found, history: &history.History{}}
	s.choose()
	s.refuse(ctx, cause)
	current := s.status()
	current.WithoutHistory = true
	s.publisher.Publish(ctx, current, "")
}

func (s *session) announceStart(ctx context.Context, id history.ID) {
	s.Log.Info("migration started", "migration", id.From, "name", id.Name)
	s.announce(ctx, status.Event{Reason: "MigrationStarted", Message: id.String() + " started"})
}

func (s *session) announceResult(ctx context.Context, r apply.Result) {
	label := apply.Label(r.From, r.Name)
	log := s.Log.With("migration", r.From, "name", r.Name)
	s.announceUrgent(ctx, r)
	switch {
	case r.Failure != nil:
		log.Warn("migration failed", "outcome", r.Outcome, "error", r.Failure.Problem())
		s.warn(ctx, "MigrationFailed", "%s %s: %s", label, r.Outcome, r.Failure.Problem())
	case r.Counts.Pending > 0:
		example := r.Pending()[0].Problem()
		log.Warn("migration left work pending", "done", r.Counts.Done, "pending", r.Counts.Pending, "example", example)
		s.warn(ctx, "WorkPending", "%s finished: %d done, %d pending, such as %s",
			label, r.Counts.Done, r.Counts.Pending, example)
	default:
		log.Info("migration finished", "done", r.Counts.Done)
		message := fmt.Sprintf("%s finished: %d done", label, r.Counts.Done)
		s.announce(ctx, status.Event{Reason: "MigrationFinished", Message: message})
	}
}

func (s *session) announceRecovery(ctx context.Context, r apply.Result) {
	label := apply.Label(r.From, r.Name)
	log := s.Log.With("migration", r.From, "name", r.Name)
	switch {
	case s.announceUrgent(ctx, r):
	case r.Failure != nil:
		log.Warn("recovery failed", "error", r.Failure.Problem())
		s.warn(ctx, "MigrationFailed", "the recovery of %s %s: %s", label, r.Outcome, r.Failure.Problem())
	default:
		log.Info("recovered", "done", r.Counts.Done)
		s.announce(ctx, status.Event{Reason: "Recovered", Message: "what " + label + " had taken down is back"})
	}
}

func (s *session) announceUrgent(ctx context.Context, r apply.Result) (found bool) {
	urgent := urgentItems(r)
	for _, item := range urgent {
		s.Log.Error("something is down", "migration", r.From, "object", item.Where(), "reason", item.Reason)
	}
	if len(urgent) > 0 {
		s.warn(ctx, "SomethingDown", "%s has %d down, such as %s",
			apply.Label(r.From, r.Name), len(urgent), urgent[0].Problem())
	}
	return len(urgent) > 0
}

// publish brings the MigrationStatus up to date. running names what the run is at, if it is under way.
func (s *session) publish(ctx context.Context, running string) {
	if !s.counter.missing() || s.refusal != nil || s.history.Exists() {
		s.publisher.Publish(ctx, s.status(), running)
	}
}

// publishUnlocked leaves the MigrationStatus to a run that is under way.
func (s *session) publishUnlocked(ctx context.Context) {
	if !s.looksBusy() {
		s.publish(ctx, "")
	}
}

// keepPublishing shows that the run is alive until stop is called.
func (s *session) keepPublishing(ctx context.Context, running string) (stop func()) {
	if s.DryRun {
		return func() {}
	}
	current := s.status()
	s.publisher.Publish(ctx, current, running)
	stopping, stopped := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(stopped)
		for {
			select {
			case <-stopping:
				return
			case <-time.After(status.RenewEvery):
				s.publisher.Publish(ctx, current, running)
			}
		}
	}()
	return func() {
		close(stopping)
		<-stopped
	}
}
