// Package helm lets a migration change what Helm will do after it.
//
// Helm decides what to delete from its own record of a release, and never asks who owns an object now. So an object
// that moves to another release, or should outlive its own, needs the record changed too.
package helm

import (
	"context"
	"encoding/json"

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
}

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
	current, err := store.Read(ctx, history, revision)
	if err != nil {
		return nil, err
	}
	chart, err := current.Chart()
	if err != nil {
		return nil, history.Unreadable(revision, err)
	}
	return &Chart{
		Name: chart.Metadata.Name, Version: chart.Metadata.Version, Values: chart.Values, Schema: chart.Schema,
	}, nil
}
