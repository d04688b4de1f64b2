// Package charts tests the charts: rendered offline, and installed on real API servers.
package charts
