//go:build tools

// Package tools keeps the requirements of the programs in testdata, which Go does not look into.
package tools

import (
	_ "k8s.io/kubectl/pkg/cmd/create"
	_ "k8s.io/kubectl/pkg/cmd/delete"
	_ "k8s.io/kubectl/pkg/cmd/get"
	_ "k8s.io/kubectl/pkg/cmd/patch"
)
