// Package mutant builds the program with safeguards that can be switched off, to show that the tests would notice.
package mutant

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/cozystack/cozymigrate/e2e/internal/binary"
	"github.com/cozystack/cozymigrate/internal/testbed"
)

// Mutation switches off one function of runner/internal/rebind.
type Mutation struct {
	Name, File, Function string
	// Instead is the statement that the function begins with when the mutation is on.
	Instead string
}

// Env is the environment that switches the mutation on.
func (m Mutation) Env() []string { return []string{"MUTATION=" + m.Name} }

// Build returns the path of one program that has all the mutations.
func Build(t testbed.T, mutations ...Mutation) string {
	t.Helper()
	root, err := binary.Root()
	testbed.Must(t, err)
	folder := filepath.Join(root, "runner/internal/rebind")
	sources := map[string]string{"mutation.go": `package rebind; import "os"; var mutation = os.Getenv("MUTATION")`}
	for _, m := range mutations {
		if sources[m.File] == "" {
			source, err := os.ReadFile(filepath.Join(folder, m.File))
			testbed.Must(t, err)
			sources[m.File] = string(source)
		}
		sources[m.File] = m.insertInto(t, sources[m.File])
	}

	dir, replace := t.TempDir(), map[string]string{}
	for name, source := range sources {
		replace[filepath.Join(folder, name)] = filepath.Join(dir, name)
		testbed.Must(t, os.WriteFile(filepath.Join(dir, name), []byte(source), 0o600))
	}
	mapping, err := json.Marshal(map[string]map[string]string{"Replace": replace})
	testbed.Must(t, err)
	overlay, program := filepath.Join(dir, "overlay.json"), filepath.Join(dir, "mutant")
	testbed.Must(t, os.WriteFile(overlay, mapping, 0o600))
	build := exec.CommandContext(t.Context(), "go", "build", "-C", root, "-ldflags=-w", "-overlay", overlay, "-o",
		program, ".")
	if out, err := build.CombinedOutput(); err != nil {
		t.Fatalf("building the mutant: %v\n%s", err, out)
	}
	return program
}

func (m Mutation) insertInto(t testbed.T, source string) string {
	t.Helper()
	start := strings.Index(source, m.Function+"(")
	if start < 0 || !strings.HasPrefix(m.Function, "func ") {
		t.Fatalf("%s has no %s", m.File, m.Function)
	}
	body := start + strings.Index(source[start:], " {\n") + len(" {\n")
	return source[:body] + fmt.Sprintf("if mutation == %q {\n%s\n}\n", m.Name, m.Instead) + source[body:]
}
