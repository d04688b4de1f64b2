package cozystack

import (
	"context"
	"fmt"

	"github.com/cozystack/cozymigrate/runner"
)

func adoptLegacyEtcd() runner.Migration {
	return runner.Migration{
		From: 50, Name: "adopt-legacy-etcd",
		Description: "The new etcd operator has to adopt the old one's clusters, or tenants' etcd is orphaned.",
		// Adoption takes the program etcd-migrate, which only Cozystack's own image has.
		NeedsScript: findLegacyEtcd,
		// A cluster may have appeared since the runner asked.
		Plan: func(ctx context.Context, env *runner.Env) ([]runner.Change, error) {
			reason, err := findLegacyEtcd(ctx, env)
			if reason == "" {
				return nil, err
			}
			return []runner.Change{runner.Block(runner.Subject{Kind: "Script", Name: "50"}, &runner.Pending{
				Reason: reason, Remedy: "run again, with --migrations naming the folder that holds script 50",
				Code: runner.CodeRequirement,
			})}, nil
		},
	}
}

func findLegacyEtcd(ctx context.Context, env *runner.Env) (reason string, err error) {
	cluster, err := selection{resource: "etcdclusters.etcd.aenix.io"}.first(ctx, env)
	if cluster == nil {
		return "", err
	}
	return fmt.Sprintf("there are etcd clusters of etcd.aenix.io to adopt, such as %s", cluster.Subject()), nil
}
