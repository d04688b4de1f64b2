package storageversion

import (
	"context"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/cozystack/cozymigrate/runner"
)

// retirement plans a rewrite of each CRD that still has a trace of the version to retire.
func (s *session) retirement(ctx context.Context, v *survey) ([]runner.Change, error) {
	var changes []runner.Change
	for _, name := range sortedNames(s.requested(v)) {
		r := v.resources[name]
		needed, err := s.holdsRetired(ctx, r)
		switch {
		case isPending(err):
			changes = append(changes, runner.Block(r.subject(), err))
		case err != nil:
			return nil, fmt.Errorf("%s: %w", name, err)
		case needed:
			change, err := s.change(v, name)
			if err != nil {
				return nil, err
			}
			change.Action = fmt.Sprintf("rewrite every object, to clear %s from storedVersions and managedFields",
				s.Retire.Version)
			changes = append(changes, change)
		}
	}
	return changes, nil
}

// holdsRetired tells whether a CRD's storedVersions, or the managedFields of one of its objects, name the version.
func (s *session) holdsRetired(ctx context.Context, r resource) (bool, error) {
	if r.crd.storage() == s.Retire.Version {
		return false, &runner.Pending{
			Code:   codeStorageVersion,
			Reason: s.Retire.Version + " is its storage version",
			Remedy: "set storage: true on another version of the CRD, then run again",
		}
	}
	if slices.Contains(r.crd.oldVersions(), s.Retire.Version) {
		return true, nil
	}
	if err := r.obstacle(); err != nil {
		return false, err
	}
	namesIt := func(entry metav1.ManagedFieldsEntry) bool { return entry.APIVersion == s.Retire.String() }
	for objects := (&writer{session: s, resource: r}).listFrom(""); !objects.ended(); {
		reply, err := objects.nextMetadata(ctx)
		if err != nil {
			return false, err
		}
		for i := range reply.Items {
			if slices.ContainsFunc(reply.Items[i].ManagedFields, namesIt) {
				return true, nil
			}
		}
	}
	return false, nil
}

// warnOfMentions adds to each change what else still names the versions that it trims.
func (s *session) warnOfMentions(ctx context.Context, env *runner.Env, v *survey, changes []runner.Change) {
	trimmedBy := map[schema.GroupVersionKind]*runner.Change{}
	var trimmed []schema.GroupVersionKind
	for i := range changes {
		crd := v.resources[schema.ParseGroupResource(changes[i].Subject.Name)].crd
		if crd == nil || changes[i].Apply == nil {
			continue
		}
		for _, version := range crd.oldVersions() {
			kind := schema.GroupVersionKind{Group: crd.Spec.Group, Version: version, Kind: crd.Spec.Names.Kind}
			trimmedBy[kind], trimmed = &changes[i], append(trimmed, kind)
		}
	}
	if s.StillNamed == nil || len(trimmed) == 0 {
		return
	}
	warnings, err := s.StillNamed(ctx, env, trimmed)
	for _, kind := range trimmed {
		warning := warnings[kind]
		if err != nil { // The rewrite is right all the same, so this only warns.
			warning = fmt.Sprintf("cannot tell whether Helm releases still name %s: %v", kind.GroupVersion(), err)
		}
		if warning != "" {
			trimmedBy[kind].Warnings = append(trimmedBy[kind].Warnings, warning)
		}
	}
}
