package engine

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cozystack/cozymigrate/runner"
	"github.com/cozystack/cozymigrate/runner/internal/apply"
	"github.com/cozystack/cozymigrate/runner/internal/script"
	"github.com/cozystack/cozymigrate/runner/internal/status"
)

func TestTheSequenceIsCheckedBeforeAnythingRuns(t *testing.T) {
	w := newWorld(t, "")
	with := func(from int, change func(*runner.Migration)) []runner.Migration {
		m := w.migration(from)
		change(&m)
		return []runner.Migration{m}
	}
	numbered := func(froms ...int) (migrations []runner.Migration) {
		for _, from := range froms {
			migrations = append(migrations, w.migration(from))
		}
		return migrations
	}
	needsScript := func(context.Context, *runner.Env) (string, error) { return "", nil }
	for name, c := range map[string]struct {
		builtin, folder []runner.Migration
		scripts         []script.Script
		target          int
		refusal         string
	}{
		"any order": {builtin: numbered(2, 1, 3), target: 4},
		"files fill a gap": {builtin: numbered(1, 4), folder: numbered(2),
			scripts: []script.Script{w.script(3)}, target: 5},
		"a folder may have gaps":  {builtin: numbered(35), folder: numbered(1, 7), target: 36},
		"a gap":                   {builtin: numbered(1, 3), refusal: "gap at 2"},
		"a duplicate":             {builtin: numbered(1, 1), refusal: "renumber one"},
		"a script on a Go number": {builtin: numbered(1), scripts: []script.Script{w.script(1)}, refusal: "--no-builtin"},
		"a script on a file's":    {folder: numbered(1), scripts: []script.Script{w.script(1)}, refusal: "renumber one"},
		"no plan":                 {builtin: []runner.Migration{{Name: "empty"}}, refusal: "needs a Name, a Plan"},
		"after itself":            {builtin: []runner.Migration{w.migration(1, 1)}, refusal: "earlier migrations"},
		"a port": {
			builtin: with(1, func(m *runner.Migration) { m.Replaces = "1" }), scripts: []script.Script{w.script(1)}, target: 2},
		"a port of no number": {
			builtin: with(1, func(m *runner.Migration) { m.Replaces = "x" }), refusal: "by its number"},
		"no script to fall back on": {
			builtin: with(1, func(m *runner.Migration) { m.NeedsScript = needsScript }), refusal: `Replaces must be "1"`},
		"a recheck that cannot be late": {
			builtin: with(1, func(m *runner.Migration) { m.Recheck, m.Deferrable = true, false }), refusal: "Deferrable"},
	} {
		steps, err := Catalog{Folder: c.folder, Scripts: c.scripts}.steps(Set{Migrations: c.builtin})
		if c.refusal != "" {
			assert.ErrorContains(t, err, c.refusal, name)
			assert.ErrorAs(t, err, &UsageError{}, name)
		} else if assert.NoError(t, err, name) {
			assert.Equal(t, c.target, defaultTarget(steps), name)
		}
	}
}

func TestTheClusterRemembersItsSetAndFolder(t *testing.T) {
	w := newWorld(t, "1")
	w.builtin(w.migration(1), w.migration(2), w.migration(3))
	folder := []script.Script{w.script(1), w.script(2), w.script(3)}
	w.Scripts, w.Choice = folder, Choice{Set: NoSet, Folder: true, Target: new(2)}
	assert.Equal(t, []string{"script 1"}, w.mustUp())

	w.Scripts, w.Choice = nil, Choice{}
	writes := w.Writes()
	_, err := w.up()
	assert.ErrorContains(t, err, "pass it with --migrations DIR")
	w.Choice.Target = new(3)
	_, err = w.up()
	assert.ErrorContains(t, err, "as before, --builtin=none holds")
	assert.Equal(t, writes, w.Writes())

	w.Scripts = folder
	assert.Equal(t, []string{"script 2"}, w.mustUp())

	w.Scripts, w.Choice = nil, Choice{Set: "first", Folder: true}
	assert.Equal(t, []string{"3"}, w.mustUp(), "flags win")
	w.Choice = Choice{}
	assert.Empty(t, w.mustUp())

	w.Sets[0].Name = "renamed"
	_, err = w.up()
	assert.ErrorContains(t, err, `"first", which this build does not have`)
}

func TestAChoiceIsRememberedEvenWithNothingToRun(t *testing.T) {
	w := newWorld(t, "1")
	w.builtin(w.migration(1))
	w.Choice = Choice{Set: NoSet, Target: new(1)}
	w.mustUp()
	w.mustUp()
	assert.Equal(t, 1, w.Writes())
	w.Choice = Choice{}
	assert.Empty(t, w.mustUp())
}

