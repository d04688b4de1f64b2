package cli

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/cozystack/cozymigrate/runner"
)

// workFlags are for commands that can leave work pending.
func (a *app) workFlags(flags *pflag.FlagSet) {
	a.dryRunFlags(flags)
	flags.BoolVar(&a.strict, "strict", false, "exit 3 if work is pending; up also stops the counter at that migration")
}

func (a *app) dryRunFlags(flags *pflag.FlagSet) {
	flags.BoolVar(&a.dryRun, "dry-run", false, "show what would be done, and write nothing")
	flags.BoolVar(&a.exitCode, "exit-code", false, "in a dry run, exit 3 if there is anything to do")
}

// migrationFlags are for commands that run numbered migrations, and come after a command's own flags.
// It returns the flags that each migration has declared.
func (a *app) migrationFlags(cmd *cobra.Command) (declared []declaredFlags) {
	flags := cmd.Flags()
	a.sequenceFlags(cmd)
	a.workFlags(flags)
	a.storage.Flags(flags)
	a.tenants.Flags(flags)
	for _, set := range a.Sets {
		for _, m := range set.Migrations {
			if m.Flags != nil {
				own := pflag.NewFlagSet(m.Name, pflag.ContinueOnError)
				m.Flags(own)
				a.share(flags, own)
				declared = append(declared, declaredFlags{m, own})
			}
		}
	}
	return declared
}

type declaredFlags struct {
	runner.Migration
	flags *pflag.FlagSet
}

// share adds a migration's flags to a command. One whose name is taken gets the same value, and keeps its own default.
func (a *app) share(flags, own *pflag.FlagSet) {
	own.VisitAll(func(flag *pflag.Flag) {
		if global := a.globalFlags.Lookup(flag.Name); global != nil && flags.Lookup(flag.Name) == nil {
			flags.AddFlag(new(*global))
		}
		if taken := flags.Lookup(flag.Name); taken != nil {
			taken.Value = sharedValue{taken.Value, func(value string) error { return own.Set(flag.Name, value) }}
			if taken.DefValue == "[]" || taken.DefValue == "0s" { // The help no longer knows these for empty.
				taken.DefValue = ""
			}
			return
		}
		short := flag.Shorthand
		if short == "h" || flags.ShorthandLookup(short) != nil || a.globalFlags.ShorthandLookup(short) != nil {
			flag.Shorthand = ""
		}
		flags.AddFlag(flag)
	})
}

// sharedValue is a flag that was declared twice.
type sharedValue struct {
	pflag.Value
	alsoSet func(string) error
}

func (v sharedValue) Set(value string) error {
	if err := v.Value.Set(value); err != nil {
		return err
	}
	return v.alsoSet(value)
}

// choice is a flag that takes one of some words, by default the first.
type choice struct {
	name, short, usage string
	words              []string
}

func (c choice) addTo(cmd *cobra.Command, flags *pflag.FlagSet, target *string) {
	*target = c.words[0]
	flags.VarP(oneOf{target, c.words}, c.name, c.short, c.usage)
	// This fails only for an unknown flag.
	_ = cmd.RegisterFlagCompletionFunc(c.name, cobra.FixedCompletions(c.words, cobra.ShellCompDirectiveNoFileComp))
}

type oneOf struct {
	target *string
	words  []string
}

func (o oneOf) String() string { return *o.target }
func (o oneOf) Type() string   { return strings.Join(o.words, "|") }

func (o oneOf) Set(word string) error {
	if !slices.Contains(o.words, word) {
		return fmt.Errorf("use one of %s", strings.Join(o.words, ", "))
	}
	*o.target = word
	return nil
}
