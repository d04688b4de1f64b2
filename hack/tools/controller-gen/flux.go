//go:build tools

// Package tools pins Flux's API module, from which controller-gen makes the HelmRelease CRD for tests.
package tools

import _ "github.com/fluxcd/helm-controller/api/v2"
