package runner

import (
	"errors"
	"fmt"
)

// ErrNotNeeded is for an Edit, a precondition or an Apply that finds that its object is not one to change after all.
// The change is then dropped, or reported as skipped if it had been planned.
var ErrNotNeeded = errors.New("it no longer needs the change")

// Pending is the error for work that cannot be done safely now, for a reason confined to its subject.
type Pending struct {
	Reason string
	// Remedy tells an operator what to do about it.
	Remedy string
	// Code names the kind of reason for programs. A migration may have codes of its own. Empty means CodeBlocked.
	Code Code
}

func (p *Pending) Error() string { return fmt.Sprintf("%s; %s", p.Reason, p.Remedy) }

// Code is a stable name for why work is pending, in UpperCamelCase.
type Code string

// The codes that the runner and its verbs give.
const (
	// CodeBlocked is for a reason that has no code of its own.
	CodeBlocked Code = "Blocked"
	// CodeRequirement says that a precondition does not hold.
	CodeRequirement Code = "RequirementNotMet"
	// CodeRefused says that the API server turned the write down, by validation or admission.
	CodeRefused Code = "Refused"
	// CodeBadData says that the object does not have the shape that the migration needs.
	CodeBadData Code = "BadData"
	// CodeChanging says that something else kept writing to the object.
	CodeChanging Code = "Changing"
	// CodeIneffective says that the change was made, and is needed all the same.
	CodeIneffective Code = "Ineffective"
	// CodeUndone says that a source has undone an edit of an earlier run. It never fails a run.
	CodeUndone Code = "Undone"
	// CodeLater is for the part of a change that may be left to a later run in any migration, even one that is not
	// deferrable. It holds nothing back, and never fails a run.
	CodeLater Code = "Later"
	// CodeHeldBack says that the change comes after other work that is pending.
	CodeHeldBack Code = "HeldBack"
	// CodeTimedOut says that a wait, a change or the whole run was out of time.
	CodeTimedOut Code = "TimedOut"

	// CodeLeftDown says that this run took the subject down and could not bring it back. The run exits 4.
	CodeLeftDown Code = "LeftDown"
	// CodeStillDown says that an earlier run took the subject down, and this one could not bring it back either.
	CodeStillDown Code = "StillDown"
)

// Urgent tells the codes that say that something is down. Such work is listed first, and never cut from a list.
func (c Code) Urgent() bool { return c == CodeLeftDown || c == CodeStillDown }

// Tolerated tells the codes that fail no run, whatever the migration and the flags say.
func (c Code) Tolerated() bool { return c == CodeUndone || c == CodeLater }
