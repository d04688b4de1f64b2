package engine

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"

	"github.com/cozystack/cozymigrate/internal/build"
	"github.com/cozystack/cozymigrate/internal/kube"
	"github.com/cozystack/cozymigrate/internal/text"
	"github.com/cozystack/cozymigrate/runner"
)

// session is the counter and the ledger as one command sees them. Only one that holds the lock may write them.
type session struct {
	*Engine
	counter counter
	ledger  *ledger

	stored *corev1.ConfigMap // holds the ledger; nil if there is none yet
	noting sync.Mutex
}

func (e *Engine) ledgerName() string { return e.ConfigMap + "-history" }

// open reads the counter first: pending work is stored before the stamp that passes it, so none is missed.
func (e *Engine) open(ctx context.Context) (s *session, err error) {
	s = &session{Engine: e, ledger: &ledger{Format: ledgerFormat}}
	if s.counter, err = e.readCounter(ctx); err != nil {
		return nil, err
	}
	if s.stored, err = e.readConfigMap(ctx, e.ledgerName()); err != nil {
		return nil, err
	}
	if s.stored != nil {
		if s.ledger, err = decodeLedger(s.stored.Data[ledgerKey]); err != nil {
			return nil, fmt.Errorf("ConfigMap/%s/%s: %w", e.Namespace, e.ledgerName(), err)
		}
	}
	if s.ledger.Pin != nil {
		s.applyPin(*s.ledger.Pin)
	}
	return s, nil
}

// applyPin takes the pin for the counter, unless that has moved further than the pinned run can account for.
func (s *session) applyPin(pin int) {
	var last Run
	if n := len(s.ledger.Runs); n > 0 {
		last = s.ledger.Runs[n-1]
	}
	if found := s.counter.version; last.Command != "stamp" && found > pin && found != last.From+1 {
		s.ledger.Pin = nil
		s.counter.invalid = fmt.Errorf("%s says %d, but %s was still unfinished at version %d; find out what has run since, then set the true version with `stamp N`",
			s.counterName(), found, Label(last.From, last.Name), pin)
		return
	}
	s.counter = counter{object: cmp.Or(s.counter.object, &corev1.ConfigMap{}), version: pin}
}

// locked calls work with the lock held and a killed predecessor's state put right. A dry run takes no lock.
func (e *Engine) locked(ctx context.Context, work func(context.Context, *session) error) error {
	run := func(ctx context.Context) error {
		s, err := e.open(ctx)
		if err != nil {
			return err
		}
		if e.DryRun {
			return work(ctx, s)
		}
		s.ledger.markInterrupted()
		if err := s.unpin(ctx); err != nil {
			return err
		}
		defer s.publish(ctx, false)
		return work(ctx, s)
	}
	if e.DryRun {
		return run(ctx)
	}
	return e.lock.Hold(ctx, run)
}

// unpin makes the counter say what the ledger knows to be true.
func (s *session) unpin(ctx context.Context) error {
	if s.ledger.Pin == nil {
		return nil
	}
	if err := s.setCounter(ctx, *s.ledger.Pin, anything); err != nil {
		return err
	}
	s.ledger.Pin = nil
	return s.save(ctx)
}

// recording is the context for writing down what happened, which goes on for a while after a run is stopped.
func recording(ctx context.Context) (context.Context, context.CancelFunc) {
	return kube.Outlast(kube.Writable(ctx), 10*time.Second)
}

func (s *session) save(ctx context.Context) error {
	ctx, cancel := recording(ctx)
	defer cancel()
	configMaps := s.Books.CoreV1().ConfigMaps(s.Namespace)
	data, err := s.ledger.encode()
	if err == nil {
		err = retry.OnError(kube.Conflicts, lostRace, func() (err error) {
			var written *corev1.ConfigMap
			if s.stored == nil {
				blank := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: s.ledgerName()}}
				written, err = configMaps.Create(ctx, withKey(blank, ledgerKey, data), metav1.CreateOptions{})
			} else {
				written, err = configMaps.Update(ctx, withKey(s.stored, ledgerKey, data), metav1.UpdateOptions{})
			}
			if lostRace(err) {
				// If the lock is still ours, so was the other write, or it touched only metadata.
				latest, readErr := s.readConfigMap(ctx, s.ledgerName())
				s.stored = latest
				return cmp.Or(readErr, s.lock.Confirm(ctx), err)
			}
			if err == nil {
				s.stored = written
			}
			return err
		})
	}
	if err != nil {
		return fmt.Errorf("recording the run in ConfigMap/%s/%s: %w", s.Namespace, s.ledgerName(), err)
	}
	return nil
}

// log adds a line to the history.
func (s *session) log(run Run) {
	run.Started, run.Attempts, run.Build, run.Holder = now(), 1, build.Version(), s.lock.Identity()
	if run.Outcome != Running {
		run.Finished = run.Started
	}
	s.ledger.Runs = append(s.ledger.Runs, run)
}

// perform runs a step between two entries in the ledger and then, with advance, stamps it.
func (s *session) perform(ctx context.Context, command string, step Step, advance bool) (Result, error) {
	if s.DryRun {
		return s.execute(ctx, step, nil)
	}
	record := s.ledger.record(step)
	record.State = Running
	s.log(Run{Command: command, From: step.From, Name: step.Name, Outcome: Running})
	if step.Script {
		s.ledger.Pin = new(s.counter.version)
	}
	if err := s.save(ctx); err != nil {
		return Result{From: step.From, Name: step.Name, Outcome: Failed}, err
	}
	s.announce(ctx, corev1.EventTypeNormal, "MigrationStarted", Label(step.From, step.Name)+" started")
	s.publish(ctx, true)

	result, err := s.execute(ctx, step, func(ctx context.Context, notes []Item) error {
		s.noting.Lock()
		defer s.noting.Unlock()
		record.addNotes(notes)
		return s.save(ctx)
	})
	err = cmp.Or(err, s.strictly(result))
	advance = advance && err == nil

	s.ledger.finish(step, result)
	if step.Script && advance {
		s.ledger.Pin = new(step.From + 1)
	}
	recordErr := s.save(ctx)
	if recordErr == nil {
		recordErr = s.unpin(ctx)
	}
	if recordErr == nil && advance {
		recordErr = s.stamp(ctx, step)
	}
	if recordErr != nil && result.Failure == nil {
		result.Outcome, result.Failure = Failed, new(asFailure(runner.Change{}, recordErr).Item)
		record.State, record.Failure, err = Failed, result.Failure, recordErr
	}
	s.announceResult(ctx, result)
	return result, err
}

// stamp advances the counter past a step, or else says in the history that the run failed after all.
func (s *session) stamp(ctx context.Context, step Step) error {
	err := s.setCounter(ctx, step.From+1, func(c counter) bool { return c.at(step.From) })
	if err != nil {
		run := &s.ledger.Runs[len(s.ledger.Runs)-1]
		run.Outcome, run.Message = Failed, text.Clean(err.Error(), lineLimit)
		s.courtesy(ctx, "the failure to the history", s.save)
	}
	return err
}
