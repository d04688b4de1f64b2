package main

import (
	"io"

	"github.com/cozystack/cozymigrate/e2e/internal/cozystack"
	"github.com/cozystack/cozymigrate/e2e/internal/node"
	"github.com/cozystack/cozymigrate/e2e/internal/platform"
	"github.com/cozystack/cozymigrate/internal/testbed"
)

// upgradeCozystack shows the set cozystack, and returns the cluster as it left it.
func upgradeCozystack(t testbed.T, out io.Writer) *testbed.Cluster {
	heading(out, "Cozystack: starting a cluster with a model of release 1.0 and one tenant, at version 34")
	c := testbed.Start(t, testbed.Options{Controllers: true})
	cozystack.Install(t, c)
	cozystack.AddTenants(t, c, 1)
	cozystack.OldChart(t, c).Deploy(t, "")
	n := node.Run(t, c)
	before := observeCozystack(t, c)

	heading(out, "cozymigrate plan --builtin=cozystack")
	cozymigrate(t, out, n, c, "plan", "--builtin=cozystack")

	heading(out, "helm upgrade platform, whose pre-upgrade hook carries that plan out")
	err := cozystack.SwappedChart(t, c).TryDeploy(t, "cozymigrate: {"+cozystack.MountScripts(t, c)+"}")
	if err != nil {
		n.Dump(out)
	}
	testbed.Must(t, err)

	heading(out, "cozymigrate history")
	cozymigrate(t, out, n, c, "history")

	heading(out, "Read back from the cluster")
	testbed.Must(t, compare(out, before, observeCozystack(t, c)))
	return c
}

func observeCozystack(t testbed.T, c *testbed.Cluster) facts {
	release := func(name string, path ...string) string {
		return field(t, c.Get(t, platform.FluxAPI, "HelmRelease", "tenant-0/"+name), path...)
	}
	index := c.Get(t, "postgresql.cnpg.io/v1", "Cluster", "tenant-0/seaweedfs-db")
	return facts{
		"counter":                  platform.Version(t, c, platform.Namespace),
		"RabbitMQ's version":       release("rabbitmq-queue", "spec", "values", "version"),
		"Kubernetes' version":      release("kubernetes-dev", "spec", "values", "version"),
		"node group gpu":           release("kubernetes-dev", "spec", "values", "nodeGroups", "gpu"),
		"node group md0's type":    release("kubernetes-dev", "spec", "values", "nodeGroups", "md0", "instanceType"),
		"the Flux add-on":          release("kubernetes-dev-fluxcd", "metadata", "name"),
		"the S3 index's release":   field(t, index, "metadata", "annotations", "meta.helm.sh/release-name"),
		"the S3 index's retention": field(t, index, "metadata", "annotations", "helm.sh/resource-policy"),
	}
}
