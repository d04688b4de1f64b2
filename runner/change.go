package runner

import (
	"context"
	"iter"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Change is one piece of work. The methods of Env and Object make the usual ones, and Sequence, Parallel, Group,
// Skip and Block combine them. For anything else, fill in Subject, Action and Apply.
//
// Changes are applied in order, and one that is pending holds back those after it. The zero Change does nothing.
type Change struct {
	Subject Subject
	// Resource is where the subject is served, if it is an object.
	Resource schema.GroupVersionResource
	Verb     Verb
	// Paths are the fields that an edit changes, written as in jq.
	Paths []string
	// Key tells the change from others with the same subject, verb and paths.
	// A change with neither Key nor Verb is known by its Action, which must then read the same in every plan.
	Key string
	// Effect is a hash of what an edit would write, and is never shown or stored. It tells an edit that has been
	// undone from a further edit of the same fields.
	Effect uint64
	// Original is the object that a copy is made from. The copy waits wherever work on the original would.
	Original *Subject

	// Action says in a line what the change does. It must not quote secrets.
	Action   string
	Warnings []string
	// Source names whatever declares the subject, such as Flux or Helm, and so can undo an edit.
	Source string

	// Err says why the change cannot be applied. A *Pending leaves it for later; any other error fails the run.
	Err error
	// Apply does the work, and returns an error as for Err. Its context ends when the run should stop.
	Apply func(context.Context) error
	// Preview is what a dry run calls in place of Apply. Its writes to the Env's cluster change nothing, but later
	// reads of that run see them. So it can be Apply itself, if that waits for nothing and has no other effect.
	// Without it, a plan says that it cannot see what follows from the change.
	Preview func(context.Context) error
	// Revise, if set, brings the change up to date. It is called when an earlier change of the same plan has written
	// to the subject.
	Revise func(context.Context, Change) Change

	// Plan makes the change a group that is planned and applied by itself, until it has nothing left to do.
	Plan func(context.Context) ([]Change, error)
	// Steps make the change a list of changes that are known already. Sequence and Parallel set them.
	Steps []Change
	// Stream makes the change a list of independent changes that are made a batch at a time, when its turn comes.
	// Each batch is made while the one before is being applied. Env.ForEach sets it.
	Stream func(context.Context) iter.Seq2[Change, error]
	// Width, if set, lowers how many of the changes inside this one are applied at once.
	Width int
	// Around, if set, encloses the applying of a group, for example to hold a lock. A dry run does not call it.
	Around func(ctx context.Context, work func(context.Context) error) error
	// Held is the field that has another value while the Steps are applied. Object.Hold sets it.
	Held *Held

	// Independent lets the change run beside its independent neighbours, in any order. It holds nothing back.
	Independent bool
	// Once applies the change once a run, for work that a plan cannot see to be finished.
	// A group with Once is not planned again after its changes are applied.
	Once bool
	// Recorded stores Action and Warnings in the history before the change is applied.
	Recorded bool
	// Timeout, if set, bounds the change or group. What is unfinished by then is pending.
	Timeout time.Duration
}

// Verb is what a change does to its subject. It is empty for a change that is none of these.
type Verb string

// The verbs.
const (
	VerbCreate Verb = "create"
	VerbEdit   Verb = "edit"
	VerbDelete Verb = "delete"
	VerbWait   Verb = "wait"
	VerbHold   Verb = "hold"
	VerbRun    Verb = "run"
)

// Subject is the object that a change is about.
type Subject struct {
	// Cluster is empty for the cluster that the runner is connected to. In a tenant, the runner fills it in.
	Cluster   string `json:"cluster,omitempty"`
	Kind      string `json:"kind,omitempty"`
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name,omitempty"`
}

// String gives Kind/namespace/name.
func (s Subject) String() string {
	var parts []string
	for _, part := range []string{s.Kind, s.Namespace, s.Name} {
		if part != "" {
			parts = append(parts, part)
		}
	}
	return strings.Join(parts, "/")
}

// Sequence applies changes in order. One that is pending holds back the rest of them.
func Sequence(changes ...Change) Change { return Change{Steps: withIndependence(changes, false)} }

// Parallel applies changes side by side, up to the operator's limit. One that is pending holds back none of the
// others, but it does hold back what follows them all.
func Parallel(changes ...Change) Change { return Change{Steps: withIndependence(changes, true)} }

func withIndependence(changes []Change, independent bool) []Change {
	changes = slices.Clone(changes)
	for i := range changes {
		changes[i].Independent = independent
	}
	return changes
}

// Group is work that is planned only when its turn comes, so that it sees what the changes before it did.
// It is planned again until it has nothing left to do. The subject names it if it is pending as a whole.
func Group(subject Subject, plan func(context.Context) ([]Change, error)) Change {
	return Change{Subject: subject, Plan: plan}
}

// Skip reports that a subject is left alone on purpose, and why.
func Skip(subject Subject, why string) Change {
	return Change{Subject: subject, Action: "skipped: " + why}
}

// Block reports that a subject cannot be changed now. A *Pending leaves it for later; any other error fails the run.
func Block(subject Subject, err error) Change { return Change{Subject: subject, Err: err} }
