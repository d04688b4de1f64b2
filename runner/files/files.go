// Package files loads migrations that are written as YAML files, so that a platform can embed them in its binary
// beside those that it writes in Go. docs/yaml.md describes the form.
package files

import (
	"io/fs"

	"github.com/cozystack/cozymigrate/runner"
	"github.com/cozystack/cozymigrate/runner/internal/yamlfile"
)

// Load reads and compiles the files named N-name.yaml at the top of fsys, and returns them in the order of N.
// Use fs.Sub for a folder inside an embed.FS.
//
// It needs no cluster. Its error has a line for each mistake, with the file, the line, the cause and a remedy.
// The numbers may have gaps, for migrations in Go or scripts to fill.
func Load(fsys fs.FS) ([]runner.Migration, error) {
	folder, err := yamlfile.Load(fsys, "")
	return folder.Migrations(), err
}
