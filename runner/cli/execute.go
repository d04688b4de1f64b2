package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"runtime/debug"
	"syscall"

	"github.com/spf13/cobra"
	"k8s.io/klog/v2"

	"github.com/cozystack/cozymigrate/internal/text"
	"github.com/cozystack/cozymigrate/runner/internal/engine"
	"github.com/cozystack/cozymigrate/runner/internal/yamlfile"
)

const (
	exitFailed   = 1
	exitUsage    = 2
	exitPending  = 3
	exitLeftDown = 4
)

// exitError is an error with an exit code of its own.
type exitError struct {
	error
	code int
}

func (e exitError) Unwrap() error { return e.error }

func exitWith(code int, err error) error { return exitError{err, code} }

// usagef is for a mistake in the command line, which no retry can cure.
func usagef(format string, args ...any) error {
	return engine.UsageError{Err: fmt.Errorf(format, args...)}
}

// Execute runs a root command, which is or holds that of Command. It stops the command at a safe point on SIGTERM,
// SIGINT or SIGHUP, prints its error, and returns the exit code: 0 done, 1 failed, 2 wrong usage, 3 work is pending
// under --strict or found under --exit-code, 4 something was left down.
func Execute(root *cobra.Command) (code int) {
	// client-go's own log would repeat errors that are handled, with text that tenants control.
	klog.SetSlogLogger(slog.New(slog.DiscardHandler))
	avoidUsageCodeOnCrash()
	var accepted *cobra.Command
	defer func() {
		if cause := recover(); cause != nil {
			reportPanic(cmp.Or(accepted, root), cause)
			code = exitFailed
		}
	}()
	ctx, stop := untilSignal()
	defer stop()

	beforeEachRun(root, func(cmd *cobra.Command) { accepted = cmd })
	cobra.EnableCommandSorting = false
	root.SilenceErrors, root.SilenceUsage = true, true
	cmd, err := root.ExecuteContextC(ctx)
	if err == nil {
		return 0
	}
	message := text.Clean(err.Error(), 3000)
	if code = exitCode(err, accepted != nil); code == exitUsage {
		message = fmt.Sprintf("%s (see `%s --help`)", message, cmd.CommandPath())
	}
	if problems, ok := errors.AsType[yamlfile.Problems](err); ok { // Each starts a line, so that editors can jump to it.
		message = fmt.Sprintf("the migrations have %s:\n%s", text.Count(len(problems), "mistake"), problems)
	}
	if log := jsonLog(cmd); log != nil {
		log.Error("command failed", "error", message, "exitCode", code)
	} else {
		fmt.Fprintln(cmd.ErrOrStderr(), "error:", message)
	}
	return code
}

func reportPanic(cmd *cobra.Command, cause any) {
	if log := jsonLog(cmd); log != nil {
		log.Error("command panicked", "error", fmt.Sprint(cause), "stack", string(debug.Stack()), "exitCode", exitFailed)
	} else {
		fmt.Fprintf(cmd.ErrOrStderr(), "panic: %v\n\n%s", cause, debug.Stack())
	}
}

// jsonLog is nil unless the command was asked for logs in JSON.
func jsonLog(cmd *cobra.Command) *slog.Logger {
	if format := cmd.Flag("log-format"); format == nil || format.Value.String() != "json" {
		return nil
	}
	return slog.New(slog.NewJSONHandler(cmd.ErrOrStderr(), nil))
}

// exitCode takes every error for wrong usage until the command line has been accepted.
func exitCode(err error, accepted bool) int {
	if errors.Is(err, engine.ErrLeftDown) {
		return exitLeftDown
	}
	if own, ok := errors.AsType[exitError](err); ok {
		return own.code
	}
	if _, usage := errors.AsType[engine.UsageError](err); usage || !accepted {
		return exitUsage
	}
	if errors.Is(err, engine.ErrPending) {
		return exitPending
	}
	return exitFailed
}

func beforeEachRun(cmd *cobra.Command, call func(*cobra.Command)) {
	if run := cmd.RunE; run != nil {
		cmd.RunE = func(cmd *cobra.Command, args []string) error {
			call(cmd)
			return run(cmd, args)
		}
	}
	for _, child := range cmd.Commands() {
		beforeEachRun(child, call)
	}
}

// untilSignal returns a context that ends at the first signal. A second SIGTERM or SIGINT ends the process at once.
func untilSignal() (context.Context, context.CancelFunc) {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, os.Interrupt, syscall.SIGHUP)
	context.AfterFunc(ctx, stop)
	// A terminal that closes sends SIGHUP more than once, and breaks the pipe that the log goes to.
	// Neither may kill a run that is bringing a workload back.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGHUP, syscall.SIGPIPE)
	return ctx, stop
}

// avoidUsageCodeOnCrash makes a panic that nothing can recover end with SIGABRT, where Go would exit with 2.
// It must leave no core file, since memory holds credentials.
func avoidUsageCodeOnCrash() {
	if err := syscall.Setrlimit(syscall.RLIMIT_CORE, &syscall.Rlimit{}); err == nil {
		debug.SetTraceback("crash")
	}
}
