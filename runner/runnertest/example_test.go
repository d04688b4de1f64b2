package runnertest_test

import (
	"testing"

	"github.com/cozystack/cozymigrate/runner/runnertest"
)

func ExampleCluster_Sweep() {
	test := func(t *testing.T) {
		c := runnertest.Start(t, runnertest.Options{})
		c.Apply(`{apiVersion: v1, kind: ConfigMap, metadata: {name: old, namespace: default}}`)
		c.Ignore("Secret", ".data.password")
		c.Sweep(rename(false))
		if c.Get("v1", "ConfigMap", "default/new") == nil {
			t.Error("the ConfigMap was not renamed")
		}
	}
	_ = test
}

func ExampleShared() {
	// In a real test file, this is a package variable.
	clusters := &runnertest.Shared{Setup: func(c *runnertest.Cluster) {
		c.ApplyFiles("testdata/crds")
		c.StartTenant("team/prod", runnertest.Options{})
	}}
	test := func(t *testing.T) {
		c := clusters.Turn(t)
		c.Tenant("team/prod").ApplyFiles("testdata/before.yaml")
		c.SweepFolder("testdata/migrations")
	}
	_ = test
}