func TestTheFirstReleasesChoiceIsReadFromWhatItRan(t *testing.T) {
	for name, want := range map[string]string{"script-1": NoSet, "m1": "first"} {
		w := newWorld(t, "2")
		w.builtin(w.migration(1), w.migration(2))
		w.Sets[0].Guard = func(context.Context, *runner.Env) (string, error) { return "not here", nil }
		w.Set("v-history", "history.json", `{"format":1,"migrations":[{"from":1,"name":"`+name+`","state":"done"}]}`)
		assert.Equal(t, want, w.status().Builtin)
		ran, err := w.up()
		assert.Equal(t, want == NoSet, err != nil, "without the folder, %v", err)
		assert.Equal(t, want == NoSet, len(ran) == 0)
	}
}

func TestTheGuardRefusesADefaultThatNobodyChose(t *testing.T) {
	for name, c := range map[string]struct {
		version string
		choice  Choice
		err     error
		refused bool
	}{
		"at the first":     {version: "2", refused: true},
		"at the last":      {version: "3", refused: true},
		"before them":      {version: "1", refused: true},
		"a fresh install":  {refused: true},
		"it cannot tell":   {version: "2", err: errBoom, refused: true},
		"past them":        {version: "4"},
		"stopping short":   {version: "1", choice: Choice{Target: new(2)}},
		"they are chosen":  {version: "2", choice: Choice{Set: "first"}},
		"others are taken": {version: "1", choice: Choice{Set: NoSet}},
	} {
		w := newWorld(t, c.version)
		guard := func(context.Context, *runner.Env) (string, error) { return "not here", c.err }
		w.Sets = []Set{{Name: "first", Migrations: []runner.Migration{w.migration(2), w.migration(3)},
			Guard: guard}, {Name: "second"}}
		w.Scripts, w.Choice = []script.Script{w.script(1)}, c.choice
		_, err := w.up()
		if !c.refused {
			assert.NoError(t, err, name)
			continue
		}
		assert.ErrorContains(t, err, "--builtin=second, or --builtin=none", name)
		assert.Zero(t, w.Writes()+w.locks, name)
		assert.Equal(t, status.Event{Warning: true, Reason: "Refused", Message: err.Error()}, w.lastEvent(), name)
		assert.Equal(t, err.Error(), w.published.Obstacle, name)
		w.events = nil
		_, err = w.engine().Rerun(t.Context(), 2)
		assert.ErrorContains(t, err, "--builtin=second", name)
		assert.Len(t, w.events, 1, name)
	}
}

func TestRunningScriptsBeforeTheDefaultSetIsNoChoiceOfIt(t *testing.T) {
	w := newWorld(t, "1")
	w.builtin(w.migration(2))
	w.Sets[0].Guard = func(context.Context, *runner.Env) (string, error) { return "not here", nil }
	w.Scripts, w.Choice.Target = []script.Script{w.script(1)}, new(2)
	w.mustUp()
	w.Choice.Target = nil
	_, err := w.up()
	assert.ErrorContains(t, err, "not here")
}

func TestAMissingCounter(t *testing.T) {
	for name, c := range map[string]struct {
		before  func(*world)
		migrate bool
		ran     []string
		version string
		refusal string
	}{
		"is a fresh install":       {version: "4"},
		"or starts at the first":   {migrate: true, ran: []string{"1", "2", "3"}, version: "4"},
		"after an install's crash": {before: func(w *world) { w.mustUp() }, migrate: true, version: "4"},
		"after an older install": {
			before: func(w *world) { w.Choice.Target = new(2); w.mustUp() }, refusal: "`stamp 2`"},
		"after an upgrade": {
			before: func(w *world) { w.setVersion("1"); w.Choice.Target = new(3); w.mustUp() }, refusal: "`stamp 3`"},
		"after a failure": {
			before: func(w *world) { w.setVersion("1"); w.trouble["2"] = errBoom; _, _ = w.up() }, refusal: "`stamp 2`"},
		"after a stamp back": {
			before: func(w *world) { w.setVersion("1"); w.mustUp(); w.stamp(2) }, migrate: true, refusal: "`stamp 2`"},
		"with no migration yet": {before: func(w *world) { w.Sets = nil }},
	} {
		w := newWorld(t, "")
		w.builtin(w.migration(1), w.migration(2), w.migration(3))
		if c.before != nil {
			c.before(w)
		}
		w.Delete("v")
		w.Choice, w.MigrateIfMissing = Choice{}, c.migrate
		ran, err := w.up()
		assert.Equal(t, c.ran, ran, name)
		assert.Equal(t, c.version, w.version(), name)
		if c.refusal == "" {
			assert.NoError(t, err, name)
			continue
		}
		assert.ErrorContains(t, err, c.refusal, name)
		assert.Contains(t, w.status().Obstacle, c.refusal, name)
	}
}

