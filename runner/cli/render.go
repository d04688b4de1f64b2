package cli

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/cozystack/cozymigrate/internal/text"
	"github.com/cozystack/cozymigrate/runner"
	"github.com/cozystack/cozymigrate/runner/internal/apply"
	"github.com/cozystack/cozymigrate/runner/internal/engine"
	"github.com/cozystack/cozymigrate/runner/internal/status"
)

// pendingShown bounds one migration's pending list, except in a plan. What is down is never cut.
const pendingShown = 50

// mark is how a change's line begins.
type mark struct {
	sign  string
	style style
}

var marks = map[runner.Verb]mark{
	runner.VerbCreate: {"+", green},
	runner.VerbEdit:   {"~", cyan},
	runner.VerbDelete: {"-", red},
	runner.VerbHold:   {"^", cyan},
	runner.VerbWait:   {".", plain},
	runner.VerbRun:    {">", cyan},
}

func (s *screen) report(r *engine.Report) {
	switch {
	case r.Message != "":
		s.line(plain, "%s", r.Message)
	case r.Version == r.From:
		s.section("Version %d (target %d)", r.Version, r.Target)
	default:
		s.section("Version %d → %d (target %d)", r.From, r.Version, r.Target)
	}
	if len(r.Migrations) > 0 {
		s.results(r.DryRun, r.Migrations...)
	} else if r.DryRun {
		s.line(faint, "This is a dry run: nothing was written.")
	}
}

// results lists what is down, then changes by migration and cluster, then totals, then what stays pending.
func (s *screen) results(dryRun bool, results ...apply.Result) {
	for _, r := range results {
		s.urgent(title(r.From, r.Name), r.Pending())
	}
	for _, r := range results {
		s.result(dryRun, r)
	}
	s.totals(dryRun, results)
	for _, r := range results {
		pending, limit := r.Pending(), pendingShown
		if dryRun {
			limit = len(pending)
		}
		s.pending(title(r.From, r.Name), pending, r.Counts.Pending, limit, !dryRun)
	}
}

func (s *screen) result(dryRun bool, r apply.Result) {
	s.section("%s", title(r.From, r.Name))
	if dryRun && r.Description != "" {
		s.line(faint, "  %s", r.Description)
	}
	if len(r.DependsOn) > 0 {
		s.line(faint, "  depends on %s: planned without the changes that a plan cannot see", numbers(r.DependsOn))
	}
	s.changes(r.Changes)
	for _, unknown := range r.Unknown {
		s.line(yellow, "  not known yet: %s", unknown)
	}
	if r.Failure != nil {
		s.line(red, "  %s: %s", r.Outcome, r.Failure.Problem())
	} else if len(r.Changes)+len(r.Unknown) == 0 {
		s.line(faint, "  nothing to do")
	}
}

func (s *screen) changes(items []apply.Item) {
	for i, item := range items {
		if i == 0 || item.Cluster != items[i-1].Cluster {
			s.line(plain, "  %s", clusterName(item.Cluster))
		}
		switch {
		case item.Urgent:
			s.line(red, "    ! %s  down", item.Subject)
		case item.Outcome == apply.Pending:
			s.line(yellow, "    ? %s  pending", item.Subject)
		case item.Outcome == apply.Skipped:
			s.line(faint, "    = %s  %s", item.Subject, item.Action)
		default:
			m := cmp.Or(marks[item.Verb], marks[runner.VerbEdit])
			s.line(m.style, "    %s %s  %s", m.sign, item.Subject, item.Action)
		}
		s.warnings("      ", item)
	}
}

func (s *screen) warnings(indent string, item apply.Item) {
	for _, warning := range item.Warnings {
		s.line(yellow, "%swarning: %s", indent, warning)
	}
}

func (s *screen) totals(dryRun bool, results []apply.Result) {
	var total apply.Counts
	planned := map[runner.Verb]int{}
	for _, r := range results {
		total.Add(r.Changes)
		for _, item := range r.Changes {
			if item.Outcome == apply.Planned {
				planned[item.Verb]++
			}
		}
	}
	if !dryRun {
		s.section("Result: %d done, %d skipped, %d pending.", total.Done, total.Skipped, total.Pending)
		return
	}
	s.section("Plan: %d to change, %d skipped, %d pending.", total.Planned, total.Skipped, total.Pending)
	if created, deleted := planned[runner.VerbCreate], planned[runner.VerbDelete]; created+deleted > 0 {
		s.line(plain, "It creates %s and deletes %d.", text.Count(created, "object"), deleted)
	}
}

// splitUrgent divides a list of pending items, which has the urgent ones first.
func splitUrgent(items []apply.Item) (urgent, rest []apply.Item) {
	end := slices.IndexFunc(items, func(item apply.Item) bool { return !item.Urgent })
	if end < 0 {
		return items, nil
	}
	return items[:end], items[end:]
}

