package yamlfile

import (
	"errors"
	"fmt"
	"reflect"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/cozystack/cozymigrate/internal/jsonpatch"
	"github.com/cozystack/cozymigrate/internal/text"
	"github.com/cozystack/cozymigrate/runner"
)

// choice is a step that has chosen an object. The object may change before it is written to, so the verbs ask again
// whether it is selected and ready.
type choice struct {
	step   *step
	target target
	queries
	// justChosen spares the first edit the questions that choosing has only now asked of the same object.
	justChosen bool
}

// codeUnselected never leaves this package. It marks a `where` that does not hold.
const codeUnselected runner.Code = "Unselected"

func hasCode(err error, code runner.Code) bool {
	pending, isPending := errors.AsType[*runner.Pending](err)
	return isPending && pending.Code == code
}

// selects returns runner.ErrNotNeeded unless the step selects an object.
func (c *choice) selects(u *unstructured.Unstructured) error {
	if !c.target.matches(u) {
		return runner.ErrNotNeeded
	}
	if c.where == nil {
		return nil
	}
	err := c.where.Require(runner.Pending{Code: codeUnselected})(u)
	if hasCode(err, codeUnselected) {
		return runner.ErrNotNeeded
	}
	return err
}

// admits also checks the step's requirement.
func (c *choice) admits(u *unstructured.Unstructured) error {
	if err := c.selects(u); err != nil || c.require == nil {
		return err
	}
	return c.require.Require(c.step.unmet)(u)
}

// edit makes the step's edit, and refuses it unless a second run would find its result finished.
// A query puts a new map in place of u.Object, so the earlier ones stay as they were.
func (c *choice) edit(u *unstructured.Unstructured) error {
	before := u.Object
	if err := c.editOnce(u); err != nil || reflect.DeepEqual(before, u.Object) {
		return c.step.locate(err)
	}
	once := u.Object
	err := c.editOnce(u)
	twice := u.Object
	u.Object = once

	const remedy = "add a `where` that leaves out the objects that are done"
	at := c.step.expression.position()
	switch {
	case errors.Is(err, runner.ErrNotNeeded):
	case hasCode(err, runner.CodeRequirement):
		return fmt.Errorf("%s: the edit's result would still be selected, and not meet `require`; %s", at, remedy)
	case hasCode(err, runner.CodeBadData):
		return fmt.Errorf("%s: the step would fail on the edit's own result, so it cannot be resumed; %s", at, remedy)
	case err != nil:
		return c.step.locate(err)
	case !reflect.DeepEqual(once, twice):
		return fmt.Errorf("%s: the edit would change its own result again, at %s; %s", at, differ(once, twice), remedy)
	}
	return c.checkResume(u)
}

// checkResume refuses a result that the file's edits so far would change, were the run to start again from the top.
func (c *choice) checkResume(u *unstructured.Unstructured) error {
	if len(c.step.earlierEdits) == 0 {
		return nil
	}
	result := u.Object
	defer func() { u.Object = result }()
	var again []*choice
	for _, s := range c.step.earlierEdits {
		earlier := &choice{step: s, target: s.place(c.target.env), queries: s.queries()}
		again = append(again, earlier)
	}
	for _, edit := range append(again, c) {
		if before := u.Object; edit.editOnce(u) != nil { // A step leaves alone what it does not select or cannot edit.
			u.Object = before
		}
	}
	if reflect.DeepEqual(result, u.Object) {
		return nil
	}
	return fmt.Errorf("%s: a resumed run would start at the first step, and change this edit's result at %s; "+
		"split it into two migrations", c.step.expression.position(), differ(result, u.Object))
}

// editsBefore returns nil if one of them has lists, since what it would do cannot then be told from one object.
func editsBefore(s *step, steps []*step) (edits []*step) {
	for _, earlier := range steps {
		if s.verb != verbEdit || earlier.verb != verbEdit || !earlier.covers(s.selection) {
			continue
		}
		if len(earlier.lists) > 0 {
			return nil
		}
		edits = append(edits, earlier)
	}
	return edits
}

// covers tells whether a selection's resources take in all those of another.
func (s selection) covers(other selection) bool {
	return guessResource(s.resource).same(guessResource(other.resource)) && (s.wholeGroup() || !other.wholeGroup())
}

func differ(a, b map[string]any) string {
	var paths []string
	for _, operation := range jsonpatch.Diff(a, b) {
		paths = append(paths, operation.Path.String())
	}
	return text.Some(paths)
}

func (c *choice) editOnce(u *unstructured.Unstructured) error {
	if c.justChosen {
		c.justChosen = false
	} else if err := c.admits(u); err != nil {
		return err
	}
	return c.verb.Edit()(u)
}

// copy makes the step's copy, and refuses it if the step would go on to copy that.
func (c *choice) copy(u *unstructured.Unstructured) error {
	original := unstructured.Unstructured{Object: u.Object}
	if err := c.verb.Edit()(u); err != nil {
		return err
	}
	from, to := original.GroupVersionKind(), u.GroupVersionKind()
	sameResource := from.Group == to.Group && (from.Kind == to.Kind || c.step.wholeGroup())
	sameName := from.Kind == to.Kind && u.GetNamespace() == original.GetNamespace() && u.GetName() == original.GetName()
	if sameResource && !sameName && c.selects(u) == nil {
		return fmt.Errorf("%s: the step would select its own copy; leave the copies out with %s",
			c.step.expression.position(), oneOf(narrowingKeys))
	}
	return nil
}

func (c *choice) delete(o *runner.Object) runner.Change {
	if c.step.orphan {
		return o.Orphan(c.admits)
	}
	return o.Delete(c.admits)
}
