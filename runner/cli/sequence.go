package cli

import (
	"os"
	"slices"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/cozystack/cozymigrate/runner/files"
	"github.com/cozystack/cozymigrate/runner/internal/engine"
	"github.com/cozystack/cozymigrate/runner/internal/script"
)

const builtinFlag = "builtin"

// sequenceOptions are the flags that say which migrations there are, and where the counter starts and ends.
type sequenceOptions struct {
	target, builtin, folder, missingCounter string
	noBuiltin, scriptsStamp, protectCounter bool
}

// catalogFlags are for commands that need to know the migrations, even with no cluster.
func (a *app) catalogFlags(cmd *cobra.Command) {
	o, flags := &a.sequence, cmd.Flags()
	var sets []string
	for _, set := range a.Sets {
		sets = append(sets, set.Name)
	}
	choice{
		name: builtinFlag, usage: "built-in migrations to run (default: those that the cluster last ran, else the first)",
		words: append(sets, engine.NoSet),
	}.addTo(cmd, flags, &o.builtin)
	o.builtin, flags.Lookup(builtinFlag).DefValue = "", ""
	flags.BoolVar(&o.noBuiltin, "no-builtin", false, "the same as --builtin=none")
	flags.StringVar(&o.folder, "migrations", "", "folder of migrations: N-name.yaml, or a script named N")
	flags.StringVar(&o.folder, "scripts", "", "the older name of --migrations")
}

// sequenceFlags are for commands that work on the counter.
func (a *app) sequenceFlags(cmd *cobra.Command) {
	a.catalogFlags(cmd)
	o, flags := &a.sequence, cmd.Flags()
	flags.StringVar(&o.target, "target", os.Getenv("TARGET_VERSION"),
		"version to reach (env TARGET_VERSION; default: the last migration plus one)")
	flags.BoolVar(&o.scriptsStamp, "scripts-stamp", false,
		"the scripts stamp the counter themselves, so one that exits 0 without stamping is pending")
	choice{
		name: "missing-counter", words: []string{"stamp", "migrate"},
		usage: "with neither counter nor history, stamp the target or migrate from the first migration",
	}.addTo(cmd, flags, &o.missingCounter)
	flags.BoolVar(&o.protectCounter, "protect-counter", true, "give a new counter Cozystack's no-delete label")
}

// addSequence fills in what sequenceFlags say.
func (a *app) addSequence(flags *pflag.FlagSet, settings *engine.Settings) (err error) {
	o := a.sequence
	if settings.Catalog, settings.Choice.Set, err = a.catalog(); err != nil {
		return err
	}
	settings.Choice.Folder = flags.Changed("migrations") || flags.Changed("scripts")
	if flags.Changed("scripts-stamp") {
		settings.Choice.ScriptsStamp = &o.scriptsStamp
	}
	if o.target != "" {
		target, err := parseVersion("--target (env TARGET_VERSION)", o.target)
		if err != nil {
			return err
		}
		settings.Choice.Target = &target
	} else if o.noBuiltin && !settings.Choice.Folder {
		return usagef("--no-builtin leaves no migration to take the target from; pass --migrations or --target")
	}
	settings.MigrateIfMissing = o.missingCounter == "migrate"
	if o.protectCounter {
		settings.CounterLabels = map[string]string{"platform.cozystack.io/no-delete": "true"}
	}
	return nil
}

// catalog loads and checks every migration, with no cluster. It also returns the set that the flags name, if any.
func (a *app) catalog() (catalog engine.Catalog, chosen string, err error) {
	o := a.sequence
	if chosen = o.builtin; o.noBuiltin {
		if chosen != "" && chosen != engine.NoSet {
			return catalog, "", usagef("--no-builtin rules out --builtin=%s", chosen)
		}
		chosen = engine.NoSet
	}
	for _, set := range a.Sets {
		migrations := set.Migrations
		if set.Files != nil {
			loaded, err := files.Load(set.Files)
			if err != nil {
				return catalog, "", usagef("the built-in migrations %q: %w", set.Name, err)
			}
			migrations = slices.Concat(migrations, loaded)
		}
		catalog.Sets = append(catalog.Sets, engine.Set{
			Name: set.Name, Migrations: migrations, ScriptsStamp: set.ScriptsStamp, Guard: set.Guard,
		})
	}
	if o.folder != "" {
		if catalog.Scripts, err = script.Load(o.folder, a.connection.forScripts); err != nil {
			return catalog, "", usagef("--migrations: %w", err)
		}
		folder, err := a.loadFolder(catalog, chosen)
		if err != nil {
			return catalog, "", engine.UsageError{Err: err}
		}
		catalog.Folder = folder.Migrations()
	}
	return catalog, chosen, catalog.Validate(chosen)
}

func parseVersion(what, s string) (int, error) {
	version, valid := engine.ParseVersion(s)
	if !valid {
		return 0, usagef("%s must be a whole number of zero or more, not %q", what, s)
	}
	return version, nil
}
