// Package script finds and runs the files in a folder that are named by a number.
package script

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/cozystack/cozymigrate/runner"
)

// Prefix starts the name that a script has in the history.
const Prefix = "script-"

// Script is a migration that another program carries out.
type Script struct {
	From           int
	Path, Checksum string
	// Run runs it with the run's target. A *runner.Pending says that it asked to be run again later.
	Run func(ctx context.Context, env *runner.Env, target int) error
}

// Name identifies the script in the history.
func (s Script) Name() string { return Prefix + filepath.Base(s.Path) }

// Kubeconfig returns the runner's kubeconfig, or nil if kubectl will find the same cluster by itself.
type Kubeconfig func() ([]byte, error)

// Load finds the scripts in dir. Other files and folders, such as lib/, are the scripts' own business.
func Load(dir string, kubeconfig Kubeconfig) ([]Script, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	var scripts []Script
	for _, entry := range entries {
		from, err := strconv.ParseUint(entry.Name(), 10, 31)
		if err != nil {
			continue
		}
		path := filepath.Join(dir, entry.Name())
		contents, err := os.ReadFile(path)
		if err != nil {
			return nil, fmt.Errorf("script %d must be a file that the runner can read: %w", from, err)
		}
		sum := sha256.Sum256(contents)
		p := program{from: int(from), path: path, command: commandFor(path, contents), kubeconfig: kubeconfig}
		scripts = append(scripts, Script{From: p.from, Path: path, Checksum: hex.EncodeToString(sum[:]), Run: p.run})
	}
	return scripts, nil
}

// commandFor starts a file as a shell would if the file were executable. The folder may be mounted read-only, so its
// mode is left alone.
func commandFor(path string, contents []byte) []string {
	_, notExecutable := exec.LookPath(path)
	firstLine, _, _ := bytes.Cut(contents, []byte("\n"))
	interpreter, hasInterpreter := bytes.CutPrefix(firstLine, []byte("#!"))
	words := strings.Fields(string(interpreter))
	switch {
	case hasInterpreter && notExecutable != nil && len(words) > 1:
		return []string{words[0], strings.Join(words[1:], " "), path} // The kernel passes one argument, too.
	case hasInterpreter && notExecutable != nil && len(words) == 1:
		return []string{words[0], path}
	case hasInterpreter || bytes.IndexByte(firstLine, 0) >= 0:
		return []string{path}
	default:
		return []string{"/bin/sh", path}
	}
}
