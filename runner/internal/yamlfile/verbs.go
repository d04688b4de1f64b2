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
		var paths []string
		for _, operation := range jsonpatch.Diff(once, twice) {
			paths = append(paths, operation.Path.String())
		}
		return fmt.Errorf("%s: the edit would change its own result again, at %s; %s", at, text.Some(paths), remedy)
	}
	return nil
}

func (c *choice) editOnce(u *unstructured.Unstructured) error {
	if err := c.admits(u); err != nil {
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
