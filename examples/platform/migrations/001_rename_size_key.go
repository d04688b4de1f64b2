package migrations

import (
	"context"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/cozystack/cozymigrate/runner"
)

// renameSizeKey renames the value size to storageSize in every Redis app.
func renameSizeKey() runner.Migration {
	helmReleases := schema.GroupVersionResource{Group: "helm.toolkit.fluxcd.io", Version: "v2", Resource: "helmreleases"}
	keys := runner.Vars{"old": "size", "new": "storageSize"}
	unambiguous := runner.Require(`.spec.values | has($old) and has($new) | not`, keys,
		runner.Pending{Reason: "it sets both size and storageSize", Remedy: "remove one"})
	rename := runner.JQ(`(.spec.values | select(has($old))) |= (.[$new] = .[$old] | del(.[$old]))`, keys)

	return runner.Migration{
		From: 1, Name: "rename-size-key", Deferrable: true,
		Plan: func(ctx context.Context, env *runner.Env) (changes []runner.Change, err error) {
			releases, err := env.List(ctx, helmReleases, "", "app=redis")
			for _, release := range releases {
				change := release.Edit(unambiguous, rename)
				change.Independent = true // one pending app does not hold up the others
				changes = append(changes, change)
			}
			return changes, err
		},
	}
}
