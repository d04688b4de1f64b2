// Package runner is what a migration is written against.
//
// A migration only reads, and returns changes. The runner prints them or carries them out, then plans again,
// until nothing but pending work is left. Resuming after a crash is the same loop, so a plan must follow from
// the cluster alone.
package runner

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/pflag"
)

// Migration takes the counter from From to From+1.
type Migration struct {
	From int
	// Name identifies the migration in the history, so it must never change.
	Name string
	// Plan says what is left to do. Requests made with its context cannot write.
	Plan func(context.Context, *Env) ([]Change, error)
	// Deferrable declares it safe to finish after later migrations, so the counter may pass its pending work.
	// Otherwise pending work fails the run.
	Deferrable bool
	// Flags, if set, adds the migration's own flags to the commands that plan or run it.
	Flags func(*pflag.FlagSet)
}

// Change is one piece of work. It has Err, Apply or Plan; with none of them it is skipped, and Action says why.
//
// Changes are applied in order, and one that is pending holds back those after it.
type Change struct {
	Subject Subject
	// Action says in a line what the change does. It must not quote secrets.
	Action   string
	Warnings []string

	// Err says why the change cannot be applied. A *Pending leaves it for later; any other error fails the run.
	Err error
	// Apply does the work, and returns an error as for Err. Its context ends when the run should stop.
	Apply func(context.Context) error
	// Plan makes the change a group that is planned and applied by itself, such as all the work in one cluster.
	Plan func(context.Context) ([]Change, error)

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

// Subject is the object that a change is about.
type Subject struct {
	// Cluster is empty for the cluster that the runner is connected to.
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

// Pending is the error for work that cannot be done safely now, for a reason confined to its subject.
type Pending struct {
	Reason string
	// Remedy tells an operator what to do about it.
	Remedy string
}

func (p *Pending) Error() string { return fmt.Sprintf("%s; %s", p.Reason, p.Remedy) }
