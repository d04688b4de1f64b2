// Package dropvalue removes a top-level key from every place that Flux reads a release's values from.
package dropvalue

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/cozystack/cozymigrate/internal/kube"
	"github.com/cozystack/cozymigrate/migrations/internal/flux"
	"github.com/cozystack/cozymigrate/runner"
)

// planners bounds the documents and Helm records in memory at once.
const planners = 4

type planner struct {
	env *runner.Env
	key string
	// foreign is asked only when some source holds the key.
	foreign func() (map[runner.Subject]string, error)
	// inUse has, for each release, a check that is pending while its chart still reads the key.
	inUse map[*flux.Release]func() error
}

// Plan returns one change for each release, Secret or ConfigMap that holds the key.
func Plan(ctx context.Context, env *runner.Env, releases []*flux.Release, key string) []runner.Change {
	p := &planner{env: env, key: key, inUse: map[*flux.Release]func() error{}}
	p.foreign = sync.OnceValues(func() (map[runner.Subject]string, error) { return flux.ForeignSources(ctx, env) })
	var jobs []func() runner.Change
	for _, release := range releases {
		p.inUse[release] = sync.OnceValue(func() error { return p.checkChart(ctx, release) })
		jobs = append(jobs, func() runner.Change { return p.releaseChange(release) })
	}
	for _, s := range p.sources(releases) {
		jobs = append(jobs, func() runner.Change { return p.sourceChange(ctx, s) })
	}

	changes := make([]runner.Change, len(jobs))
	var group errgroup.Group
	group.SetLimit(min(planners, env.Concurrency))
	for i, job := range jobs {
		group.Go(func() error {
			changes[i] = job()
			changes[i].Independent, changes[i].Recorded = true, true
			return nil
		})
	}
	_ = group.Wait() // errors travel in the changes
	return changes
}

// releaseChange removes the key from spec.values, and the valuesFrom entries that set it.
func (p *planner) releaseChange(release *flux.Release) runner.Change {
	var removed []string
	var edits []runner.Edit
	inline, found, _ := unstructured.NestedFieldNoCopy(release.Object.Object, "spec", "values", p.key) // values that are no mapping have no key
	if found {
		value, _ := json.Marshal(inline) // it came from JSON
		removed = append(removed, fmt.Sprintf("%s: %s from spec.values", p.key, show(inline)))
		edits = append(edits,
			runner.Require(`.spec.values | (has($key) | not) or .[$key] == ($value | fromjson)`, runner.Vars{"key": p.key, "value": string(value)}, errChanged),
			runner.JQ(`del(.spec.values[$key])`, runner.Vars{"key": p.key}))
	}
	for _, ref := range release.Spec.ValuesFrom {
		if p.targets(ref) {
			removed = append(removed, fmt.Sprintf("the valuesFrom entry that sets %s from %s/%s key %s", ref.TargetPath, ref.Kind, ref.Name, ref.Key()))
			edits = append(edits, runner.JQ(`del(.spec.valuesFrom[]? | select(.targetPath == $path))`, runner.Vars{"path": ref.TargetPath}))
		}
	}
	if len(edits) == 0 {
		return runner.Change{}
	}
	return describe(release.Object, release.Object.Edit(edits...), removed, p.inUse[release]())
}

// errChanged keeps a value that the history has not seen from being removed. The next plan picks it up.
var errChanged = runner.Pending{Reason: "the value changed after it was planned", Remedy: "run again"}

// targets tells a reference that sets the key, or something under it.
func (p *planner) targets(ref flux.Reference) bool {
	rest, found := strings.CutPrefix(ref.TargetPath, p.key)
	return found && (rest == "" || slices.Contains([]byte(".["), rest[0]))
}

func (p *planner) checkChart(ctx context.Context, release *flux.Release) error {
	chart, err := release.DeployedChart(ctx, p.env)
	if err != nil || chart == nil || !chart.Declares(p.key) {
		return err
	}
	return &runner.Pending{
		Reason: fmt.Sprintf("%s is still in use: the chart deployed for %s (%s %s) declares it", p.key, release.Object.Subject(), chart.Metadata.Name, chart.Metadata.Version),
		Remedy: "let the release upgrade to a chart without that key, then run again",
	}
}

func describe(object *runner.Object, change runner.Change, removed []string, obstacle error) runner.Change {
	change.Action = "remove " + strings.Join(removed, ", and ")
	if source := kube.SourceOf(object); source != "" {
		change.Warnings = []string{"applied by " + source + ", which will put the key back; remove it there too"}
	}
	if obstacle != nil {
		change.Err = obstacle
	}
	return change
}

// show quotes a removed value only if it could be the name of a Kubernetes object; anything else may be a secret.
func show(value any) string {
	switch v := value.(type) {
	case string:
		if v == "" || len(validation.IsDNS1123Subdomain(v)) == 0 {
			return strconv.Quote(v)
		}
	case nil:
		return "null"
	}
	return "(not a name, so not shown)"
}
