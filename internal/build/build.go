// Package build knows which build of the program is running.
package build

import "runtime/debug"

// version is set by the linker in release builds.
var version string

// Version is the release, else the module version that `go install` recorded, else "dev".
func Version() string {
	if version != "" {
		return version
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" && info.Main.Version != "(devel)" {
		return info.Main.Version
	}
	return "dev"
}