func (s *screen) urgent(migration string, pending []apply.Item) {
	urgent, _ := splitUrgent(pending)
	if len(urgent) > 0 {
		s.section("Urgent: down after %s", migration)
	}
	for _, item := range urgent {
		s.problem(red, item)
	}
}

// pending lists up to limit items that are not urgent, and tells whether that left any out.
func (s *screen) pending(migration string, items []apply.Item, count, limit int, grouped bool) (cut bool) {
	urgent, items := splitUrgent(items)
	if count -= len(urgent); count == 0 {
		return false
	}
	s.section("Pending in %s", migration)
	if grouped {
		var groups []tenantGroup
		groups, items = groupTenants(items)
		for _, group := range groups[:min(len(groups), limit)] {
			s.tenantGroup(group)
			count -= len(group.items)
		}
	}
	items = items[:min(len(items), limit)]
	for _, item := range items {
		s.problem(yellow, item)
	}
	if count > len(items) {
		s.line(plain, "  and %d more; `plan` lists them all", count-len(items))
	}
	return count > len(items)
}

func (s *screen) problem(style style, item apply.Item) {
	s.line(style, "  %s", cmp.Or(strings.TrimSpace(item.Where()), "the whole migration"))
	s.line(plain, "    why: %s", item.Reason)
	s.line(plain, "    fix: %s", item.Remedy)
}

func (s *screen) status(current *status.Status) {
	for _, m := range current.Migrations {
		s.urgent(title(m.From, m.Name), m.Pending)
	}
	if s.begun {
		s.put("")
	}
	version := strconv.Itoa(current.Version)
	if !current.Installed {
		version = "none"
		if !slices.ContainsFunc(current.Migrations, isNeeded) && current.Obstacle == "" {
			version += "; `up` will treat this as a fresh install"
		}
	}
	s.table([][]string{
		{"Version:", version},
		{"Target:", strconv.Itoa(current.Target)},
		{"Built in:", current.Builtin},
		{"Pending:", strconv.Itoa(current.PendingCount)},
		{"Lock:", cmp.Or(current.LockHolder, "free")},
	})
	s.put("")
	rows := [][]string{{"MIGRATION", "STATE", "PENDING", "DETAIL"}}
	for _, m := range current.Migrations {
		rows = append(rows, []string{title(m.From, m.Name), string(m.State), strconv.Itoa(m.PendingCount), m.Detail})
	}
	s.table(rows)
	if current.Obstacle != "" {
		s.section("`up` cannot start")
		s.line(red, "  %s", current.Obstacle)
	}
	for _, m := range current.Migrations {
		s.unfinished(m)
	}
}

func isNeeded(m status.Migration) bool { return m.State != status.NotNeeded }

func (s *screen) unfinished(m status.Migration) {
	if m.Failure != nil {
		s.section("Last failure of %s", title(m.From, m.Name))
		s.line(red, "  %s", m.Failure.Problem())
	}
	if cut := s.pending(title(m.From, m.Name), m.AllPending, m.PendingCount, pendingShown, true); cut {
		clusters := slices.Sorted(maps.Keys(m.PendingByCluster))
		for _, cluster := range clusters[:min(len(clusters), pendingShown)] {
			s.line(plain, "  %6d in %s", m.PendingByCluster[cluster], clusterName(cluster))
		}
	}
}

func (s *screen) history(history *engine.History) {
	if len(history.Runs) == 0 {
		s.line(plain, "No runs yet.")
		return
	}
	rows := [][]string{{"STARTED", "COMMAND", "MIGRATION", "OUTCOME", "DONE", "SKIPPED", "PENDING", "BUILD", "MESSAGE"}}
	for _, run := range history.Runs {
		if run.Attempts > 1 {
			run.Message = strings.TrimSpace(fmt.Sprintf("(%d times) %s", run.Attempts, run.Message))
		}
		rows = append(rows, []string{
			run.Started.Format(time.RFC3339), run.Command, title(run.From, run.Name), string(run.Outcome),
			strconv.Itoa(run.Counts.Done), strconv.Itoa(run.Counts.Skipped), strconv.Itoa(run.Counts.Pending),
			run.Build, run.Message,
		})
	}
	s.table(rows)
	if len(history.Notes) > 0 {
		s.section("Noted before each change was applied")
	}
	for _, note := range history.Notes {
		s.line(plain, "  %d %s  %s", note.From, note.Where(), note.Action)
		s.warnings("    ", note.Item)
	}
	if history.NotesDropped > 0 {
		s.line(yellow, "  %s did not fit", text.Count(history.NotesDropped, "older note"))
	}
}

func title(from int, name string) string {
	if from < 0 {
		return name
	}
	return fmt.Sprintf("%d %s", from, name)
}

func clusterName(cluster string) string {
	if cluster == "" {
		return "this cluster"
	}
	return "cluster " + cluster
}

func numbers(list []int) string {
	words := make([]string, len(list))
	for i, n := range list {
		words[i] = strconv.Itoa(n)
	}
	return text.Some(words)
}
