package cli

import (
	"cmp"
	"errors"
	"slices"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/cozystack/cozymigrate/internal/text"
	"github.com/cozystack/cozymigrate/runner/internal/engine"
	"github.com/cozystack/cozymigrate/runner/internal/yamlfile"
)

// verdict is the result of `validate`.
type verdict struct {
	Migrations []validMigration  `json:"migrations"`
	Errors     yamlfile.Problems `json:"errors,omitempty"`
	Warnings   yamlfile.Problems `json:"warnings,omitempty"`
}

type validMigration struct {
	From        int    `json:"from"`
	Name        string `json:"name"`
	Description string `json:"description,omitempty"`
}

func (a *app) validateCommand() *cobra.Command {
	var schema bool
	cmd := &cobra.Command{
		Use: "validate", Short: "Load and compile every migration, with no cluster", Args: cobra.NoArgs,
		Long: `Load and compile every migration, with no cluster.

Each mistake in a YAML file is listed with its line, its cause and a remedy, and the exit code is then 2.
A warning does not change the exit code.`,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := a.start(cmd); err != nil {
				return err
			}
			if schema {
				return formats["json"].encode(a.stdout, yamlfile.JSONSchema())
			}
			result, err := a.validate()
			if problems, ok := errors.AsType[yamlfile.Problems](err); ok && a.output != "text" {
				result.Errors = problems
			} else if err != nil {
				return err
			}
			return errors.Join(err, show(a, result, (*screen).verdict))
		},
	}
	a.catalogFlags(cmd)
	cmd.Flags().BoolVar(&schema, "schema", false, "print the JSON Schema of a YAML migration, for editors, and stop")
	return cmd
}

func (a *app) validate() (verdict, error) {
	result := verdict{Migrations: []validMigration{}}
	catalog, chosen, err := a.catalog()
	if err != nil {
		return result, err
	}
	migrations := catalog.Folder
	for _, set := range catalog.Sets {
		if err := (engine.Catalog{Sets: catalog.Sets}).Validate(set.Name); err != nil && a.sequence.folder == "" {
			return result, err
		}
		if set.Name == a.setInUse(chosen).Name {
			migrations = slices.Concat(migrations, set.Migrations)
		}
	}
	for _, m := range migrations {
		result.Migrations = append(result.Migrations, validMigration{m.From, m.Name, m.Description})
	}
	for _, script := range catalog.Scripts {
		isPort := func(m validMigration) bool { return m.From == script.From }
		if !slices.ContainsFunc(result.Migrations, isPort) {
			result.Migrations = append(result.Migrations, validMigration{From: script.From, Name: script.Name()})
		}
	}
	if len(result.Migrations) == 0 && a.sequence.folder != "" {
		return result, usagef("%s holds no migration; name each file N-name.yaml, and put it at the top of the folder",
			a.sequence.folder)
	}
	slices.SortFunc(result.Migrations, func(a, b validMigration) int { return cmp.Compare(a.From, b.From) })

	files, err := a.chosenFiles(catalog, chosen)
	result.Warnings = files.Warnings()
	return result, err
}

func (s *screen) verdict(v verdict) {
	rows := [][]string{{"FROM", "NAME", "DESCRIPTION"}}
	for _, m := range v.Migrations {
		rows = append(rows, []string{strconv.Itoa(m.From), m.Name, m.Description})
	}
	s.table(rows)
	for _, warning := range v.Warnings {
		s.line(yellow, "warning: %s", warning)
	}
	s.line(green, "Checked %s: no mistakes, %s.", text.Count(len(v.Migrations), "migration"),
		text.Count(len(v.Warnings), "warning"))
}
