package testbed

import _ "embed"

// helmReleaseCRD is generated from Flux's API module (Apache-2.0) by `make generate`.
//
//go:embed helm.toolkit.fluxcd.io_helmreleases.yaml
var helmReleaseCRD string

// InstallFlux installs the HelmRelease CRD. No controller acts on it.
func (c *Cluster) InstallFlux(t T) {
	t.Helper()
	c.Apply(t, helmReleaseCRD)
}
