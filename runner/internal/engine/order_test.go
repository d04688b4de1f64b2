package engine

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cozystack/cozymigrate/runner"
	"github.com/cozystack/cozymigrate/runner/internal/apply"
	"github.com/cozystack/cozymigrate/runner/internal/script"
)

// withPending has migrations 1 to 5, of which 1, 2 and 3 were passed with pending work that can now be done.
func withPending(t *testing.T, after map[int][]int) *world {
	w := newWorld(t, "1")
	var migrations []runner.Migration
	for from := 1; from <= 5; from++ {
		migrations = append(migrations, w.migration(from, after[from]...))
	}
	w.builtin(migrations...)
	w.trouble = map[string]error{"1": notNow, "2": notNow, "3": notNow}
	w.Choice.Target = new(4)
	w.mustUp()
	require.Equal(t, "4", w.version())
	w.Choice.Target, w.trouble = nil, map[string]error{}
	return w
}

func TestOrderOfARun(t *testing.T) {
	for name, c := range map[string]struct {
		after   map[int][]int
		trouble map[string]error
		strict  bool
		ran     []string
		version string
		err     error
	}{
		"new work goes first": {ran: []string{"4", "5", "1", "2", "3"}, version: "6"},
		"but after what it comes after": {
			after: map[int][]int{5: {2}}, ran: []string{"4", "2", "5", "1", "3"}, version: "6"},
		"and what that comes after": {
			after: map[int][]int{4: {3}, 3: {1}}, ran: []string{"1", "3", "4", "5", "2"}, version: "6"},
		"retries follow a new failure": {
			trouble: map[string]error{"4": errBoom}, ran: []string{"4", "1", "2", "3"}, version: "4", err: errBoom},
		"a failed retry stops no other": {
			trouble: map[string]error{"1": errBoom}, ran: []string{"4", "5", "1", "2", "3"}, version: "6", err: errBoom},
		"it holds back what comes after it": {
			after: map[int][]int{4: {1}}, trouble: map[string]error{"1": errBoom},
			ran: []string{"1", "5", "2", "3"}, version: "6", err: errBoom},
		"so does one that stays pending": {
			after: map[int][]int{4: {1}}, trouble: map[string]error{"1": notNow},
			ran: []string{"1", "5", "2", "3"}, version: "6"},
		"strict stops the counter, and retries": {
			strict: true, trouble: map[string]error{"4": notNow},
			ran: []string{"4", "1", "2", "3"}, version: "4", err: ErrPending},
		"old pending work does not stop it": {
			strict: true, trouble: map[string]error{"2": notNow},
			ran: []string{"4", "5", "1", "2", "3"}, version: "6", err: ErrPending},
	} {
		t.Run(name, func(t *testing.T) {
			w := withPending(t, c.after)
			w.trouble, w.Strict = c.trouble, c.strict
			ran, err := w.up()
			assert.Equal(t, c.ran, ran)
			assert.Equal(t, c.version, w.version())
			if c.err == nil {
				assert.NoError(t, err)
			} else {
				assert.ErrorContains(t, err, c.err.Error())
			}
		})
	}
}

func TestALateRenameIsFollowedByTheNext(t *testing.T) {
	w, field, blocked := newWorld(t, "1"), "a", true
	rename := func(from int, old, renamed string, after ...int) runner.Migration {
		m := w.migration(from, after...)
		m.Plan = func(context.Context, *runner.Env) ([]runner.Change, error) {
			switch {
			case field != old:
				return nil, nil
			case blocked:
				return []runner.Change{runner.Block(object, notNow)}, nil
			}
			return []runner.Change{{Subject: object, Action: "rename", Apply: func(context.Context) error {
				field = renamed
				return nil
			}}}, nil
		}
		return m
	}
	w.builtin(rename(1, "a", "b"), rename(2, "b", "c", 1))
	w.mustUp()
	assert.Equal(t, runner.CodeHeldBack, w.state(2).Pending[0].Code)

	blocked = false
	w.mustUp()
	assert.Equal(t, "c", field)
	assert.Zero(t, w.status().PendingCount)
}

