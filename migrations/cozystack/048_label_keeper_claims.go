package cozystack

import (
	"context"
	"strings"

	"github.com/cozystack/cozymigrate/runner"
)

func labelKeeperClaims() runner.Migration {
	keepers := selection{resource: "clickhousekeeperinstallations.clickhouse-keeper.altinity.com"}
	return runner.Migration{
		From: 48, Name: "label-keeper-claims",
		Description: "ClickHouse Keeper's PVCs lack their app's label, so they would outlive the app.",
		Plan: func(ctx context.Context, env *runner.Env) ([]runner.Change, error) {
			owners := map[string][]claimOwner{}
			for keeper, err := range keepers.objects(ctx, env) {
				if err != nil {
					return nil, err
				}
				owners[keeper.GetNamespace()] = append(owners[keeper.GetNamespace()], claimOwner{
					pattern: "default-chk-" + keeper.GetName() + "-",
					labels:  map[string]string{"app.kubernetes.io/instance": strings.TrimSuffix(keeper.GetName(), "-keeper")},
				})
			}
			return labelClaims(env, owners, strings.HasPrefix), nil
		},
	}
}
