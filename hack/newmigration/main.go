// Newmigration adds a migration and its test to ./migrations, with the next number.
// With -yaml DIR, it adds a YAML migration to that folder instead.
package main

import (
	"bytes"
	"embed"
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"text/template"
)

//go:embed *.tmpl
var templates embed.FS

var (
	validName = regexp.MustCompile(`^[a-z][a-z0-9]*(-[a-z0-9]+)+$`)
	numbered  = regexp.MustCompile(`^(\d{1,9})(?:_(.*)\.go|-(.*)\.ya?ml)?$`) // in Go, in YAML, or a script
)

// migration is what the templates are filled with.
type migration struct {
	From             int
	Name, Func, Test string
}

func main() {
	folder := flag.String("yaml", "", "add a YAML migration to this folder")
	flag.Parse()
	var err error
	switch name := strings.Join(flag.Args(), " "); {
	case !validName.MatchString(name):
		err = fmt.Errorf("NAME must be two or more lower-case words with dashes, such as drop-old-label, not %q", name)
	case *folder != "":
		err = scaffoldYAML(*folder, name)
	default:
		err = scaffoldGo("migrations", name)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "new-migration:", err)
		os.Exit(1)
	}
}

func scaffoldYAML(dir, name string) error {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	from, err := next(dir, name)
	if err != nil {
		return err
	}
	m := migration{From: max(from, 1), Name: name}
	path := filepath.Join(dir, fmt.Sprintf("%03d-%s.yaml", m.From, name))
	if err := render(path, "migration.yaml.tmpl", m); err != nil {
		return err
	}
	fmt.Printf("Added %s. Check it with `cozymigrate validate --migrations %s`.\n", path, dir)
	return nil
}

func scaffoldGo(dir, name string) error {
	stem, m := strings.ReplaceAll(name, "-", "_"), migration{Name: name}
	for word := range strings.SplitSeq(name, "-") {
		m.Test += strings.ToUpper(word[:1]) + word[1:]
	}
	m.Func = name[:1] + m.Test[1:]

	listFile := filepath.Join(dir, "all.go")
	list, err := os.ReadFile(listFile)
	if err != nil {
		return err
	}
	before, after, found := strings.Cut(string(list), "\n\t}\n}")
	if !found {
		return fmt.Errorf("%s must return a list with one migration a line", listFile)
	}
	if m.From, err = next(dir, name); err != nil {
		return err
	}

	// Go would take a file with such an ending for a test, or for one platform only.
	base := filepath.Join(dir, fmt.Sprintf("%03d_%s", m.From, stem))
	if regexp.MustCompile(`_(test|linux|darwin|windows|amd64|arm64|js)$`).MatchString(base) {
		base += "_migration"
	}
	err = errors.Join(render(base+".go", "migration.go.tmpl", m), render(base+"_test.go", "test.go.tmpl", m))
	if err != nil {
		return err
	}
	fmt.Printf("Added %s.go and its test. The default target is now %d.\n", base, m.From+1)
	return os.WriteFile(listFile, fmt.Appendf(nil, "%s\n\t\t%s(),\n\t}\n}%s", before, m.Func, after), 0o644)
}

// next is the number after the highest in the files' names.
func next(dir, name string) (from int, err error) {
	files, err := os.ReadDir(dir)
	for _, file := range files {
		if parts := numbered.FindStringSubmatch(file.Name()); parts != nil {
			if strings.ReplaceAll(parts[2], "_", "-") == name || parts[3] == name {
				return 0, fmt.Errorf("%s has that name already; choose another", file.Name())
			}
			n, _ := strconv.Atoi(parts[1]) // Nine digits fit.
			from = max(from, n+1)
		}
	}
	return from, err
}

func render(path, name string, m migration) error {
	var out bytes.Buffer
	if err := template.Must(template.ParseFS(templates, name)).Execute(&out, m); err != nil {
		return err
	}
	return os.WriteFile(path, out.Bytes(), 0o644)
}
