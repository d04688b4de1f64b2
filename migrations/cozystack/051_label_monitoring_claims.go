package cozystack

import (
	"context"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/cozystack/cozymigrate/runner"
)

// monitoringKinds are the kinds of cluster, each with those of its components that have PVCs.
var monitoringKinds = []struct {
	resource   string
	components []string
}{
	{"vmclusters.operator.victoriametrics.com", []string{"vmstorage", "vmselect"}},
	{"vlclusters.operator.victoriametrics.com", []string{"vlstorage"}},
}

func labelMonitoringClaims() runner.Migration {
	return runner.Migration{
		From: 51, Name: "label-monitoring-claims",
		Description: "The PVCs of metrics and logs lack their app's label, so they would outlive the app.",
		Plan: func(ctx context.Context, env *runner.Env) ([]runner.Change, error) {
			owners := map[string][]claimOwner{}
			for _, kind := range monitoringKinds {
				for cluster, err := range (selection{resource: kind.resource}).objects(ctx, env) {
					if err != nil {
						return nil, err
					}
					labels, err := appLabel(cluster)
					if err != nil {
						return nil, err
					}
					// A cluster without the label is an owner too, or another with a shorter name could take its PVCs.
					for _, component := range kind.components {
						owner := claimOwner{pattern: component + "-" + cluster.GetName() + "-", labels: labels}
						owners[cluster.GetNamespace()] = append(owners[cluster.GetNamespace()], owner)
					}
				}
			}
			return labelClaims(env, owners, precedesOrdinal), nil
		},
	}
}

// appLabel returns the label that names a cluster's app, or nil if it hands none down.
func appLabel(cluster *runner.Object) (map[string]string, error) {
	const key = "apps.cozystack.io/application.name"
	app, found, err := unstructured.NestedString(cluster.Object, "spec", "managedMetadata", "labels", key)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", cluster.Subject(), err)
	}
	if !found {
		return nil, nil
	}
	return map[string]string{key: app}, nil
}

// precedesOrdinal tells whether a name ends in the pattern and then a replica's number.
func precedesOrdinal(name, pattern string) bool {
	stem := strings.TrimRight(name, "0123456789")
	return stem != name && strings.HasSuffix(stem, pattern)
}
