package flux_test

import (
	"context"

	"github.com/cozystack/cozymigrate/runner"
	"github.com/cozystack/cozymigrate/runner/flux"
)

func ExampleEditValues() {
	_ = runner.Migration{
		From: 12, Name: "retire-size-small", Deferrable: true, Recheck: true,
		Plan: func(ctx context.Context, env *runner.Env) ([]runner.Change, error) {
			redis := flux.Releases{Selector: "app=redis"}
			return flux.EditValues(ctx, env, redis, `with(select(.size == "small"); .size = "medium")`, nil)
		},
	}
}
