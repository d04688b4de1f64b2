package storageversion

import (
	"context"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// survey is what a plan has read.
type survey struct {
	resources map[schema.GroupResource]resource
	// named are the resources of Options.Resources.
	named        []schema.GroupResource
	customGroups map[string]bool
	// broken are the aggregated APIs that do not answer.
	broken     map[schema.GroupVersion]error
	migrations map[schema.GroupResource][]*migration
	states     map[string]*state
}

// survey reads no more than the options call for: with nothing to do by default, the CRDs and the migrations.
func (s *session) survey(ctx context.Context) (*survey, error) {
	v := &survey{
		resources: map[schema.GroupResource]resource{}, customGroups: map[string]bool{},
		migrations: map[schema.GroupResource][]*migration{}, states: map[string]*state{},
	}
	definitions, err := list[definition](ctx, s.api, definitionsPath, definitionsPerPage)
	if err != nil {
		return nil, fmt.Errorf("listing CustomResourceDefinitions: %w", err)
	}
	custom := map[schema.GroupVersion]bool{}
	for _, d := range definitions {
		v.customGroups[d.Spec.Group] = true
		for _, version := range d.Spec.Versions {
			custom[schema.GroupVersion{Group: d.Spec.Group, Version: version.Name}] = true
		}
		if r := d.resource(); d.usable() {
			v.resources[r.GroupResource] = r
		}
	}

	for _, name := range s.Resources {
		found, err := s.resolve(ctx, v, name)
		if err != nil {
			return nil, err
		}
		v.named = append(v.named, found)
	}

	var migrations []*migration
	if migrations, s.hasMigrations, err = listOwn[migration](ctx, s, v, "storageversionmigrations"); err != nil {
		return nil, err
	}
	for _, m := range migrations {
		v.migrations[m.resource()] = append(v.migrations[m.resource()], m)
	}

	requested := s.requested(v)
	missing := slices.DeleteFunc(slices.Clone(requested), func(name schema.GroupResource) bool {
		return v.resources[name].crd != nil
	})
	if s.All || len(missing) > 0 {
		var found []resource
		found, v.broken, err = discover(ctx, s.api, func(gv schema.GroupVersion) bool {
			asked := slices.ContainsFunc(missing, func(name schema.GroupResource) bool { return name.Group == gv.Group })
			return !custom[gv] && s.allows(gv.Group) && (s.All || asked)
		})
		if err != nil {
			return nil, err
		}
		for _, r := range found {
			if _, known := v.resources[r.GroupResource]; !known {
				v.resources[r.GroupResource] = r
			}
		}
	}

	if s.All || len(requested) > 0 {
		var states []*state
		if states, s.hasStates, err = listOwn[state](ctx, s, v, "storagestates"); err != nil {
			return nil, err
		}
		for _, st := range states {
			v.states[st.Metadata.Name] = st
		}
	}
	return v, nil
}

// requested names the resources that the operator, a CRD or a migration asks to have rewritten.
func (s *session) requested(v *survey) (names []schema.GroupResource) {
	if !s.Retire.Empty() {
		for name, r := range v.resources {
			if r.crd != nil && name.Group == s.Retire.Group {
				names = append(names, name)
			}
		}
		return names
	}
	if len(v.named) > 0 {
		return slices.Clone(v.named)
	}
	for name, r := range v.resources {
		if r.crd != nil && r.crd.needsPass() {
			names = append(names, name)
		}
	}
	for name, migrations := range v.migrations {
		if slices.ContainsFunc(migrations, (*migration).open) || leftRefusals(migrations) {
			names = append(names, name)
		}
	}
	return names
}

// listOwn lists one of the migration.k8s.io resources, if it is installed and no other migrator owns it.
func listOwn[T migration | state](
	ctx context.Context, s *session, v *survey, plural string,
) (items []*T, ours bool, err error) {
	r, installed := v.resources[schema.GroupResource{Group: migrationGroup, Resource: plural}]
	if !installed || s.ExternalMigrator {
		return nil, false, nil
	}
	items, err = list[T](ctx, s.api, "/apis/"+migrationAPI+"/"+plural, 250)
	switch {
	case apierrors.IsNotFound(err) && !slices.Contains(r.crd.served(), "v1alpha1"):
		return nil, false, nil
	case err != nil:
		return nil, false, fmt.Errorf(
			"listing %s: %w; if they belong to another migrator, pass --external-migrator",
			r,
			err,
		)
	}
	return items, true, nil
}

// outage returns why nothing is known about a group, if its API is broken.
func (v *survey) outage(group string) error {
	for gv, err := range v.broken {
		if gv.Group == group {
			return err
		}
	}
	return nil
}
