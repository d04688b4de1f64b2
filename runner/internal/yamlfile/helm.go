package yamlfile

import (
	"context"
	"fmt"
	"strings"

	"github.com/cozystack/cozymigrate/runner"
	"github.com/cozystack/cozymigrate/runner/flux"
	"github.com/cozystack/cozymigrate/runner/helm"
)

// editValues plans all the selected HelmReleases at once, since they may share a Secret or a ConfigMap.
func (p *pass) editValues(ctx context.Context) (runner.Change, error) {
	if p.target.GroupResource() != helmReleases.GroupResource {
		if p.wholeGroup() {
			return runner.Change{}, nil
		}
		return runner.Change{}, fmt.Errorf("`values` is for %s, not %s", helmReleases, p.target.GroupResource())
	}
	releases := flux.Releases{Namespace: p.target.namespace, Selector: p.target.labels.String()}
	if p.name != "" || p.where != nil || p.require != nil {
		releases.Where = func(ctx context.Context, o *runner.Object) (bool, error) {
			c, err := p.choose(ctx, o)
			return c != nil, err
		}
	}
	changes, err := flux.EditValues(ctx, p.env, releases, p.expression.text, nil)
	return p.keyed(runner.Parallel(changes...)), err
}

// leaveRelease keeps or hands over all the selected objects at once, so that each record is edited once.
func (p *pass) leaveRelease(ctx context.Context) (runner.Change, error) {
	var objects []*runner.Object
	var moves []helm.Move
	var changes []runner.Change
	for o, err := range p.target.each(ctx) {
		if err != nil {
			return runner.Change{}, err
		}
		c, err := p.choose(ctx, o)
		var to helm.Release
		if c != nil && p.verb == verbHandOver {
			to, err = c.nextRelease(ctx, o)
		}
		if err != nil {
			changes = append(changes, p.block(o, err))
		} else if c != nil {
			objects, moves = append(objects, o), append(moves, helm.Move{Object: o, To: to})
		}
	}
	if resource := p.target.GroupVersionResource; p.verb == verbKeep {
		changes = append(changes, p.keyed(helm.Keep(ctx, p.env, resource, objects...)))
	} else {
		changes = append(changes, p.keyed(helm.HandOver(ctx, p.env, resource, moves...)))
	}
	return runner.Parallel(changes...), nil
}

// nextRelease takes "name", "namespace/name" or {name, namespace} from the step's expression.
func (c *choice) nextRelease(ctx context.Context, o *runner.Object) (to helm.Release, err error) {
	var result any
	if err := c.verb.Ask(ctx, o, &result); err != nil {
		return to, err
	}
	switch named := result.(type) {
	case string:
		if namespace, name, qualified := strings.Cut(named, "/"); qualified {
			to.Namespace, to.Name = namespace, name
		} else {
			to.Name = named
		}
	case map[string]any:
		to.Namespace, _ = named["namespace"].(string)
		to.Name, _ = named["name"].(string)
	}
	if to.Name == "" {
		return to, &runner.Pending{
			Reason: c.step.expression.text + " names no Helm release for it",
			Remedy: "set the field that the name comes from, or leave the object out with `where`",
			Code:   runner.CodeBadData,
		}
	}
	return to, nil
}
