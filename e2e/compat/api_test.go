// Package compat_test holds this build to the promises of the released one: its API keeps working, and each can take
// over a cluster from the other.
//
// The files in testdata describe the release, so that a shallow clone can check too. -update writes them from git's
// history, and is needed only when binary.ReleasedCommit changes.
package compat_test

import (
	"flag"
	"fmt"
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cozystack/cozymigrate/e2e/internal/binary"
	"github.com/cozystack/cozymigrate/internal/testbed"
)

var update = flag.Bool("update", false, "write the files in testdata from the released commit")

const module = "github.com/cozystack/cozymigrate/"

var releasedPackages = []string{"migrations", "runner", "runner/cli", "runner/runnertest"}

// expectAll requires each line of a file among some lines. With -update, it first writes the file.
func expectAll(t *testing.T, file string, released func() []string, current []string) {
	if *update {
		require.NoError(t, os.WriteFile(file, []byte(strings.Join(released(), "\n")+"\n"), 0o600))
	}
	data, err := os.ReadFile(file)
	require.NoError(t, err)
	want := strings.Split(strings.TrimSpace(string(data)), "\n")
	require.Greater(t, len(want), 50)
	assert.Empty(t, slices.DeleteFunc(want, func(line string) bool { return slices.Contains(current, line) }),
		"these were released, and are gone or have changed")
}

func TestTheReleasedAPIKeepsWorking(t *testing.T) {
	testbed.SkipIfShort(t)
	root, err := binary.Root()
	require.NoError(t, err)
	expectAll(t, "testdata/api.txt", func() []string {
		dir := t.TempDir()
		require.NoError(t, binary.ReleasedSource(dir))
		return features(t, dir, "-mod=mod")
	}, features(t, root, "-mod=readonly"))
}

// features lists what the public packages of a checkout export, a line for each thing that a user can depend on.
func features(t *testing.T, dir, mode string) (lines []string) {
	args := []string{"list", "-C", dir, mode, "-export", "-deps", "-f", "{{.ImportPath}}={{.Export}}"}
	for _, name := range releasedPackages {
		args = append(args, module+name)
	}
	out, err := exec.CommandContext(t.Context(), "go", args...).Output()
	require.NoError(t, err)
	exports := map[string]string{}
	for line := range strings.Lines(string(out)) {
		path, file, _ := strings.Cut(strings.TrimSpace(line), "=")
		exports[path] = file
	}
	packages := importer.ForCompiler(token.NewFileSet(), "gc", func(path string) (io.ReadCloser, error) {
		return os.Open(exports[path])
	})
	for _, name := range releasedPackages {
		pkg, err := packages.Import(module + name)
		require.NoError(t, err)
		for _, declared := range pkg.Scope().Names() {
			if object := pkg.Scope().Lookup(declared); object.Exported() {
				lines = append(lines, describe(name+"."+declared, object)...)
			}
		}
	}
	return lines
}

func describe(name string, object types.Object) []string {
	if constant, isConstant := object.(*types.Const); isConstant {
		return []string{fmt.Sprintf("%s %s = %s", name, typeName(object.Type()), constant.Val())}
	}
	if _, isType := object.(*types.TypeName); !isType {
		return []string{name + " " + typeName(object.Type())}
	}
	lines := []string{name + " is a type"}
	if types.Comparable(object.Type()) {
		lines = append(lines, name+" is comparable")
	}
	if fields, isStruct := object.Type().Underlying().(*types.Struct); isStruct {
		for field := range fields.Fields() {
			if field.Exported() {
				lines = append(lines, name+"."+field.Name()+" "+typeName(field.Type()))
			}
		}
	} else {
		lines = append(lines, name+" "+typeName(object.Type().Underlying()))
	}
	for _, receiver := range []types.Type{object.Type(), types.NewPointer(object.Type())} {
		for method := range types.NewMethodSet(receiver).Methods() {
			// The methods of an embedded field come with the field.
			if method.Obj().Exported() && len(method.Index()) == 1 {
				lines = append(lines, fmt.Sprintf("(%s).%s %s", typeName(receiver), method.Obj().Name(), typeName(method.Type())))
			}
		}
	}
	return lines
}

// typeName leaves out the names of parameters, which no caller depends on.
func typeName(t types.Type) string {
	signature, isFunc := t.(*types.Signature)
	if !isFunc {
		return types.TypeString(t, (*types.Package).Name)
	}
	list := func(tuple *types.Tuple) string {
		var names []string
		for variable := range tuple.Variables() {
			names = append(names, typeName(variable.Type()))
		}
		return strings.Join(names, ", ")
	}
	variadic := ""
	if signature.Variadic() {
		variadic = "..."
	}
	return fmt.Sprintf("func(%s%s) (%s)", list(signature.Params()), variadic, list(signature.Results()))
}

var (
	commandLine = regexp.MustCompile(`(?m)^  ([a-z-]+)  +[A-Z]`)
	flagLine    = regexp.MustCompile(`(?m)^ +((?:-\w, )?--[\w-]+)(?: (\S+))?  .*?(?:\(default ([^:)][^)]*)\))?$`)
)

func TestTheReleasedCommandsAndFlagsKeepWorking(t *testing.T) {
	testbed.SkipIfShort(t)
	current, err := binary.Path()
	require.NoError(t, err)
	expectAll(t, "testdata/flags.txt", func() []string { return flags(t, binary.Released(t)) }, flags(t, current))
}

// flags lists each flag of each command, with its default and with its type or each word that it takes.
func flags(t *testing.T, program string) (lines []string) {
	help := func(args ...string) string {
		return binary.Exec(t, nil, program, append(args, "--help")...).Wait().Expect(t, 0).Stdout
	}
	for _, command := range commandLine.FindAllStringSubmatch(help(), -1) {
		for _, flag := range flagLine.FindAllStringSubmatch(help(command[1]), -1) {
			for word := range strings.SplitSeq(flag[2], "|") {
				lines = append(lines, strings.Join(strings.Fields(command[1]+" "+flag[1]+" "+word+" "+flag[3]), " "))
			}
		}
	}
	return lines
}
