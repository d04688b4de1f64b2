package engine

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"k8s.io/utils/ptr"

	"github.com/cozystack/cozymigrate/internal/kube"
	"github.com/cozystack/cozymigrate/runner/internal/history"
)

// Choice is what the flags say about the migrations to run. Where they say nothing, the history does.
type Choice struct {
	Set string
	// Folder says that a folder was named, even an empty one.
	Folder       bool
	ScriptsStamp *bool
	Target       *int
}

// sequence is the migrations that one cluster runs.
type sequence struct {
	set Set
	// chosen is false if the set is only the default, and the cluster has never run it.
	chosen       bool
	steps        []step
	target       int
	scriptsStamp bool
	// flaw is why the sequence cannot be run. The other fields are then as near as can be told.
	flaw error
}

// choose works out the sequence from the flags, the history and the counter.
func (s *session) choose() {
	s.sequence = sequence{}
	s.inferChoice()
	remembered := s.history.Choice
	name := s.Choice.Set
	if name == "" {
		name = remembered.Builtin
	}
	s.set, s.chosen = s.defaultSet(), name != ""
	if s.chosen {
		var found bool
		if s.set, found = s.Catalog.set(name); !found {
			s.flaw = fmt.Errorf("this cluster runs the built-in migrations %q, which this build does not have; "+
				"use a build that has them, or choose others with --builtin", name)
		}
	}
	if s.flaw == nil {
		s.steps, s.flaw = s.Catalog.steps(s.set)
	}

	s.scriptsStamp = s.set.ScriptsStamp
	for _, given := range []*bool{remembered.ScriptsStamp, s.Choice.ScriptsStamp} {
		if given != nil {
			s.scriptsStamp = *given
		}
	}
	if s.Choice.Target != nil {
		s.target = *s.Choice.Target
		return
	}
	s.target = defaultTarget(s.steps)
	if s.lacksFolder() && (len(s.steps) == 0 || s.counter.version > s.target || s.hasStrayWork()) && s.flaw == nil {
		s.flaw = fmt.Errorf("this cluster runs migrations from a folder, and this run has none; "+
			"pass it with --migrations DIR, or pass --migrations='' to do without it from now on%s", s.builtinHint())
	}
	if len(s.steps) == 0 || s.flaw != nil {
		s.target = max(s.target, s.counter.version)
	}
}

func (s *session) lacksFolder() bool {
	return s.history.Choice.Folder && !s.Choice.Folder && !s.hasFolder()
}

// hasStrayWork tells whether work is pending for a migration that is not in the sequence.
func (s *session) hasStrayWork() bool {
	return slices.ContainsFunc(s.history.Records, func(r *history.Record) bool {
		_, inSequence := s.stepOf(r.ID)
		return r.From >= 0 && r.PendingCount > 0 && !inSequence
	})
}

func (s *session) builtinHint() string {
	if s.Choice.Set != "" || s.history.Choice.Builtin == "" {
		return ""
	}
	return fmt.Sprintf(" (as before, --builtin=%s holds)", s.history.Choice.Builtin)
}

// inferChoice reads the choice from what the first release has run, since that release remembers none.
func (s *session) inferChoice() {
	h := s.history
	if h.Choice.Builtin != "" || h.HasState() {
		return
	}
	ranScriptInstead := false
	for _, r := range h.Records {
		h.Choice.Folder = h.Choice.Folder || isScript(r.ID)
		for _, m := range s.defaultSet().Migrations {
			ranScriptInstead = ranScriptInstead || isScript(r.ID) && m.From == r.From
			if m.From == r.From && m.Name == r.Name {
				h.Choice.Builtin = s.defaultSet().Name
			}
		}
	}
	if ranScriptInstead {
		h.Choice.Builtin = NoSet
	}
}

// remember puts the flags' choice in the history, to be stored with its next write.
func (s *session) remember() {
	choice := &s.history.Choice
	if s.Choice.Set != "" {
		choice.Builtin = s.Choice.Set
	}
	if s.Choice.Folder || s.hasFolder() {
		choice.Folder = s.hasFolder()
	}
	if s.Choice.ScriptsStamp != nil {
		choice.ScriptsStamp = s.Choice.ScriptsStamp
	}
}

// choiceIsNew tells that a later run without the flags would take other migrations than this one, unless this one
// writes the history.
func (s *session) choiceIsNew() bool {
	otherwise := s.history.Choice.Builtin
	if otherwise == "" {
		otherwise = s.defaultSet().Name
	}
	remembered := s.history.Choice
	otherFolder := remembered.Folder != s.hasFolder() && (s.Choice.Folder || s.hasFolder())
	otherStamping := s.Choice.ScriptsStamp != nil &&
		*s.Choice.ScriptsStamp != ptr.Deref(remembered.ScriptsStamp, s.set.ScriptsStamp)
	return s.Choice.Set != "" && s.Choice.Set != otherwise || otherFolder || otherStamping
}

// guard refuses to run or pass the default set's migrations on a cluster that the set is not meant for.
func (s *session) guard(ctx context.Context, from, to int) error {
	if s.chosen || s.set.Guard == nil || !s.hasBuiltin(from, to) {
		return nil
	}
	reason, err := s.set.Guard(kube.ReadOnly(ctx), s.Env)
	if err != nil {
		reason = fmt.Sprintf("could not tell whether the built-in migrations %q are meant for this cluster: %v",
			s.set.Name, err)
	}
	if reason == "" {
		return nil
	}
	var choices []string
	for _, set := range s.Sets[1:] {
		choices = append(choices, "--builtin="+set.Name)
	}
	choices = append(choices, "--builtin="+NoSet+" with the platform's own in --migrations DIR")
	return fmt.Errorf("%s; choose %s, or --builtin=%s if you do mean those",
		reason, strings.Join(choices, ", or "), s.set.Name)
}

// hasBuiltin tells whether a built-in migration lies between two versions.
func (s *session) hasBuiltin(from, to int) bool {
	return slices.ContainsFunc(s.steps, func(s step) bool { return s.builtin && from <= s.From && s.From < to })
}

// adoptSet makes the default set the cluster's own once the counter goes past some of it.
func (s *session) adoptSet(from, to int) {
	if s.history.Choice.Builtin == "" && s.hasBuiltin(from, to) {
		s.history.Choice.Builtin = s.set.Name
	}
}

// stepAt finds the step with a number.
func (s *session) stepAt(from int) (step, bool) {
	if i := slices.IndexFunc(s.steps, func(s step) bool { return s.From == from }); i >= 0 {
		return s.steps[i], true
	}
	return step{}, false
}

// stepOf finds the step that a record is about.
func (s *session) stepOf(id history.ID) (step, bool) {
	for _, step := range s.steps {
		if slices.Contains(s.names(step), id) {
			return step, true
		}
	}
	return step{}, false
}

// names lists what a step may be called in the history: a script and its port count for each other.
func (s *session) names(of step) []history.ID {
	ids := []history.ID{of.id()}
	if of.Replaces != "" {
		ids = append(ids, of.originalID())
	}
	if of.script != nil {
		for _, m := range s.migrations() {
			if port := (step{Migration: m}); m.Replaces != "" && port.originalID().From == of.From {
				ids = append(ids, port.id())
			}
		}
	}
	return ids
}

// recordOf returns a step's record under any of its names, an unfinished one first. It is nil if there is none.
func (s *session) recordOf(of step) (record *history.Record) {
	for _, id := range s.names(of) {
		if r := s.history.Lookup(id); r.Unfinished() {
			return r
		} else if record == nil {
			record = r
		}
	}
	return record
}
