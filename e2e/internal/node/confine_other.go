//go:build !linux

package node

import (
	"errors"
	"os/exec"
)

// Only Linux has user namespaces.
func confine(*exec.Cmd, string, int, int) error { return errors.ErrUnsupported }
