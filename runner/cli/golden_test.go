package cli

import (
	"bytes"
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"sigs.k8s.io/yaml"

	"github.com/cozystack/cozymigrate/runner"
	"github.com/cozystack/cozymigrate/runner/internal/apply"
	"github.com/cozystack/cozymigrate/runner/internal/engine"
	"github.com/cozystack/cozymigrate/runner/internal/history"
	"github.com/cozystack/cozymigrate/runner/internal/status"
)

var update = flag.Bool("update", false, "write the golden files anew")

func sampleItem(outcome apply.Outcome, verb runner.Verb, name, action string) apply.Item {
	return apply.Item{
		ID: "0123456789abcdef", Verb: verb, APIVersion: "v1", Outcome: outcome, Action: action,
		Subject: runner.Subject{Kind: "ConfigMap", Namespace: "acme", Name: name},
	}
}

func samplePending(name string, code runner.Code) apply.Item {
	item := sampleItem(apply.Pending, "", name, "")
	item.Cluster, item.Kind = "acme/kubernetes-prod", "PersistentVolumeClaim"
	return item.Because(runner.Pending{Reason: "it is <in use>", Remedy: "stop its pods", Code: code})
}

func sampleReport(dryRun bool) *engine.Report {
	outcome := apply.Done
	if dryRun {
		outcome = apply.Planned
	}
	edit := sampleItem(outcome, runner.VerbEdit, "settings", "set .data.size")
	edit.Paths, edit.Warnings = []string{".data.size"}, []string{"Flux declares it"}
	first := apply.NewResult(runner.Migration{From: 1, Name: "resize", Description: "Size small is gone."}, []apply.Item{
		sampleItem(outcome, runner.VerbCreate, "new", "create it"), edit,
		sampleItem(outcome, runner.VerbHold, "held", "hold .spec.suspend"),
		sampleItem(outcome, runner.VerbWait, "new", "wait until it is ready"),
		sampleItem(outcome, runner.VerbDelete, "old", "delete it"),
		sampleItem(outcome, "", "other", "do something else"),
		sampleItem(apply.Skipped, "", "foreign", "skipped: it opted out"),
	})
	second := apply.NewResult(runner.Migration{From: 2, Name: "rebind"}, []apply.Item{samplePending("logs", "")})
	third := apply.NewResult(runner.Migration{From: 3, Name: "tidy"}, nil)
	if dryRun {
		second.DependsOn, second.Unknown = []int{1}, []string{"what follows the wait"}
	} else {
		second = apply.NewResult(runner.Migration{From: 2, Name: "rebind"},
			[]apply.Item{samplePending("logs", ""), samplePending("data", runner.CodeLeftDown)})
		third.Outcome, third.Failure = apply.Failed, &apply.Item{Outcome: apply.Failed, Reason: "boom", Remedy: "retry"}
	}
	return &engine.Report{DryRun: dryRun, From: 1, Version: 3, Target: 4, Migrations: []apply.Result{first, second, third}}
}

func sampleStatus() *status.Status {
	record := func(from int, name string, state apply.Outcome) history.Record {
		return history.Record{ID: history.ID{From: from, Name: name}, State: state}
	}
	pending, failed := record(2, "rebind", apply.Pending), record(3, "tidy", apply.Failed)
	pending.SetPending([]apply.Item{samplePending("logs", ""), samplePending("data", runner.CodeStillDown)})
	failed.Failure = &apply.Item{Outcome: apply.Failed, Reason: "boom", Remedy: "retry"}
	return &status.Status{
		Installed: true, Version: 3, Target: 5, Builtin: "default", LockHolder: "pod_abc", PendingCount: 2, UrgentCount: 1,
		Obstacle: "there is no migration 4",
		Migrations: []status.Migration{
			{Record: record(1, "resize", status.RanEarlier), Detail: "ran before the history began at version 2"},
			{Record: pending, AllPending: pending.Pending}, {Record: failed},
		},
	}
}

func sampleHistory() *engine.History {
	started := time.Date(2026, 12, 1, 10, 0, 0, 0, time.UTC)
	return &engine.History{
		Runs: []history.Run{{
			Started: started, Finished: started.Add(time.Second), Command: "up", ID: history.ID{From: 1, Name: "resize"},
			Outcome: apply.Failed, Counts: apply.Counts{Done: 1}, Message: "boom", Attempts: 3,
			Build: "0.2.0", Holder: "pod_abc",
		}},
		Notes:        []history.Note{{From: 1, Item: sampleItem("", runner.VerbEdit, "settings", "remove size: small")}},
		NotesDropped: 2,
	}
}

