package helm

import (
	"cmp"
	"context"
	"sync"

	"github.com/cozystack/cozymigrate/runner"
	"github.com/cozystack/cozymigrate/runner/internal/record"
)

// findFormer finds the old releases of objects that Flux or a script has given to their new one already.
// Such an object no longer says where it came from, so every release's records in use are read.
func (p *planner) findFormer(ctx context.Context, departures []*departure) error {
	arrived := map[runner.Subject]*departure{}
	for _, d := range departures {
		if d.err == nil && d.to.Name != "" && d.to == record.OwnerOf(d.object) {
			arrived[d.object.Subject()] = d
		}
	}
	if len(arrived) == 0 {
		return nil
	}
	histories, err := p.store.List(ctx, record.Release{})
	if err != nil {
		return err
	}
	var wanted []record.Reading
	for _, history := range histories {
		wanted = append(wanted, history.InUse()...)
	}

	namespaced := departures[0].object.GetNamespace() != ""
	var mu sync.Mutex
	note := func(at record.Reading, found *record.Record) error {
		objects, err := found.Objects()
		release := record.Release{Namespace: found.Namespace, Name: at.History.Name}
		mu.Lock()
		defer mu.Unlock()
		for _, object := range objects {
			subject := runner.Subject{Kind: object.Kind, Name: object.Name}
			if namespaced {
				subject.Namespace = cmp.Or(object.Namespace, release.Namespace)
			}
			d := arrived[subject]
			if d != nil && d.to != release && !object.Hook && object.GroupVersionKind().Group == p.resource.Group {
				d.former, d.keep = append(d.former, release), true
			}
		}
		return err
	}
	// One damaged record anywhere must not stop every hand-over. `check` reports it.
	unreadable := func(at record.Reading, why *runner.Pending) {
		p.env.Log.Warn("could not tell whether a release names objects to hand over",
			"release", at.History.String(), "reason", why.Reason)
	}
	return p.store.ReadAll(ctx, wanted, record.OnlyDeployed, note, unreadable)
}
