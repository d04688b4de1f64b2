package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/cozystack/cozymigrate/runner"
	"github.com/cozystack/cozymigrate/runner/internal/history"
	"github.com/cozystack/cozymigrate/runner/internal/script"
)

const (
	// NoSet is the choice of no built-in migration.
	NoSet = "none"
	// DefaultSet names the set of a program that has only one. If the program gets more, it means the first.
	DefaultSet = "default"
)

// Catalog is every migration that the program knows.
type Catalog struct {
	// Sets are the built-in migrations, of which a cluster runs one set at most. The first is the default.
	Sets []Set
	// Folder and Scripts are the migrations that the operator has supplied.
	Folder  []runner.Migration
	Scripts []script.Script
}

// Set is a list of built-in migrations.
type Set struct {
	Name         string
	Migrations   []runner.Migration
	ScriptsStamp bool
	// Guard gives the reason why the set must not be a cluster's default, or "".
	Guard func(context.Context, *runner.Env) (reason string, err error)
}

// step is a migration in the sequence.
type step struct {
	runner.Migration
	builtin bool
	// script is set for a script, whose Plan is made when it runs.
	script *script.Script
	// original is the script that a port replaces, if the folder has it.
	original *script.Script
}

func (s step) id() history.ID { return history.ID{From: s.From, Name: s.Name} }

func scriptStep(s *script.Script) step {
	return step{Migration: runner.Migration{From: s.From, Name: s.Name(), Checksum: s.Checksum}, script: s}
}

// originalID is what the script that a port replaces is called in the history.
func (s step) originalID() history.ID {
	if s.original != nil {
		return scriptStep(s.original).id()
	}
	from, _ := ParseVersion(s.Replaces) // validate has seen to it
	return history.ID{From: from, Name: script.Prefix + s.Replaces}
}

func (c Catalog) set(name string) (Set, bool) {
	for _, set := range c.Sets {
		if set.Name == name {
			return set, true
		}
	}
	if name == DefaultSet {
		return c.defaultSet(), true
	}
	return Set{Name: NoSet}, name == NoSet
}

func (c Catalog) defaultSet() Set {
	if len(c.Sets) == 0 {
		return Set{Name: NoSet}
	}
	return c.Sets[0]
}

func (c Catalog) hasFolder() bool { return len(c.Folder)+len(c.Scripts) > 0 }

// migrations lists all but the scripts, whichever set they are in.
func (c Catalog) migrations() []runner.Migration {
	all := slices.Clone(c.Folder)
	for _, set := range c.Sets {
		all = append(all, set.Migrations...)
	}
	return all
}

// known finds a migration that is no script, whichever set it is in.
func (c Catalog) known(id history.ID) (runner.Migration, bool) {
	for _, m := range c.migrations() {
		if m.From == id.From && m.Name == id.Name {
			return m, true
		}
	}
	return runner.Migration{}, false
}

// Validate finds the mistakes that need no cluster to be seen. With no set named and a folder, it checks only the
// folder, since the cluster may have chosen any set.
func (c Catalog) Validate(setName string) error {
	set, found := c.set(setName)
	switch {
	case setName == "" && !c.hasFolder():
		set = c.defaultSet()
	case setName != "" && !found:
		return UsageError{fmt.Errorf("there is no set of built-in migrations called %q", setName)}
	}
	_, err := c.steps(set)
	return err
}

// DefaultTarget is the version after the last migration of the default set.
func (c Catalog) DefaultTarget() (target int) {
	for _, m := range c.defaultSet().Migrations {
		target = max(target, m.From+1)
	}
	return target
}

// steps orders a set and the folder as one sequence.
func (c Catalog) steps(set Set) ([]step, error) {
	var steps []step
	for _, m := range set.Migrations {
		steps = append(steps, step{Migration: m, builtin: true})
	}
	for _, m := range c.Folder {
		steps = append(steps, step{Migration: m})
	}
	for i := range c.Scripts {
		s := &c.Scripts[i]
		port := slices.IndexFunc(steps, func(port step) bool {
			from, isPort := ParseVersion(port.Replaces)
			return isPort && from == s.From
		})
		if port >= 0 {
			steps[port].original = s
		} else {
			steps = append(steps, scriptStep(s))
		}
	}
	slices.SortStableFunc(steps, func(a, b step) int { return cmp.Compare(a.From, b.From) })

	for i, s := range steps {
		if err := s.validate(); err != nil {
			return nil, UsageError{fmt.Errorf("%s %w", s.id(), err)}
		}
		if i > 0 {
			if err := checkNeighbours(steps[:i], steps[i:]); err != nil {
				return nil, UsageError{err}
			}
		}
	}
	return steps, nil
}

func (s step) validate() error {
	_, isPort := ParseVersion(s.Replaces)
	switch {
	case s.From < 0 || s.Name == "" || s.Plan == nil && s.script == nil:
		return errors.New("needs a Name, a Plan and a From of zero or more")
	case slices.ContainsFunc(s.After, func(from int) bool { return from < 0 || from >= s.From }):
		return fmt.Errorf("can only come after earlier migrations, and not after %v", s.After)
	case s.Recheck && !s.Deferrable:
		return errors.New("has Recheck, so it must be Deferrable")
	case s.Replaces != "" && !isPort:
		return fmt.Errorf("must name the script that it replaces by its number, not as %q", s.Replaces)
	case s.NeedsScript != nil && (!isPort || s.originalID().From != s.From):
		return fmt.Errorf("has NeedsScript, so Replaces must be %q", strconv.Itoa(s.From))
	}
	return nil
}

// checkNeighbours looks at the place where one part of a sequence meets the rest.
// Only a folder may leave out numbers, since clusters that are past them need them no more.
func checkNeighbours(before, after []step) error {
	last, next := before[len(before)-1], after[0]
	if last.From == next.From {
		remedy := "renumber one"
		if last.builtin != next.builtin {
			remedy = "remove the file, or choose other built-in migrations with --builtin or --no-builtin"
		}
		return fmt.Errorf("migration %d is both %s and %s; %s", next.From, last.Name, next.Name, remedy)
	}
	builtin := func(s step) bool { return s.builtin }
	if next.From != last.From+1 && slices.ContainsFunc(before, builtin) && slices.ContainsFunc(after, builtin) {
		return fmt.Errorf("the list of migrations has a gap at %d; add that migration, or a file for it with --migrations",
			last.From+1)
	}
	return nil
}

// defaultTarget is the version after the last step.
func defaultTarget(steps []step) int {
	if len(steps) == 0 {
		return 0
	}
	return steps[len(steps)-1].From + 1
}
