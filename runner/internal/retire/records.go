package retire

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/cozystack/cozymigrate/internal/text"
	"github.com/cozystack/cozymigrate/runner"
	"github.com/cozystack/cozymigrate/runner/internal/record"
)

// release is what the records of one release say about the version.
type release struct {
	rewrite *record.Rewrite
	// naming has, for each kind, the revisions that name it at the version.
	naming map[string][]record.Revision
}

// records plans the edit of every revision, since a rollback can go to any.
func (p *planner) records(ctx context.Context) ([]runner.Change, error) {
	histories, err := p.store.List(ctx, record.Release{})
	if err != nil {
		return nil, err
	}
	releases := map[*record.History]*release{}
	for _, history := range histories {
		releases[history] = &release{rewrite: p.newRewrite(history), naming: map[string][]record.Revision{}}
	}
	var mu sync.Mutex
	consider := func(at record.Reading, found *record.Record) error {
		kinds, err := kindsAt(found, p.Version)
		kinds = slices.DeleteFunc(kinds, func(kind string) bool { return !p.retires(p.Version.String(), kind) })
		if err != nil || len(kinds) == 0 {
			return err
		}
		r := releases[at.History]
		mu.Lock()
		for _, kind := range kinds {
			r.naming[kind] = append(r.naming[kind], at.Revision)
		}
		mu.Unlock()
		return r.rewrite.Consider(at.Revision, found)
	}
	failed := func(at record.Reading, why *runner.Pending) { releases[at.History].rewrite.Fail(at.Revision, why) }
	if err := p.store.ReadAll(ctx, everyRevision(histories), record.AllStatuses, consider, failed); err != nil {
		return nil, err
	}

	changes, err := p.store.Unsupported(ctx)
	if err != nil {
		return nil, err
	}
	for _, history := range histories {
		changes = append(changes, p.releaseChanges(ctx, releases[history])...)
	}
	return changes, nil
}

func (p *planner) newRewrite(history *record.History) *record.Rewrite {
	return &record.Rewrite{
		History: history, WhenLocked: CodePendingRelease,
		Action: "replace " + p.Version.String(), Key: p.Version.String(),
		Caveat: fmt.Sprintf("its chart must stop rendering %s, or the next upgrade names it again", p.Version),
		Editor: func(object record.Object) runner.Edit {
			next := p.successors[object.Kind].apiVersion
			if next == "" || !p.retires(object.APIVersion, object.Kind) {
				return nil
			}
			return func(content *unstructured.Unstructured) error {
				content.SetAPIVersion(next)
				return nil
			}
		},
	}
}

func (p *planner) releaseChanges(ctx context.Context, r *release) []runner.Change {
	history := r.rewrite.History
	changes := p.store.Changes(ctx, r.rewrite)
	for _, kind := range slices.Sorted(maps.Keys(r.naming)) {
		next := p.successors[kind]
		if next.apiVersion == "" {
			changes = append(changes, p.stranded(history, kind, r.naming[kind]))
		}
		if next.reshaped && len(changes) > 0 && changes[0].Apply != nil {
			changes[0].Warnings = append(changes[0].Warnings, fmt.Sprintf(
				"only the apiVersion of %s changes: if %s has other fields, do not roll back to these revisions",
				kind, next.apiVersion))
		}
	}
	return changes
}

// stranded reports revisions that name a kind with no successor.
func (p *planner) stranded(history *record.History, kind string, revisions []record.Revision) runner.Change {
	remedy := fmt.Sprintf("serve and store %s at another version; or else ", kind)
	current, _ := history.Current()
	if slices.Contains(revisions, current) || slices.Contains(revisions, history.Newest()) {
		remedy += fmt.Sprintf("upgrade the release to a chart without it while %s is served, then ", p.Version)
	}
	remedy += fmt.Sprintf("delete the Secrets sh.helm.release.v1.%s.v<revision> of those revisions", history.Name)
	change := runner.Block(history.Subject(), &runner.Pending{
		Code: codeNoSuccessor, Remedy: remedy,
		Reason: fmt.Sprintf("Helm's record of %s names %s %s, and %s",
			record.Numbers(revisions), p.Version, kind, p.whyNoSuccessor(kind)),
	})
	change.Key = kind
	return change
}

func everyRevision(histories []*record.History) []record.Reading {
	var all []record.Reading
	for _, history := range histories {
		for _, revision := range history.Revisions {
			all = append(all, record.Reading{History: history, Revision: revision})
		}
	}
	return all
}

// kindsAt lists the kinds that a record names at a version.
func kindsAt(found *record.Record, version schema.GroupVersion) ([]string, error) {
	if !found.Mentions(version.String()) {
		return nil, nil
	}
	objects, err := found.Objects()
	var kinds []string
	for _, object := range objects {
		if object.APIVersion == version.String() && !slices.Contains(kinds, object.Kind) {
			kinds = append(kinds, object.Kind)
		}
	}
	return kinds, err
}

// StillNamed words a warning for each kind that a Helm record names at that version.
// It fits storageversion.Options.
func StillNamed(
	ctx context.Context, env *runner.Env, kinds []schema.GroupVersionKind,
) (map[schema.GroupVersionKind]string, error) {
	store, err := record.NewStore(env)
	if err != nil {
		return nil, err
	}
	histories, err := store.List(ctx, record.Release{})
	if err != nil || len(histories) == 0 {
		return nil, err
	}
	versions := map[schema.GroupVersion]bool{}
	for _, kind := range kinds {
		versions[kind.GroupVersion()] = true
	}

	var mu sync.Mutex
	naming, unreadable := map[schema.GroupVersionKind][]string{}, []string{}
	note := func(at record.Reading, found *record.Record) error {
		for version := range versions {
			named, err := kindsAt(found, version)
			if err != nil {
				return err
			}
			mu.Lock()
			for _, kind := range named {
				naming[version.WithKind(kind)] = append(naming[version.WithKind(kind)], at.History.String())
			}
			mu.Unlock()
		}
		return nil
	}
	failed := func(at record.Reading, _ *runner.Pending) {
		mu.Lock()
		defer mu.Unlock()
		unreadable = append(unreadable, at.History.String())
	}
	if err := store.ReadAll(ctx, everyRevision(histories), record.AllStatuses, note, failed); err != nil {
		return nil, err
	}

	some := func(names []string) string { return text.Some(slices.Compact(slices.Sorted(slices.Values(names)))) }
	warnings := map[schema.GroupVersionKind]string{}
	for _, kind := range kinds {
		advice := fmt.Sprintf("run `retire %s` before you drop it", kind.GroupVersion())
		if names := naming[kind]; len(names) > 0 {
			warnings[kind] = fmt.Sprintf("Helm releases still name %s (%s); %s",
				kind.GroupVersion(), some(names), advice)
		} else if len(unreadable) > 0 {
			warnings[kind] = fmt.Sprintf("Helm releases with unreadable records may still name %s (%s); %s",
				kind.GroupVersion(), some(unreadable), advice)
		}
	}
	return warnings, nil
}
