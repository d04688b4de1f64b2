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
	"github.com/cozystack/cozymigrate/runner/internal/engine"
)

// pendingShown bounds one migration's pending list, except in a plan.
const pendingShown = 50

func (s *screen) report(r *engine.Report) {
	if r.Message != "" {
		s.line(plain, "%s", r.Message)
		if r.DryRun {
			s.line(faint, "This is a dry run: nothing was written.")
		}
		return
	}
	if r.Version == r.From {
		s.section("Version %d (target %d)", r.Version, r.Target)
	} else {
		s.section("Version %d → %d (target %d)", r.From, r.Version, r.Target)
	}
	s.results(r.DryRun, r.Migrations...)
}

// results lists changes by migration and cluster, then totals, then what stays pending.
func (s *screen) results(dryRun bool, results ...engine.Result) {
	var total engine.Counts
	for _, r := range results {
		total.Add(r.Changes)
		s.section("%s", title(r.From, r.Name))
		if len(r.DependsOn) > 0 {
			s.line(faint, "  depends on %s: planned against the cluster as it is now", numbers(r.DependsOn))
		}
		s.changes(r.Changes)
		if r.Failure != nil {
			s.line(red, "  %s: %s", r.Outcome, r.Failure.Problem())
		} else if len(r.Changes) == 0 {
			s.line(faint, "  nothing to do")
		}
	}
	if dryRun {
		s.section("Plan: %d to change, %d skipped, %d pending.", total.Planned, total.Skipped, total.Pending)
	} else {
		s.section("Result: %d done, %d skipped, %d pending.", total.Done, total.Skipped, total.Pending)
	}
	for _, r := range results {
		pending := r.Pending()
		if !dryRun {
			pending = pending[:min(len(pending), pendingShown)]
		}
		s.pending(title(r.From, r.Name), pending, r.Counts.Pending)
	}
}

func (s *screen) changes(items []engine.Item) {
	for i, item := range items {
		if i == 0 || item.Cluster != items[i-1].Cluster {
			s.line(plain, "  %s", clusterName(item.Cluster))
		}
		switch item.Outcome {
		case engine.Pending:
			s.line(yellow, "    ? %s  pending", item.Subject)
		case engine.Skipped:
			s.line(faint, "    = %s  %s", item.Subject, item.Action)
		default:
			s.line(green, "    ~ %s  %s", item.Subject, item.Action)
		}
		s.warnings("      ", item)
	}
}

func (s *screen) warnings(indent string, item engine.Item) {
	for _, warning := range item.Warnings {
		s.line(yellow, "%swarning: %s", indent, warning)
	}
}

func (s *screen) pending(migration string, items []engine.Item, count int) {
	if count == 0 {
		return
	}
	s.section("Pending in %s", migration)
	for _, item := range items {
		s.line(yellow, "  %s", cmp.Or(item.Where(), "the whole migration"))
		s.line(plain, "    why: %s", item.Reason)
		s.line(plain, "    fix: %s", item.Remedy)
	}
	if count > len(items) {
		s.line(plain, "  and %d more; `plan` lists them all", count-len(items))
	}
}

func (s *screen) status(status *engine.Status) {
	version := strconv.Itoa(status.Version)
	if !status.Installed {
		version = "none; `up` will treat this as a fresh install"
	}
	s.table([][]string{
		{"Version:", version},
		{"Target:", strconv.Itoa(status.Target)},
		{"Pending:", strconv.Itoa(status.PendingCount)},
		{"Lock:", cmp.Or(status.LockHolder, "free")},
	})
	s.line(plain, "")
	rows := [][]string{{"MIGRATION", "STATE", "PENDING", "DETAIL"}}
	for _, m := range status.Migrations {
		rows = append(rows, []string{title(m.From, m.Name), string(m.State), strconv.Itoa(m.PendingCount), m.Detail})
	}
	s.table(rows)
	if status.Obstacle != "" {
		s.section("`up` cannot start")
		s.line(red, "  %s", status.Obstacle)
	}
	for _, m := range status.Migrations {
		if m.Failure != nil {
			s.section("Last failure of %s", title(m.From, m.Name))
			s.line(red, "  %s", m.Failure.Problem())
		}
		shown := m.Pending[:min(len(m.Pending), pendingShown)]
		s.pending(title(m.From, m.Name), shown, m.PendingCount)
		if len(shown) < m.PendingCount {
			for _, cluster := range slices.Sorted(maps.Keys(m.PendingByCluster)) {
				s.line(plain, "  %6d in %s", m.PendingByCluster[cluster], clusterName(cluster))
			}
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
			strconv.Itoa(run.Counts.Done), strconv.Itoa(run.Counts.Skipped), strconv.Itoa(run.Counts.Pending), run.Build, run.Message,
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