func printed[T any](t *testing.T, output string, result T, draw func(*screen, T)) string {
	var out bytes.Buffer
	require.NoError(t, show(&app{stdout: &out, output: output}, result, draw))
	return out.String()
}

func expectGolden[T any](t *testing.T, name string, result T, draw func(*screen, T)) {
	for output, extension := range map[string]string{"text": ".txt", "json": ".json"} {
		got, path := printed(t, output, result, draw), "testdata/"+name+extension
		if *update {
			require.NoError(t, os.WriteFile(path, []byte(got), 0o600))
		}
		want, err := os.ReadFile(path)
		require.NoError(t, err)
		assert.Equal(t, string(want), got, "if %s is meant to change, run this test with -update", path)
	}

	// Printing in pieces gives what printing at once would.
	whole, err := marshalJSON(result)
	require.NoError(t, err)
	assert.Equal(t, string(whole), printed(t, "json", result, draw))
	fromYAML, err := yaml.YAMLToJSON([]byte(printed(t, "yaml", result, draw)))
	require.NoError(t, err)
	assert.JSONEq(t, string(whole), string(fromYAML))
}

// Fields of the JSON files may be added, and never removed or renamed.
func TestOutputIsAsInTheGoldenFiles(t *testing.T) {
	expectGolden(t, "plan", sampleReport(true), (*screen).report)
	expectGolden(t, "up", sampleReport(false), (*screen).report)
	expectGolden(t, "job", sampleReport(true).Migrations[1], func(s *screen, r apply.Result) { s.results(true, r) })
	expectGolden(t, "status", sampleStatus(), (*screen).status)
	expectGolden(t, "history", sampleHistory(), (*screen).history)
}

func TestWhatIsDownComesFirstAndIsNeverCut(t *testing.T) {
	var items []apply.Item
	for i := range 3 * pendingShown {
		items = append(items, samplePending(fmt.Sprint("idle-", i), ""),
			samplePending(fmt.Sprint("down-", i), runner.CodeLeftDown))
	}
	var record history.Record
	record.SetPending(items)
	for _, out := range []string{
		printed(t, "text", apply.NewResult(runner.Migration{}, items),
			func(s *screen, r apply.Result) { s.results(false, r) }),
		printed(t, "text", &status.Status{Migrations: []status.Migration{{Record: record, AllPending: record.Pending}}},
			(*screen).status),
	} {
		before, _, _ := strings.Cut(out, "idle-")
		assert.Equal(t, 3*pendingShown, strings.Count(before, "down-"))
	}
}

// largestWrite stands for the memory that printing takes.
type largestWrite struct{ largest, total int }

func (w *largestWrite) Write(p []byte) (int, error) {
	w.largest, w.total = max(w.largest, len(p)), w.total+len(p)
	return len(p), nil
}

func TestALargeResultIsPrintedInPieces(t *testing.T) {
	report := sampleReport(true)
	for range 2000 {
		report.Migrations[0].Changes = append(report.Migrations[0].Changes, report.Migrations[0].Changes[1])
	}
	for _, output := range []string{"text", "json", "yaml"} {
		var out largestWrite
		require.NoError(t, show(&app{stdout: &out, output: output}, report, (*screen).report))
		assert.Less(t, out.largest, out.total/20, output)
	}
}

func TestTextThatLooksLikeAListIsPrintedAsText(t *testing.T) {
	report := sampleReport(true)
	report.Message = "first\nchanges: []\n\"changes\": []\n"
	want, err := json.Marshal(report)
	require.NoError(t, err)
	for _, output := range []string{"json", "yaml"} {
		got, err := yaml.YAMLToJSON([]byte(printed(t, output, report, nil)))
		require.NoError(t, err)
		assert.JSONEq(t, string(want), string(got), output)
	}
}

type failingWriter struct{}

func (failingWriter) Write([]byte) (int, error) { return 0, io.ErrShortWrite }

func TestAResultThatCannotBePrintedIsAnError(t *testing.T) {
	for _, output := range []string{"text", "json"} {
		assert.Error(t, show(&app{stdout: failingWriter{}, output: output}, sampleReport(true), (*screen).report))
	}
}
