// Cozymigrate-test tests a folder of YAML migrations on a real API server, with no Go code.
//
//	cozymigrate-test --migrations DIR --before FILE --after FILE
//
// It is a program of its own so that the runner's image carries no test bed. docs/yaml.md describes it.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"syscall"
	"testing"

	"github.com/spf13/pflag"

	"github.com/cozystack/cozymigrate/runner"
	"github.com/cozystack/cozymigrate/runner/internal/yamlfile"
)

const (
	exitFailed = 1
	exitUsage  = 2
)

const usage = `Usage: cozymigrate-test --migrations DIR --before FILE --after FILE

Starts an API server on loopback, applies the objects of --before, and runs the migrations, with a crash at each of
their writes. The objects must then be those of --after. Exit codes: 0 passed, 1 failed, 2 wrong usage.

`

func main() {
	// The test kit asks package testing for its flags, which must therefore exist and have been parsed.
	testing.Init()
	_ = flag.CommandLine.Parse(nil) // There is nothing to refuse.

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	code := run(ctx, os.Args[1:], os.Stdout, os.Stderr)
	stop()
	os.Exit(code)
}

func run(ctx context.Context, args []string, stdout, stderr io.Writer) int {
	tr, err := parse(args, stdout)
	if errors.Is(err, pflag.ErrHelp) {
		return 0
	}
	if err != nil {
		fmt.Fprintln(stderr, err)
		return exitUsage
	}
	if err := perform(ctx, stderr, func(t testing.TB) { tr.run(t, stdout) }); err != nil {
		fmt.Fprintf(stderr, "FAIL\n%v\n", err)
		return exitFailed
	}
	fmt.Fprintln(stdout, "PASS: the objects are as expected, also after a crash at any write.")
	return 0
}

// parse reads the flags and every file, so that a mistake shows before the servers start.
func parse(args []string, help io.Writer) (*trial, error) {
	tr := &trial{}
	flags := pflag.NewFlagSet("cozymigrate-test", pflag.ContinueOnError)
	flags.SortFlags, flags.Usage = false, func() { fmt.Fprint(help, usage, flags.FlagUsages()) }
	dir := flags.String("migrations", "", "folder of YAML migrations")
	before := flags.String("before", "", "file of the objects that exist beforehand")
	after := flags.String("after", "", "file of the objects that must exist afterwards")
	from := flags.Int("from", 0, "version that the objects of --before are at (default: run every migration)")
	flags.StringArrayVar(&tr.definitions, "crds", nil, "file or folder of CustomResourceDefinitions to install first")
	flags.BoolVar(&tr.controllers, "controllers", false, "also run the controller manager, as garbage collection needs")
	if err := flags.Parse(args); err != nil {
		return nil, err
	}
	if *dir == "" || *before == "" || *after == "" || flags.NArg() > 0 {
		return nil, errors.New("give --migrations DIR, --before FILE and --after FILE, and no other argument")
	}

	folder, err := yamlfile.Load(os.DirFS(*dir), *dir)
	if err != nil {
		return nil, err
	}
	folder = slices.DeleteFunc(folder, func(file *yamlfile.File) bool { return file.From < *from })
	if len(folder) == 0 {
		return nil, fmt.Errorf("%s holds no migration from version %d on; name each file N-name.yaml", *dir, *from)
	}
	if gaps := folder.Gaps(nil); len(gaps) > 0 {
		return nil, fmt.Errorf("%w\nScripts are not run here; --from starts after them", gaps)
	}
	tr.migrations = asIfInTenant(folder.Migrations())
	if tr.before, err = readObjects(*before); err != nil {
		return nil, err
	}
	tr.after, err = readObjects(*after)
	return tr, err
}

// asIfInTenant lets the one cluster stand for a tenant too.
func asIfInTenant(migrations []runner.Migration) []runner.Migration {
	for i := range migrations {
		migrations[i].InTenants = false
	}
	return migrations
}