// withPort has a port of script 2, which covers the cluster while legacy is empty.
func withPort(t *testing.T, legacy *string) *world {
	w := newWorld(t, "1")
	port := w.migration(2)
	port.Replaces, port.Deferrable = "2", false
	port.NeedsScript = func(context.Context, *runner.Env) (string, error) { return *legacy, nil }
	w.builtin(w.migration(1), port, w.migration(3))
	w.Scripts = []script.Script{w.script(2)}
	return w
}

func TestAPortAndItsScriptCountForEachOther(t *testing.T) {
	for legacy, ran := range map[string]string{"": "2", "there is legacy": "script 2"} {
		w := withPort(t, &legacy)
		assert.Equal(t, []string{"1", ran, "3"}, w.mustUp())
		assert.Equal(t, apply.Done, w.state(2).State)
		w.Choice.Set = NoSet
		assert.Equal(t, apply.Done, w.state(2).State)
	}
}

func TestAPortWithoutTheScriptThatItNeeds(t *testing.T) {
	w := withPort(t, new("there is legacy"))
	w.Scripts = nil
	ran, err := w.up()
	assert.ErrorContains(t, err, "script 2 has to run in its place, since there is legacy")
	assert.Empty(t, ran, "not even the migration before it")

	report, err := w.plan()
	assert.ErrorContains(t, err, "--migrations DIR")
	require.Len(t, report.Migrations, 3)
	assert.Contains(t, report.Migrations[1].Changes[0].Reason, "there is legacy")
	assert.Contains(t, report.Migrations[2].DependsOn, 2)
}

func TestAScriptThatFailedHalfWayIsNotReplacedByItsPort(t *testing.T) {
	legacy := "there is legacy"
	w := withPort(t, &legacy)
	w.trouble["script 2"] = errBoom
	_, err := w.up()
	require.Error(t, err)

	legacy = ""
	clear(w.trouble)
	assert.Equal(t, []string{"script 2", "3"}, w.mustUp())
}

func TestAPortFinishesWhatItsScriptLeftPending(t *testing.T) {
	w := newWorld(t, "1")
	w.Scripts, w.trouble["script 1"] = []script.Script{w.script(1)}, script.NotYet("said so")
	w.mustUp()
	port := w.migration(1)
	port.Replaces = "1"
	w.builtin(port)
	assert.Equal(t, []string{"1"}, w.mustUp())
	assert.Zero(t, w.status().PendingCount)
}

func TestTheCheckTakesThePlaceOfItsTwinOnly(t *testing.T) {
	for twin, ran := range map[bool][]string{true: {"check"}, false: {"1", "check"}} {
		w := newWorld(t, "1")
		w.builtin(w.migration(1))
		w.Check = &Check{Twin: func(runner.Migration) bool { return twin }, Migration: runner.Migration{
			Name: "m1", Plan: func(context.Context, *runner.Env) ([]runner.Change, error) { return w.change("check"), nil },
		}}
		assert.Equal(t, ran, w.mustUp())

		w.setVersion("7")
		locks := w.locks
		w.mustUp()
		assert.Equal(t, locks, w.locks, "a check that finds nothing takes no lock")
		w.done["check"] = false
		assert.Equal(t, []string{"check"}, w.mustUp(), "it runs above the target too")
		assert.Equal(t, 7, w.published.Version)
	}
}

func TestTheCheckFinishesWhatItLeftUnderAnotherSet(t *testing.T) {
	w := newWorld(t, "7")
	twin := w.migration(1)
	w.Sets = []Set{{Name: "first", Migrations: []runner.Migration{twin}}, {Name: "second"}}
	w.Check = &Check{Twin: func(m runner.Migration) bool { return m.From == 1 }, Migration: twin}
	w.Choice.Target, w.trouble["1"] = new(7), notNow
	w.mustUp()
	assert.Equal(t, 1, w.status().PendingCount)

	w.Choice.Set = "second"
	clear(w.trouble)
	w.mustUp()
	assert.Zero(t, w.status().PendingCount)
}

func TestARunWithNothingToDoRemembersHowScriptsStamp(t *testing.T) {
	w := withScripts(t, "2", 1)
	w.mustUp()
	w.Choice.ScriptsStamp = new(true)
	w.mustUp()

	w.Choice.ScriptsStamp = nil
	s, err := w.engine().open(t.Context())
	require.NoError(t, err)
	assert.True(t, s.scriptsStamp)
}
