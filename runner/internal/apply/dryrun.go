package apply

import (
	"context"
	"errors"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/cozystack/cozymigrate/internal/kube"
	"github.com/cozystack/cozymigrate/internal/text"
	"github.com/cozystack/cozymigrate/runner"
	"github.com/cozystack/cozymigrate/runner/internal/preview"
)

// maxUnknown keeps a plan readable. Each kind of gap is listed once, so it is seldom reached.
const maxUnknown = 20

const notPreviewed = "what follows from the changes that cannot be previewed, such as a later phase"

// preview tries a change in a dry run. It reports whether later reads of the run will see the change's effect.
func (r *run) preview(ctx context.Context, c runner.Change) (foreseen bool, err error) {
	if c.Preview == nil {
		r.cannotSee(notPreviewed)
		return false, nil
	}
	ctx = preview.Writing(kube.ReadOnly(ctx))
	err = r.shield(func() error { return c.Preview(ctx) })
	if gap, found := errors.AsType[kube.Unforeseen](err); found {
		r.cannotSee(string(gap))
		return false, nil
	}
	if errors.Is(err, kube.ErrReadOnly) { // It wrote to a cluster that the plan has no picture of.
		r.cannotSee(notPreviewed)
		return false, nil
	}
	return true, err
}

// unlessUnforeseen lets a dry run go on past a plan that needs what earlier changes have yet to bring about.
func (r *run) unlessUnforeseen(err error) error {
	if !r.Env.DryRun {
		return err
	}
	if gap, found := errors.AsType[kube.Unforeseen](err); found {
		r.cannotSee(string(gap))
		return nil
	}
	missing := apierrors.IsNotFound(err) || errors.Is(err, kube.ErrNotInstalled)
	if missing && (r.Blind || r.isOpaque()) {
		r.cannotSee("what there is to do once earlier changes are made; for now, " + err.Error())
		return nil
	}
	return err
}

// cannotSee notes a gap in the plan that later migrations inherit.
func (r *run) cannotSee(what string) {
	r.cannotKnow(what)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.opaque = true
}

func (r *run) cannotKnow(what string) {
	what = text.Clean(what, lineLimit)
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.unknown) < maxUnknown && !slices.Contains(r.unknown, what) {
		r.unknown = append(r.unknown, what)
	}
}

func (r *run) isOpaque() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.opaque
}
