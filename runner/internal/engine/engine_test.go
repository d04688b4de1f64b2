package engine

import (
	"context"
	"fmt"
	"log/slog"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cozystack/cozymigrate/runner"
)

func numbered(froms ...int) (migrations []runner.Migration) {
	for _, from := range froms {
		migrations = append(migrations, runner.Migration{From: from, Name: fmt.Sprint("m", from), Plan: func(context.Context, *runner.Env) ([]runner.Change, error) { return nil, nil }})
	}
	return migrations
}

func TestSequence(t *testing.T) {
	for name, c := range map[string]struct {
		migrations, scripts []runner.Migration
		target              int
		refusal             string
	}{
		"any order":                {migrations: numbered(2, 1, 3), target: 4},
		"a script fills a gap":     {migrations: numbered(1, 3), scripts: numbered(2), target: 4},
		"old scripts are left out": {migrations: numbered(35), scripts: numbered(1, 7), target: 36},
		"a gap":                    {migrations: numbered(1, 3), refusal: "gap at 2"},
		"a duplicate":              {migrations: numbered(1, 1), refusal: "renumber one"},
		"a script on a Go number":  {migrations: numbered(1), scripts: numbered(1), refusal: "--no-builtin"},
		"no plan":                  {migrations: []runner.Migration{{Name: "empty"}}, refusal: "needs a Name, a Plan"},
	} {
		steps, err := Sequence(c.migrations, c.scripts)
		if c.refusal != "" {
			assert.ErrorContains(t, err, c.refusal, name)
		} else if assert.NoError(t, err, name) {
			assert.Equal(t, c.target, DefaultTarget(steps), name)
		}
	}
}

// Each run has time for one tenant of ten, and every tenant takes all the time that it gets.
func TestADeadlineDoesNotStarveTheSameTenants(t *testing.T) {
	e := &Engine{Settings: Settings{Concurrency: 1, Log: slog.New(slog.DiscardHandler)}}
	served := map[int]bool{}
	for range 500 { // the odds of missing one by chance are below 1 in 10^21
		ctx, expire := context.WithCancelCause(t.Context())
		result, err := e.Alone(ctx, "fleet", func(context.Context, *runner.Env) (changes []runner.Change, _ error) {
			for i := range 10 {
				changes = append(changes, runner.Change{Subject: runner.Subject{Cluster: fmt.Sprint(i)}, Independent: true, Apply: func(ctx context.Context) error {
					served[i] = true
					expire(ErrDeadline)
					return context.Cause(ctx)
				}})
			}
			return changes, nil
		})
		expire(nil)
		require.NoError(t, err)
		require.Equal(t, Counts{Pending: 10}, result.Counts)
	}
	assert.Len(t, served, 10)
}
