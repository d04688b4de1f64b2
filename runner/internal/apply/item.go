package apply

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"unique"

	"github.com/cozystack/cozymigrate/internal/kube"
	"github.com/cozystack/cozymigrate/internal/text"
	"github.com/cozystack/cozymigrate/runner"
)

// Outcome is what became of a change or a migration.
type Outcome string

// The outcomes. Only a migration can be interrupted.
const (
	Planned     Outcome = "planned"
	Done        Outcome = "done"
	Skipped     Outcome = "skipped"
	Pending     Outcome = "pending"
	Failed      Outcome = "failed"
	Interrupted Outcome = "interrupted"
)

// Item is a change and its outcome, in words that are safe to print and store.
type Item struct {
	// ID is the same for the same change in every plan and run.
	ID         string      `json:"id,omitempty"`
	Verb       runner.Verb `json:"verb,omitempty"`
	APIVersion string      `json:"apiVersion,omitempty"`
	runner.Subject
	Paths    []string    `json:"paths,omitempty"`
	Outcome  Outcome     `json:"outcome,omitempty"`
	Action   string      `json:"action,omitempty"`
	Warnings []string    `json:"warnings,omitempty"`
	Code     runner.Code `json:"code,omitempty"`
	Urgent   bool        `json:"urgent,omitempty"`
	Reason   string      `json:"reason,omitempty"`
	Remedy   string      `json:"remedy,omitempty"`
}

const (
	nameLimit = 320
	lineLimit = 800
	maxPaths  = 100
)

// NewItem describes a change.
func NewItem(c runner.Change, outcome Outcome) Item {
	item := Item{
		Verb: c.Verb, APIVersion: c.Resource.GroupVersion().String(), Outcome: outcome,
		Subject: runner.Subject{
			Cluster: text.Clean(c.Subject.Cluster, nameLimit), Kind: text.Clean(c.Subject.Kind, nameLimit),
			Namespace: text.Clean(c.Subject.Namespace, nameLimit), Name: text.Clean(c.Subject.Name, nameLimit),
		},
		Action: text.Clean(c.Action, lineLimit),
	}
	if c.Resource.Group != "" {
		item.APIVersion = unique.Make(item.APIVersion).Value() // Thousands of items share it.
	}
	if c.Subject != (runner.Subject{}) || c.Action != "" {
		item.ID = identify(c)
	}
	for _, path := range c.Paths[:min(len(c.Paths), maxPaths)] {
		item.Paths = append(item.Paths, text.Clean(path, nameLimit))
	}
	for _, warning := range c.Warnings {
		item.Warnings = append(item.Warnings, text.Clean(warning, lineLimit))
	}
	return item
}

// identify tells a change that comes back from a new one.
func identify(c runner.Change) string {
	hash := sha256.New()
	fmt.Fprintf(hash, "%q %q %q %q %q %q", c.Subject.Cluster, c.Resource.Group, c.Subject, c.Verb, c.Paths, keyOf(c))
	return hex.EncodeToString(hash.Sum(nil)[:8])
}

func keyOf(c runner.Change) string {
	if c.Key == "" && c.Verb == "" {
		return c.Action
	}
	return c.Key
}

// Because gives the item its reason.
func (i Item) Because(why runner.Pending) Item {
	i.Reason, i.Remedy = text.Clean(why.Reason, lineLimit), text.Clean(why.Remedy, lineLimit)
	if i.Outcome == Pending {
		i.Code = runner.Code(text.Clean(string(cmp.Or(why.Code, runner.CodeBlocked)), nameLimit))
		i.Urgent = i.Code.Urgent()
	}
	return i
}

// Where names the item's object, with its cluster.
func (i Item) Where() string {
	switch {
	case i.Cluster == "":
		return i.String()
	case i.String() == "":
		return "cluster " + i.Cluster
	}
	return i.String() + " in cluster " + i.Cluster
}

// Problem says in a line what is wrong and what to do.
func (i Item) Problem() string {
	if i.Subject == (runner.Subject{}) {
		return i.Reason + "; " + i.Remedy
	}
	return i.Where() + ": " + i.Reason + "; " + i.Remedy
}

// Failure is the error of a change that fails the run.
type Failure struct{ Item }

func (f Failure) Error() string { return f.Problem() }

// AsFailure words an error as the failure of a change, unless it is a failure already.
func AsFailure(c runner.Change, err error) Failure {
	if known, ok := errors.AsType[Failure](err); ok {
		return known
	}
	why := runner.Pending{Reason: err.Error(), Remedy: "run again once that is resolved: finished work is kept"}
	if pending, ok := errors.AsType[*runner.Pending](err); ok {
		why = *pending
	} else if kube.IsUnauthorized(err) {
		why.Remedy = "grant the runner that permission and run again"
	}
	return Failure{NewItem(c, Failed).Because(why)}
}
