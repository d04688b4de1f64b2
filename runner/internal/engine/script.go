package engine

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/cozystack/cozymigrate/internal/kube"
	"github.com/cozystack/cozymigrate/runner"
	"github.com/cozystack/cozymigrate/runner/internal/apply"
	"github.com/cozystack/cozymigrate/runner/internal/history"
	"github.com/cozystack/cozymigrate/runner/internal/script"
)

func isScript(id history.ID) bool { return strings.HasPrefix(id.Name, script.Prefix) }

func (s *session) scriptPlan(sc *script.Script) func(context.Context, *runner.Env) ([]runner.Change, error) {
	return func(_ context.Context, env *runner.Env) ([]runner.Change, error) {
		return []runner.Change{{
			Subject:  runner.Subject{Kind: "Script", Name: filepath.Base(sc.Path)},
			Verb:     runner.VerbRun,
			Action:   "run " + sc.Path,
			Warnings: []string{"a plan cannot see inside a script"},
			Once:     true,
			Apply:    func(ctx context.Context) error { return s.runScript(ctx, sc, env) },
		}}, nil
	}
}

// runScript runs a script while the history has the counter pinned, so whatever happens to the counter is undone.
func (s *session) runScript(ctx context.Context, sc *script.Script, env *runner.Env) error {
	if !s.scriptsStamp {
		return sc.Run(ctx, env, s.target)
	}
	before := s.counter.version
	if before == sc.From+1 { // A stamp would not show.
		before = sc.From
		if _, err := s.writeCounter(ctx, before, anything); err != nil {
			return fmt.Errorf("setting %s back for the script: %w", s.counterName(), err)
		}
	}
	if err := sc.Run(ctx, env, s.target); err != nil {
		return err
	}
	reading, cancel := history.Recording(ctx)
	defer cancel()
	after, err := s.readCounter(reading)
	if err != nil {
		return err
	}
	if after.at(before) || after.version <= sc.From {
		return script.NotYet("exited without stamping the counter")
	}
	return nil
}

// concludeScript lets a script be pending only if it has said so itself. One that was stopped half-way has failed.
func concludeScript(ctx context.Context, result apply.Result, err error) (apply.Result, error) {
	var failure *apply.Item
	for _, item := range result.Pending() {
		if item.Code != script.CodeNotYet {
			failure = &item
		}
	}
	if err != nil {
		failure = result.Failure
	}
	if failure == nil {
		return result, nil
	}
	remedy := restartRemedy(history.ID{From: result.From, Name: result.Name})
	for i := range result.Changes {
		if result.Changes[i].Outcome == apply.Pending {
			result.Changes[i].Remedy = remedy
		}
	}
	failure.Remedy, failure.Outcome = remedy, apply.Failed
	if apply.Interruption(ctx) != nil {
		return result, fmt.Errorf("%s: %w", apply.Label(result.From, result.Name), apply.Failure{Item: *failure})
	}
	return apply.Conclude(ctx, result, apply.Failure{Item: *failure})
}

// missingScript says that a port does not cover this cluster, and that the folder lacks the script that does.
type missingScript struct {
	port   step
	reason string
}

func (e missingScript) pending() *runner.Pending {
	return &runner.Pending{
		Reason: fmt.Sprintf("script %s has to run in its place, since %s", e.port.Replaces, e.reason),
		Remedy: "pass the folder that holds that script with --migrations DIR",
	}
}

func (e missingScript) Error() string { return e.port.id().String() + ": " + e.pending().Error() }

// portOrScript returns the step, or the script that it replaces where only that will do.
func (s *session) portOrScript(ctx context.Context, port step) (step, error) {
	if port.NeedsScript == nil {
		return port, nil
	}
	// A script that was stopped may have removed the very thing that shows the need for it.
	reason := "it has begun here and not finished"
	if !s.history.Lookup(port.originalID()).Unfinished() {
		var err error
		if reason, err = port.NeedsScript(kube.ReadOnly(ctx), s.Env); err != nil {
			return port, fmt.Errorf("%s: finding out whether script %s is needed: %w", port.id(), port.Replaces, err)
		}
	}
	switch {
	case reason == "":
		return port, nil
	case port.original == nil:
		return port, missingScript{port, reason}
	}
	return scriptStep(port.original), nil
}

// notRun is the result of a port that could not be begun. A plan goes on past one that only lacks its script.
func (s *session) notRun(ctx context.Context, t task, err error) performed {
	if missing, ok := errors.AsType[missingScript](err); ok && s.DryRun {
		item := apply.NewItem(runner.Change{Subject: runner.Subject{Kind: "Script", Name: t.Replaces}}, apply.Pending)
		result := apply.NewResult(t.Migration, []apply.Item{item.Because(*missing.pending())})
		result.Opaque = true
		s.trackUnseen(&result)
		return performed{Result: result, advanced: t.advance}
	}
	s.refuse(ctx, err)
	result, _ := apply.Conclude(ctx, apply.NewResult(t.Migration, nil), err)
	return performed{Result: result, err: err}
}
