package runnertest

import "testing"

// ReportingTo returns the cluster with another test to report its failures to.
func (c *Cluster) ReportingTo(t testing.TB) *Cluster {
	copied := *c
	copied.t = t
	return &copied
}
