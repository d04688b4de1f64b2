package storageversion

import (
	"context"
	"errors"

	"github.com/cozystack/cozymigrate/runner"
)

// Plan returns one change for each resource to rewrite.
func (o Options) Plan(context.Context, *runner.Env) ([]runner.Change, error) {
	return nil, errors.ErrUnsupported
}
