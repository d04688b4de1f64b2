// Chartref writes docs/chart-reference.md from the comments in the charts' values files.
// Run it at the repository's root.
package main

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"path"
	"strings"

	"go.yaml.in/yaml/v3"
)

const (
	page    = "docs/chart-reference.md"
	heading = "# Chart reference\n\n`make generate` writes this page from the charts' `values.yaml`. " +
		"Each chart refuses a value that it does not know.\n"
)

func main() {
	text, err := reference(os.DirFS("."))
	if err == nil {
		err = os.WriteFile(page, []byte(text), 0o644)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "chartref:", err)
		os.Exit(1)
	}
}

func reference(root fs.FS) (string, error) {
	charts, err := fs.ReadDir(root, "charts")
	if err != nil {
		return "", err
	}
	var out strings.Builder
	out.WriteString(heading)
	for _, chart := range charts {
		file := path.Join("charts", chart.Name(), "values.yaml")
		raw, err := fs.ReadFile(root, file)
		if err != nil {
			return "", err
		}
		var values yaml.Node
		if err := yaml.Unmarshal(raw, &values); err != nil {
			return "", fmt.Errorf("%s: %w", file, err)
		}
		fmt.Fprintf(&out, "\n## %s\n\n| Value | Default | Meaning |\n| --- | --- | --- |\n", chart.Name())
		if err := rows(&out, "", values.Content[0]); err != nil {
			return "", fmt.Errorf("%s: %w", file, err)
		}
	}
	return out.String(), nil
}

// rows writes a row for each key with a comment. A key without one must be a group of further keys.
func rows(out *strings.Builder, prefix string, mapping *yaml.Node) error {
	for i := 0; i < len(mapping.Content); i += 2 {
		key, value := mapping.Content[i], mapping.Content[i+1]
		var err error
		switch name := prefix + key.Value; {
		case key.HeadComment != "":
			err = row(out, name, key.HeadComment, value)
		case value.Kind == yaml.MappingNode && len(value.Content) > 0:
			err = rows(out, name+".", value)
		default:
			err = fmt.Errorf("%s has no comment", name)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func row(out *strings.Builder, name, comment string, node *yaml.Node) error {
	var value any
	if err := node.Decode(&value); err != nil {
		return err
	}
	encoded, err := json.Marshal(value)
	meaning := strings.NewReplacer("\n#", "", "|", `\|`).Replace(strings.TrimPrefix(comment, "# "))
	fmt.Fprintf(out, "| `%s` | `%s` | %s |\n", name, encoded, meaning)
	return err
}
