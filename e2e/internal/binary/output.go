package binary

import "github.com/cozystack/cozymigrate/internal/testbed"

// The documented JSON output, declared apart from the program's own types so that a renamed field fails a test.

// Item is a change and its outcome.
type Item struct {
	Cluster, Kind, Namespace, Name  string
	Outcome, Action, Reason, Remedy string
	ID, Verb, APIVersion, Code      string
	Paths, Warnings                 []string
	Urgent                          bool
}

// Counts are numbers of changes.
type Counts struct{ Planned, Done, Skipped, Pending int }

// Migration is the output of rebind and storage-versions, and a part of a Report.
type Migration struct {
	From          int
	Name, Outcome string
	Counts        Counts
	DependsOn     []int
	Unknown       []string
	Failure       *Item
	Changes       []Item
}

// Change finds the item about a named object; it is empty if there is none.
func (m Migration) Change(name string) Item {
	for _, item := range m.Changes {
		if item.Name == name {
			return item
		}
	}
	return Item{}
}

// Report is the output of up, plan, run and stamp.
type Report struct {
	From, Version, Target int
	Migrations            []Migration
}

// Status is the output of status.
type Status struct {
	Version, Target, PendingCount int
	LockHolder, Obstacle, Builtin string
	Migrations                    []struct {
		From, PendingCount  int
		Name, State, Detail string
		Failure             *Item
		Pending             []Item
		PendingByCluster    map[string]int
	}
}

// History is the output of history.
type History struct {
	Runs []struct {
		From, Attempts                         int
		Command, Name, Outcome, Message, Build string
		Counts                                 Counts
	}
	Notes []Item
}

// JSON runs a command that must exit 0, and decodes its result.
func JSON[T any](t testbed.T, kubeconfig string, args ...string) (result T) {
	t.Helper()
	OK(t, kubeconfig, append(args, "-o", "json")...).Decode(t, &result)
	return result
}
