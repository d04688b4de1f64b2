// Package yamlfile reads migrations that are written as YAML files, and compiles them to the changes that a migration
// in Go would return.
//
// A file passes through parse.go (text to a tree), read.go and form.go (the tree to steps) and check.go. It is then
// known to be sound, and plan.go makes its changes. docs/yaml.md describes the form for authors.
package yamlfile

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/cozystack/cozymigrate/runner"
)

var (
	yamlName      = regexp.MustCompile(`(?i)^[^._#].*\.ya?ml$`)
	migrationName = regexp.MustCompile(`^(\d{1,9})-([a-zA-Z0-9][\w.-]{0,99})\.(?i:ya?ml)$`)
)

// Folder is the files of one folder, in the order of their numbers.
type Folder []*File

// Load reads and compiles the migrations at the top of fsys. Its error lists the mistakes of all the files, as
// Problems. Messages put dir before each file's name.
func Load(fsys fs.FS, dir string) (Folder, error) {
	entries, err := fs.ReadDir(fsys, ".")
	if err != nil {
		return nil, fmt.Errorf("reading the folder of migrations %s: %w", dir, withoutPath(err))
	}
	var folder Folder
	var problems Problems
	for _, entry := range entries {
		if !yamlName.MatchString(entry.Name()) {
			continue
		}
		r := &reader{path: filepath.Join(dir, entry.Name())}
		if file := r.load(fsys, entry.Name()); file != nil {
			folder = append(folder, file)
		}
		problems = append(problems, r.sortedProblems()...)
	}
	slices.SortStableFunc(folder, func(a, b *File) int { return cmp.Compare(a.From, b.From) })
	if problems = append(problems, folder.duplicates()...); len(problems) > 0 {
		return nil, problems
	}
	return folder, nil
}

// Migrations gives each file as a migration.
func (f Folder) Migrations() []runner.Migration {
	var migrations []runner.Migration
	for _, file := range f {
		migrations = append(migrations, file.Migration())
	}
	return migrations
}

// load returns nil for a file that is not named as a migration.
func (r *reader) load(fsys fs.FS, name string) *File {
	data, err := readFile(fsys, name)
	parts := migrationName.FindStringSubmatch(name)
	if parts == nil {
		// A migration that is left out for its name would be missed only once the counter had passed it.
		if '0' <= name[0] && name[0] <= '9' || hasSteps(data) {
			r.report(1, "a migration's file must be named by a number, a dash and a name",
				"rename it, as in 007-rename-size.yaml, or start its name with _ to leave it out")
		}
		return nil
	}
	from, _ := strconv.Atoi(parts[1]) // Nine digits fit.
	file := &File{Path: r.path, From: from, name: parts[2]}
	if err != nil {
		r.report(1, "it cannot be read: "+withoutPath(err).Error(), "make it a file that the runner may read")
		return file
	}
	r.readFile(file, data)
	return file
}

// readFile follows symlinks, as a mounted ConfigMap needs, and stops just past the limit of size.
func readFile(fsys fs.FS, name string) ([]byte, error) {
	info, err := fs.Stat(fsys, name)
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() {
		return nil, errors.New("it is not a regular file")
	}
	file, err := fsys.Open(name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(io.LimitReader(file, maxFileBytes+1))
}

// withoutPath drops a path that is relative to the folder, and so means little to the reader.
func withoutPath(err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return pathErr.Err
	}
	return err
}

// hasSteps tells a migration from the other YAML files that a folder may hold.
func hasSteps(data []byte) bool {
	root := new(reader).parse(data)
	if root == nil || root.Kind != yaml.MappingNode {
		return false
	}
	for v := range entries(root) {
		if v.key == "steps" && v.Kind == yaml.SequenceNode {
			return slices.ContainsFunc(v.Content, func(step *yaml.Node) bool { return len(verbsOf(step)) > 0 })
		}
	}
	return false
}

func (f Folder) duplicates() (problems Problems) {
	byName := map[string]*File{}
	for i, file := range f {
		at := Position{file.Path, 1}
		switch other := byName[strings.ToLower(file.name)]; {
		case i > 0 && f[i-1].From == file.From:
			problems = append(problems, Problem{
				at, fmt.Sprintf("duplicate number: %s is migration %d too", filepath.Base(f[i-1].Path), file.From),
				fmt.Sprintf("give the newer one the next free number, %d", f[len(f)-1].From+1),
			})
		case other != nil:
			problems = append(problems, Problem{
				at, fmt.Sprintf("duplicate name: %s is named %q too", filepath.Base(other.Path), other.name),
				"rename the newer one, since the history knows a migration by its name",
			})
		}
		byName[strings.ToLower(file.name)] = file
	}
	return problems
}
