// Package helm lets a migration change what Helm will do after it.
//
// Helm decides what to delete from its own record of a release, and never asks who owns an object now. So an object
// that moves to another release, or should outlive its own, needs the record changed too.
package helm

import (
	"context"
	"encoding/json"
	"slices"

	"github.com/cozystack/cozymigrate/runner"
	"github.com/cozystack/cozymigrate/runner/internal/record"
)

// Release names a Helm release.
type Release struct{ Namespace, Name string }

// Chart is what a chart says about its values.
type Chart struct {
	Name, Version string
	// Values are the default values, and Schema is values.schema.json. Each is JSON, or empty.
	Values, Schema json.RawMessage

	given []string
}

// WasGiven tells whether the values that the revision was given, as opposed to the defaults, have a top-level key.
func (c *Chart) WasGiven(key string) bool { return slices.Contains(c.given, key) }

// Declares tells whether the chart's default values or its schema have a top-level key.
func (c *Chart) Declares(key string) bool {
	var values map[string]json.RawMessage
	var schema struct{ Properties map[string]json.RawMessage }
	// A chart may have neither, and Helm installs none in which they are broken.
	_ = json.Unmarshal(c.Values, &values)
	_ = json.Unmarshal(c.Schema, &schema)
	_, inValues := values[key]
	property, inSchema := schema.Properties[key]
	return inValues || inSchema && string(property) != "false" // false forbids the key
}

// DeployedChart returns the chart of a release's newest deployed revision, or else of its newest that is not
// uninstalled, or nil if there is none. The release's namespace is the one that its records are stored in.
// A record that is damaged or too large is a *runner.Pending.
func DeployedChart(ctx context.Context, env *runner.Env, release Release) (*Chart, error) {
	store, err := record.NewStore(env)
	if err != nil {
		return nil, err
	}
	history, err := store.History(ctx, record.Release(release))
	if err != nil || history == nil {
		return nil, err
	}
	revision, found := history.Current()
	if !found {
		return nil, nil
	}
	var chart *record.Chart
	err = store.Read(ctx, history, revision, func(current *record.Record) (err error) {
		chart, err = current.Chart()
		return err
	})
	if err != nil {
		return nil, err
	}
	return &Chart{
		Name: chart.Metadata.Name, Version: chart.Metadata.Version, Values: chart.Values, Schema: chart.Schema,
		given: chart.Given,
	}, nil
}

// EditRecords returns the change that makes an edit to every object in the manifest and hooks of every revision of
// a release. It changes no live object. The release's namespace is the one that its records are stored in, and
// action says in a line what the edit does. An edit that sets the content to nil takes the object out,
// which is refused for a hook.
//
// While Helm is at work on the release, the change is left for a later run.
func EditRecords(ctx context.Context, env *runner.Env, release Release, action string, edit runner.Edit) runner.Change {
	subject := record.Release(release).Subject()
	store, err := record.NewStore(env)
	if err != nil {
		return runner.Block(subject, err)
	}
	history, err := store.History(ctx, record.Release(release))
	if err != nil || history == nil {
		return runner.Block(subject, err)
	}
	rewrite := &record.Rewrite{
		History: history, Action: action, Key: action, WhenLocked: runner.CodeLater,
		Editor: func(object record.Object) runner.Edit {
			if object.List {
				return nil
			}
			return edit
		},
	}
	if err := store.Try(ctx, rewrite); err != nil {
		return runner.Block(subject, err)
	}
	return runner.Parallel(store.Changes(ctx, rewrite)...)
}
