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

func withScripts(t *testing.T, version string, last int) *world {
	w := newWorld(t, version)
	for from := 1; from <= last; from++ {
		w.Scripts = append(w.Scripts, w.script(from))
	}
	return w
}

func TestStatusAdvisesRunningOnlyWhatWasLeftOut(t *testing.T) {
	w := withScripts(t, "2", 7)
	assert.Equal(t, status.RanEarlier, w.state(1).State, "with no history at all")
	w.Choice.Target, w.trouble["script 3"] = new(4), errBoom
	_, err := w.up()
	require.Error(t, err)
	w.setVersion("5") // The shell runner goes on.
	w.stamp(7)
	w.stamp(6)
	w.setVersion("7")

	w.Choice.Target = nil
	current := w.status()
	assert.Equal(t, []apply.Outcome{
		status.RanEarlier, apply.Done, apply.Skipped, status.RanElsewhere, status.NeverRun, status.RanElsewhere, status.Due,
	}, states(current))
	for _, m := range current.Migrations {
		if m.From != 5 {
			assert.NotContains(t, m.Detail, "`run")
		}
	}
	assert.Contains(t, w.state(5).Detail, "`run 5`")
	_, err = w.engine().Rerun(t.Context(), 5)
	require.NoError(t, err)
	assert.Equal(t, apply.Done, w.state(5).State, "the advice works")
}

func TestRunAsksBeforeItRepeatsAnOldMigration(t *testing.T) {
	w := withScripts(t, "2", 2)
	w.mustUp()
	for _, c := range []struct {
		from               int
		answer, asks, runs bool
	}{{1, false, true, false}, {2, false, false, true}, {1, true, true, true}} {
		asked := false
		w.ran, w.Confirm = nil, func(context.Context, string) bool { asked = true; return c.answer }
		_, err := w.engine().Rerun(t.Context(), c.from)
		assert.Equal(t, c.asks, asked, c)
		assert.Equal(t, c.runs, err == nil, c)
		assert.Equal(t, c.runs, len(w.ran) == 1, c)
		assert.Equal(t, "3", w.version())
	}
}

func TestAFailureCountsOnlyWhileARunWouldRepeatIt(t *testing.T) {
	for name, c := range map[string]struct {
		then   func(*world)
		counts bool
	}{
		"as it is":               {func(*world) {}, true},
		"reverted to its number": {func(w *world) { w.Choice.Target = new(2) }, false},
		"reverted to a build":    {func(w *world) { w.Scripts = w.Scripts[:1] }, false},
		"passed by another":      {func(w *world) { w.setVersion("3") }, false},
		"run by hand, in vain":   {func(w *world) { w.stamp(3); _, _ = w.engine().Rerun(t.Context(), 2) }, true},
		"and given up on":        {func(w *world) { w.stamp(3); _, _ = w.engine().Rerun(t.Context(), 2); w.stamp(3) }, false},
	} {
		w := withScripts(t, "1", 2)
		w.trouble["script 2"] = errBoom
		_, err := w.up()
		require.Error(t, err)
		c.then(w)
		w.published = nil
		_, _ = w.up()
		counts := false
		for _, m := range w.published.Migrations {
			counts = counts || m.Failure != nil && !m.Abandoned
		}
		assert.Equal(t, c.counts, counts, name)
	}
}

func TestAFileThatChangedAfterItRan(t *testing.T) {
	w := withScripts(t, "1", 2)
	w.mustUp()
	w.Scripts[1].Checksum = "b"
	assert.Equal(t, []apply.Outcome{apply.Done, status.Changed}, states(w.status()))
	assert.Empty(t, w.mustUp())
}

func TestATargetPinnedTooLowIsWarnedOf(t *testing.T) {
	w := withScripts(t, "2", 2)
	w.Choice.Target = new(2)
	w.mustUp()
	assert.Contains(t, w.log.String(), "target=2 latest=3")
}

func TestAHistoryThatCannotBeReadIsARefusalToo(t *testing.T) {
	w := withScripts(t, "1", 1)
	w.Set("v-history", "history.json", "{")
	_, err := w.up()
	require.ErrorContains(t, err, "damaged")
	assert.Equal(t, err.Error(), w.lastEvent().Message)
	assert.Equal(t, err.Error(), w.published.Obstacle)

	w.Delete("v-history")
	assert.Equal(t, []string{"script 1"}, w.mustUp(), "the remedy works")
}

func TestACounterThatAPinCannotExplainIsLeftAlone(t *testing.T) {
	w := newWorld(t, "9")
	w.builtin(w.migration(2))
	w.Set("v-history", "history.json", `{"format":1,"pin":1,"runs":[{"command":"up","from":1,"name":"script-1"}]}`)
	_, err := w.engine().Rerun(t.Context(), 2)
	assert.ErrorContains(t, err, "stamp N")
	assert.Equal(t, "9", w.version())
}

