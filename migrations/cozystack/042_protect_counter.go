package cozystack

import (
	"context"

	corev1 "k8s.io/api/core/v1"

	"github.com/cozystack/cozymigrate/runner"
)

func protectCounter() runner.Migration {
	return runner.Migration{
		From: 42, Name: "protect-counter",
		Description: "Without its counter, a cluster looks freshly installed and skips every migration.",
		Plan: func(ctx context.Context, env *runner.Env) ([]runner.Change, error) {
			counter, err := env.Get(ctx, corev1.SchemeGroupVersion.WithResource("configmaps"), env.Namespace, env.Counter)
			if err != nil {
				return nil, err
			}
			protect := setLabels(map[string]string{"platform.cozystack.io/no-delete": "true"})
			return []runner.Change{counter.Edit(protect)}, nil
		},
	}
}
