package engine

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/cozystack/cozymigrate/internal/build"
	"github.com/cozystack/cozymigrate/runner/internal/history"
)

// session is the counter, the history and the sequence as one command sees them.
// Only one that holds the lock may write the first two.
type session struct {
	*Engine
	sequence
	counter counter
	history *history.History

	// refusal is why this command will not go on.
	refusal error
	// unseen lists, in a dry run, the migrations so far whose effect later ones cannot see.
	unseen []int
}

// open reads the counter first: pending work is stored before the stamp that passes it, so none is missed.
func (e *Engine) open(ctx context.Context) (s *session, err error) {
	s = &session{Engine: e}
	if s.counter, err = e.readCounter(ctx); err != nil {
		return nil, err
	}
	if s.history, err = history.Open(ctx, e.place()); err != nil {
		return nil, err
	}
	if s.counter.missing() && s.history.Exists() { // Another run may have made both meanwhile.
		if s.counter, err = e.readCounter(ctx); err != nil {
			return nil, err
		}
	}
	if s.choose(); s.history.Pin != nil {
		s.applyPin(*s.history.Pin)
		s.choose()
	}
	return s, nil
}

// applyPin takes the pin for the counter, unless that has moved further than the pinned run can account for.
func (s *session) applyPin(pin int) {
	var last history.Run
	if n := len(s.history.Runs); n > 0 {
		last = s.history.Runs[n-1]
	}
	if found := s.counter.version; last.Command != history.CommandStamp && found > pin && found != last.From+1 {
		// Scripts that stamp go one number at a time, so another runner has been through them all.
		if s.scriptsStamp && found <= defaultTarget(s.steps) {
			s.history.Pin = nil
			return
		}
		s.counter.invalid = fmt.Errorf("%s says %d, but %s was still unfinished at version %d; find out what has "+
			"run since, then set the true version with `stamp N`", s.counterName(), found, last.ID, pin)
		return
	}
	if s.counter.missing() {
		s.counter.object = &corev1.ConfigMap{}
	}
	s.counter.version, s.counter.invalid = pin, nil
}

// locked calls work with the lock held and a killed predecessor's state put right. A dry run takes no lock.
func (e *Engine) locked(ctx context.Context, work func(context.Context, *session) error) error {
	if e.DryRun {
		s, _, err := e.observe(ctx)
		if err != nil {
			return err
		}
		return work(ctx, s)
	}
	return e.lock.Hold(ctx, func(ctx context.Context) error {
		s, err := e.open(ctx)
		if err != nil {
			return err
		}
		s.history.MarkInterrupted(restartRemedy)
		if s.counter.valid() {
			s.history.SawVersion(s.counter.version)
			if err := s.unpin(ctx); err != nil {
				return err
			}
		}
		defer s.publish(ctx, "")
		return work(ctx, s)
	})
}

// observe reads without the lock. What the history calls running counts only while its runner holds the lock.
func (e *Engine) observe(ctx context.Context) (s *session, holder string, err error) {
	if s, err = e.open(ctx); err != nil || !s.looksBusy() {
		return s, "", err
	}
	// The lock is read on both sides of the history, or a run that starts or ends just then would look killed.
	before, _, err := e.lock.Holder(ctx)
	if err != nil {
		return nil, "", err
	}
	if s, err = e.open(ctx); err != nil {
		return nil, "", err
	}
	holder, expired, err := e.lock.Holder(ctx)
	if expired {
		before, holder = "", ""
	}
	alive := func(r history.Run) bool {
		return r.Outcome == history.Running && (r.Holder == holder || r.Holder == before)
	}
	if !slices.ContainsFunc(s.history.Runs, alive) {
		s.history.MarkInterrupted(restartRemedy)
	}
	return s, holder, err
}

// looksBusy tells whether the history has a run with no outcome yet.
func (s *session) looksBusy() bool {
	return slices.ContainsFunc(s.history.Records, func(r *history.Record) bool { return r.State == history.Running })
}

// restartRemedy says what the next run does with a migration that was stopped half-way.
func restartRemedy(id history.ID) string {
	if isScript(id) {
		return "run again; the script starts again from the top"
	}
	return "run again; it goes on from here"
}

// unpin makes the counter say what the history knows to be true.
func (s *session) unpin(ctx context.Context) error {
	if s.history.Pin == nil {
		return nil
	}
	if err := s.setCounter(ctx, *s.history.Pin, anything); err != nil {
		return err
	}
	s.history.Pin = nil
	return s.history.Save(ctx)
}

// start adds a line to the history.
func (s *session) start(run history.Run) {
	run.Build, run.Holder = build.Version(), s.lock.Identity()
	s.history.Start(run)
}