func TestTheShellRunnerGoesOnAfterAKillInAScript(t *testing.T) {
	for version, follows := range map[string]bool{"3": true, "99": false} {
		w := withScripts(t, version, 3)
		w.Choice.ScriptsStamp = new(true)
		w.Set("v-history", "history.json", `{"format":1,"pin":1,
			"migrations":[{"from":1,"name":"script-1","state":"running"}],
			"runs":[{"command":"up","from":1,"name":"script-1","outcome":"running","holder":"dead"}]}`)
		ran, err := w.up()
		if !follows {
			assert.ErrorContains(t, err, "stamp N")
			continue
		}
		require.NoError(t, err)
		assert.Equal(t, []string{"script 3"}, ran)
		assert.Equal(t, []apply.Outcome{status.RanElsewhere, status.RanElsewhere, apply.Done}, states(w.status()))
	}
}

func TestAScriptCanSayNotYet(t *testing.T) {
	for name, c := range map[string]struct {
		trouble       error
		flag, implied bool
		last          int
		pending       bool
	}{
		"by its exit code":          {trouble: script.NotYet("exited with 75"), last: 2, pending: true},
		"by not stamping":           {trouble: errSilent, flag: true, last: 2, pending: true},
		"as the last one":           {trouble: errSilent, flag: true, last: 1, pending: true},
		"under a set that says so":  {trouble: errSilent, implied: true, last: 2, pending: true},
		"but need not stamp itself": {trouble: errSilent, last: 2},
	} {
		w := withScripts(t, "1", c.last)
		w.Sets, w.trouble["script 1"] = []Set{{Name: "first", ScriptsStamp: c.implied}}, c.trouble
		if c.flag {
			w.Choice.ScriptsStamp = new(true)
		}
		w.mustUp()
		end := w.version()
		assert.Equal(t, c.last+1, w.status().Version, name)
		w.Choice.ScriptsStamp = nil // The cluster remembers.
		assert.Equal(t, c.pending, len(w.mustUp()) == 1, name)
		assert.Equal(t, c.pending, w.state(1).State == apply.Pending, name)

		clear(w.trouble)
		w.mustUp()
		assert.Equal(t, apply.Done, w.state(1).State, name)
		assert.Equal(t, end, w.version(), "%s: its late stamp does not take the counter back", name)
	}
}

func TestAScriptThatIsStoppedStartsAgainFromTheTop(t *testing.T) {
	for _, cause := range []error{apply.ErrDeadline, errBoom} {
		w := withScripts(t, "1", 1)
		ctx, stop := context.WithCancelCause(t.Context())
		w.Scripts[0].Run = func(context.Context, *runner.Env, int) error {
			stop(cause)
			return cause
		}
		_, err := w.engine().Up(ctx)
		assert.ErrorContains(t, err, "starts again from the top")
		assert.Contains(t, w.state(1).Failure.Remedy, "starts again from the top")
		assert.Zero(t, w.status().PendingCount)
		assert.Equal(t, "1", w.version())
	}
}

func TestAnEditThatWasUndone(t *testing.T) {
	w := newWorld(t, "1")
	m := w.migration(1)
	m.Recheck, w.Strict = true, true
	m.Plan = func(context.Context, *runner.Env) ([]runner.Change, error) {
		changes := w.change("1")
		for i := range changes {
			changes[i].Source = "Flux"
		}
		return changes, w.trouble["plan"]
	}
	w.builtin(m)
	idle := func(why string) {
		t.Helper()
		before := w.Writes() + w.locks
		assert.Empty(t, w.mustUp(), why)
		assert.Equal(t, before, w.Writes()+w.locks, why)
	}
	assert.Equal(t, []string{"1"}, w.mustUp())
	idle("while the edit stands")

	w.done["1"] = false
	assert.Empty(t, w.mustUp(), "it is not repeated, and fails no strict run")
	assert.Equal(t, runner.CodeUndone, w.state(1).Pending[0].Code)
	assert.Contains(t, w.lastEvent().Message, "Flux has undone that")
	idle("once it is known")
	report, err := w.engine().Up(t.Context())
	require.NoError(t, err)
	assert.Equal(t, 1, report.Migrations[0].Counts.Pending, "it is reported all the same")
	w.trouble["plan"] = errBoom
	idle("when it cannot be looked at")
	assert.Equal(t, 1, w.status().PendingCount)
	clear(w.trouble)

	_, err = w.engine().Rerun(t.Context(), 1)
	require.NoError(t, err)
	assert.True(t, w.done["1"], "`run` makes it again")
	assert.Zero(t, w.status().PendingCount)

	w.done["1"] = false
	w.mustUp()
	w.done["1"] = true // Its source has the change now.
	w.mustUp()
	assert.Equal(t, apply.Done, w.state(1).State)
}

func TestStampingBackAndForthAdvisesNoOldScript(t *testing.T) {
	w := withScripts(t, "5", 4)
	w.stamp(2)
	w.stamp(5)
	assert.Equal(t, status.RanEarlier, w.state(3).State)
}

func TestRunningAMigrationAgainKeepsItsEditsWatched(t *testing.T) {
	w := newWorld(t, "1")
	m := w.migration(1)
	m.Recheck = true
	m.Plan = func(context.Context, *runner.Env) ([]runner.Change, error) {
		changes := w.change("1")
		for i := range changes {
			changes[i].Source = "Flux"
		}
		return changes, nil
	}
	w.builtin(m)
	w.mustUp()
	_, err := w.engine().Rerun(t.Context(), 1)
	require.NoError(t, err)

	w.done["1"] = false
	assert.Empty(t, w.mustUp())
	assert.Equal(t, 1, w.status().PendingCount)
}