func TestAListThatWasCutBlocksEverything(t *testing.T) {
	w := newWorld(t, "3")
	w.builtin(w.migration(1), w.migration(2, 1))
	w.Set("v-history", "history.json", `{"format":1,"migrations":[
		{"from":1,"name":"m1","state":"pending","pendingCount":2,"pending":[{"kind":"Widget","name":"other"}]}]}`)
	_, err := w.engine().Rerun(t.Context(), 2)
	require.NoError(t, err)
	assert.Empty(t, w.ran)
	assert.Contains(t, w.state(2).Pending[0].Reason, "migration 1 (m1) is unfinished")
}

func TestOldWorkThatHangsStarvesNoUpgrade(t *testing.T) {
	hang := func(context.Context, *runner.Env) ([]runner.Change, error) {
		return []runner.Change{{Subject: runner.Subject{Name: "other"}, Action: "hang",
			Apply: func(ctx context.Context) error {
				<-ctx.Done()
				return context.Cause(ctx)
			}}}, nil
	}
	for name, change := range map[string]func(old, next *runner.Migration){
		"a retry":        func(old, _ *runner.Migration) { old.Plan = hang },
		"a recovery":     func(old, _ *runner.Migration) { old.Recover = hang },
		"a prerequisite": func(old, next *runner.Migration) { old.Plan, next.After = hang, []int{1} },
	} {
		synctest.Test(t, func(t *testing.T) {
			w := withPending(t, nil)
			migrations := w.Sets[0].Migrations
			change(&migrations[0], &migrations[3])
			ctx, cancel := context.WithTimeoutCause(t.Context(), time.Minute, apply.ErrDeadline)
			defer cancel()
			_, err := w.engine().Up(ctx)
			require.NoError(t, err, name)
			assert.True(t, w.done["4"] && w.done["5"], name)
			assert.True(t, w.done["2"] && w.done["3"], "%s: nor the other retries", name)
		})
	}
}

// withSomethingDown has migration 2 leave its object down, and makes its recovery a change called "recover".
func withSomethingDown(t *testing.T) *world {
	w := newWorld(t, "1")
	second := w.migration(2)
	second.Recover = func(context.Context, *runner.Env) ([]runner.Change, error) { return w.change("recover"), nil }
	w.builtin(w.migration(1), second, w.migration(3))
	w.trouble = map[string]error{"1": notNow, "2": &runner.Pending{Reason: "down", Code: runner.CodeLeftDown}}
	w.Choice.Target = new(3)
	_, err := w.up()
	require.ErrorIs(t, err, ErrLeftDown)
	w.Choice.Target = nil
	delete(w.trouble, "2")
	return w
}

func TestRecoveryComesFirstWhateverTheRunIs(t *testing.T) {
	for name, change := range map[string]func(*world){
		"as usual":              func(*world) {},
		"a lower target":        func(w *world) { w.Choice.Target = new(1) },
		"no built-in":           func(w *world) { w.Choice.Set, w.Choice.Target = NoSet, new(3) },
		"strict":                func(w *world) { w.Strict = true },
		"another one fails":     func(w *world) { w.trouble["3"] = errBoom },
		"a gap":                 func(w *world) { w.Choice.Target = new(9) },
		"a counter that is bad": func(w *world) { w.setVersion("x") },
		"no counter":            func(w *world) { w.Delete("v") },
		"a number taken twice":  func(w *world) { w.Scripts = append(w.Scripts, w.script(3)) },
	} {
		t.Run(name, func(t *testing.T) {
			w := withSomethingDown(t)
			change(w)
			ran, err := w.up()
			require.NotEmpty(t, ran)
			assert.Equal(t, "recover", ran[0])
			assert.NotErrorIs(t, err, ErrLeftDown)
			assert.Zero(t, w.published.UrgentCount)
			assert.Equal(t, w.done["2"], w.published.PendingCount == 1, "2 stays pending until it has run again")
		})
	}
}

func TestOnlyTheRunThatLeftSomethingDownFails(t *testing.T) {
	w := withSomethingDown(t)
	assert.Equal(t, 1, w.published.UrgentCount)
	assert.Contains(t, fmt.Sprint(w.events), "true SomethingDown migration 2 (m2) has 1 down, such as Widget/w")

	stillDown := &runner.Pending{Reason: "down", Code: runner.CodeStillDown}
	w.trouble["recover"], w.trouble["2"] = stillDown, stillDown
	for range 3 {
		report, err := w.engine().Up(t.Context())
		require.NoError(t, err)
		last := report.Migrations[len(report.Migrations)-1]
		assert.Equal(t, apply.Counts{Pending: 1}, last.Counts, "the recovery and the retry are one result")
	}
	assert.Equal(t, "4", w.version())
	assert.Equal(t, 1, w.published.UrgentCount)
	h, err := w.engine().History(t.Context())
	require.NoError(t, err)
	assert.LessOrEqual(t, len(h.Runs), 4, "retries that change nothing share their lines")

	w.Strict = true
	_, err = w.up()
	assert.ErrorIs(t, err, ErrPending)
}

