package storageversion

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/cozystack/cozymigrate/internal/kube"
	"github.com/cozystack/cozymigrate/runner"
)

// resolve finds a resource that the operator has named as for kubectl. A full name that discovery cannot confirm is
// returned as it is, so that the plan can say whether the resource is missing or its API is down.
func (s *session) resolve(ctx context.Context, v *survey, name string) (schema.GroupResource, error) {
	literal := schema.ParseGroupResource(name)
	if v.resources[literal].crd != nil {
		return literal, nil // Discovery lacks a CRD that serves no version.
	}
	found, err := kube.Find(kube.WithPatience(ctx, time.Second), s.api.rest, name)
	switch {
	case err == nil:
		return found.GroupResource(), nil
	case errors.Is(err, kube.ErrNotInstalled) || strings.Contains(name, "."):
		return literal, nil
	}
	return literal, fmt.Errorf("%w; name it with its group, as `kubectl api-resources -o name` does", err)
}

// absentGroups reports each of --storage-groups that the cluster lacks, since a mistyped one would pass for clean.
func (s *session) absentGroups(ctx context.Context, v *survey, mustExist bool) ([]runner.Change, error) {
	absent := slices.DeleteFunc(slices.Clone(s.Groups), func(group string) bool {
		return group == groupName("") || v.customGroups[group]
	})
	if len(absent) == 0 {
		return nil, nil
	}
	served, err := get[metav1.APIGroupList](ctx, s.api, "/apis")
	if err != nil {
		return nil, fmt.Errorf("listing API groups: %w", err)
	}
	var changes []runner.Change
	for _, group := range absent {
		if slices.ContainsFunc(served.Groups, func(g metav1.APIGroup) bool { return g.Name == group }) {
			continue
		}
		if mustExist {
			return nil, fmt.Errorf("--storage-groups names %q, but the cluster has no such API group; "+
				"take the name from `kubectl api-versions`, without the version", group)
		}
		subject := runner.Subject{Kind: "APIGroup", Name: group}
		changes = append(changes, runner.Skip(subject, "it is in --storage-groups, but not in the cluster"))
	}
	return changes, nil
}
