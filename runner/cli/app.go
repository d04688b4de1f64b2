package cli

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"golang.org/x/term"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/cozystack/cozymigrate/internal/console"
	"github.com/cozystack/cozymigrate/runner"
	"github.com/cozystack/cozymigrate/runner/internal/apply"
	"github.com/cozystack/cozymigrate/runner/internal/engine"
	"github.com/cozystack/cozymigrate/runner/internal/fleet"
	"github.com/cozystack/cozymigrate/runner/internal/retire"
	"github.com/cozystack/cozymigrate/runner/internal/storageversion"
)

var errWorkFound = exitWith(exitPending, errors.New("there is work to do, and --exit-code is set"))

// app is the flags of one invocation, and what follows from them.
type app struct {
	Program
	globalFlags *pflag.FlagSet

	connection               connection
	sequence                 sequenceOptions
	output, logFormat        string
	timeout                  time.Duration
	concurrency              int
	qps                      float32
	strict, dryRun, exitCode bool
	storage                  storageversion.Options
	tenants                  fleet.Options
	in                       string
	check                    *engine.Check

	stdout  io.Writer
	console *console.Console
	log     *slog.Logger
}

func newApp(p Program) *app {
	p.Name = cmp.Or(p.Name, "cozymigrate")
	p.Namespace = cmp.Or(p.Namespace, "cozy-system")
	p.ConfigMap = cmp.Or(p.ConfigMap, "cozystack-version")
	if len(p.Migrations) > 0 || p.Files != nil {
		p.Sets = append([]Set{{Name: engine.DefaultSet, Migrations: p.Migrations, Files: p.Files}}, p.Sets...)
	}
	return &app{Program: p, stdout: os.Stdout, storage: storageversion.Options{StillNamed: retire.StillNamed}}
}

// action makes a command's RunE: it checks the shared flags, starts the log and the clock, and connects.
func (a *app) action(run func(context.Context, *engine.Engine, []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		if err := a.start(cmd); err != nil {
			return err
		}
		e, err := a.connect(cmd)
		if err != nil {
			return err
		}
		ctx := cmd.Context()
		if a.timeout > 0 {
			var cancel context.CancelFunc
			ctx, cancel = context.WithTimeoutCause(ctx, a.timeout, apply.ErrDeadline)
			defer cancel()
		}
		return run(ctx, e, args)
	}
}

// start is all that a command with no cluster needs.
func (a *app) start(cmd *cobra.Command) error {
	switch {
	case a.concurrency < 1:
		return usagef("--concurrency must be 1 or more")
	case a.qps < 0 || a.timeout < 0:
		return usagef("--qps and --timeout cannot be negative")
	case len(validation.IsDNS1123Label(a.Namespace)) > 0:
		return usagef("--namespace %q is not a namespace's name", a.Namespace)
	case len(validation.IsDNS1123Subdomain(a.ConfigMap)) > 0:
		return usagef("--configmap %q is not a ConfigMap's name", a.ConfigMap)
	case a.exitCode && !a.dryRun:
		return usagef("--exit-code is for a dry run; add --dry-run, or use --strict to fail on pending work")
	}
	a.stdout = cmd.OutOrStdout()
	a.console = console.New(os.Stderr, a.logFormat == "json")
	a.log = console.Logger(a.console)
	if a.logFormat == "json" {
		a.log = slog.New(slog.NewJSONHandler(a.console, nil))
	}
	return nil
}

func (a *app) connect(cmd *cobra.Command) (*engine.Engine, error) {
	settings := engine.Settings{
		Namespace: a.Namespace, ConfigMap: a.ConfigMap, Check: a.check, Tenants: a.tenants,
		Strict: a.strict, DryRun: a.dryRun, Concurrency: a.concurrency, QPS: a.qps, Log: a.log,
	}
	if cmd.Flags().Lookup(builtinFlag) != nil {
		if err := a.addSequence(cmd.Flags(), &settings); err != nil {
			return nil, err
		}
	}
	if a.console.Terminal() {
		settings.Progress = a.console
	}
	if term.IsTerminal(int(os.Stdin.Fd())) {
		settings.Confirm = confirm
	}
	var err error
	if settings.Config, err = a.connection.config(); err != nil {
		return nil, err
	}
	return engine.New(settings)
}

// confirm asks at the terminal. Anything but yes means no.
func confirm(ctx context.Context, question string) bool {
	fmt.Fprintf(os.Stderr, "%s [y/N] ", question)
	answers := make(chan string, 1)
	go func() {
		answer, _ := bufio.NewReader(os.Stdin).ReadString('\n') // Without an answer, it is no.
		answers <- strings.ToLower(strings.TrimSpace(answer))
	}()
	select {
	case answer := <-answers:
		return answer == "y" || answer == "yes"
	case <-ctx.Done():
		return false
	}
}

// job runs a migration outside the sequence, and prints its result.
func (a *app) job(ctx context.Context, e *engine.Engine, m runner.Migration) error {
	result, err := e.Alone(ctx, m)
	if a.exitCode {
		a.doubtUnvisited(&result)
	}
	shown := show(a, result, func(s *screen, r apply.Result) { s.results(a.dryRun, r) })
	return a.outcome(err, shown, engine.HasWork(result))
}

// report prints what a command did, even if it then failed, and passes its error on.
func (a *app) report(report *engine.Report, err error) error {
	if report == nil {
		return err
	}
	return a.outcome(err, show(a, report, (*screen).report), report.HasWork())
}

func (a *app) outcome(ran, shown error, hasWork bool) error {
	switch {
	case ran != nil:
		return ran
	case shown != nil:
		return shown
	case a.exitCode && hasWork:
		return errWorkFound
	}
	return nil
}