func TestWhatIsDownStaysUrgentUntilItIsSeenToBeUp(t *testing.T) {
	for name, result := range map[string]func() ([]runner.Change, error){
		"the run fails": func() ([]runner.Change, error) { return nil, errBoom },
		"the cluster is away": func() ([]runner.Change, error) {
			return []runner.Change{runner.Block(runner.Subject{Kind: "Cluster"}, notNow)}, nil
		},
	} {
		w := withSomethingDown(t)
		m := &w.Sets[0].Migrations[1]
		m.Plan = func(context.Context, *runner.Env) ([]runner.Change, error) { return result() }
		m.Recover = m.Plan
		_, err := w.up()
		assert.NotErrorIs(t, err, ErrLeftDown, name)
		assert.Equal(t, 1, w.status().UrgentCount, name)
	}
}

func TestAJobOutsideTheSequenceCanLeaveSomethingDown(t *testing.T) {
	w := newWorld(t, "")
	w.trouble["0"], w.Strict = &runner.Pending{Reason: "down", Code: runner.CodeLeftDown}, true
	_, err := w.engine().Alone(t.Context(), w.migration(0))
	assert.ErrorIs(t, err, ErrLeftDown)
}

func TestWorkThatMayBeLeftForLaterIsRetriedInAnyMigration(t *testing.T) {
	w := newWorld(t, "1")
	m := w.migration(1)
	m.Deferrable, w.Strict, w.trouble["1"] = false, true, &runner.Pending{Reason: "later", Code: runner.CodeLater}
	w.builtin(m)
	w.mustUp()
	assert.Equal(t, "2", w.version())
	clear(w.trouble)
	assert.Equal(t, []string{"1"}, w.mustUp())
	assert.Empty(t, w.mustUp())
}

// The run is killed at each write in turn, before or after that arrives, and is then run again.
func TestAKillAtAnyWriteLosesNothing(t *testing.T) {
	errKilled := errors.New("killed")
	for at, struck := 2, true; struck; at++ {
		w := newWorld(t, "1")
		w.builtin(w.migration(1), w.migration(3, 1))
		w.Scripts = append(w.Scripts, w.script(2))
		w.trouble["1"], struck = notNow, false
		w.Around = func(n int, write func() error) error {
			if n < at/2 {
				return write()
			}
			if n == at/2 && at%2 == 1 {
				require.NoError(t, write())
			}
			struck = true
			return errKilled
		}
		_, err := w.up()
		require.Equal(t, struck, err != nil, "fault %d: %v", at, err)

		w.Around = nil
		w.mustUp()
		assert.Equal(t, 2, w.status().PendingCount, "fault %d", at)
		clear(w.trouble)
		assert.Equal(t, []string{"1", "3"}, w.mustUp(), "fault %d", at)
		assert.Equal(t, "4", w.version())
		assert.Equal(t, []apply.Outcome{apply.Done, apply.Done, apply.Done}, states(w.status()), "fault %d", at)
	}
}

func TestAPlanGoesOnPastAKindThatAScriptMayInstall(t *testing.T) {
	w := newWorld(t, "1")
	needsKind := runner.Migration{From: 2, Name: "m2", Plan: func(context.Context, *runner.Env) ([]runner.Change, error) {
		return nil, runner.ErrNotInstalled
	}}
	w.builtin(w.migration(1), needsKind)
	w.done["1"] = true
	_, err := w.plan()
	require.ErrorContains(t, err, "not installed", "nothing before it could install the kind")

	w.builtin(needsKind)
	w.Scripts = []script.Script{w.script(1)}
	report, err := w.plan()
	require.NoError(t, err)
	require.Len(t, report.Migrations, 2)
	assert.Equal(t, []int{1}, report.Migrations[1].DependsOn)
	assert.NotEmpty(t, report.Migrations[1].Unknown)
}
