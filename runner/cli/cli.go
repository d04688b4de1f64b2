// Package cli is the command line of a migration runner. A platform's main function hands it a list of migrations.
package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"
	"k8s.io/klog/v2"

	"github.com/cozystack/cozymigrate/internal/text"
	"github.com/cozystack/cozymigrate/runner"
	"github.com/cozystack/cozymigrate/runner/internal/engine"
)

// Program describes one platform's runner. Empty names default to Cozystack's.
type Program struct {
	// Name is the binary's, for help and completion.
	Name string
	// Namespace and ConfigMap are where the counter is unless flags say otherwise.
	Namespace, ConfigMap string
	Migrations           []runner.Migration
}

const (
	exitFailed  = 1
	exitUsage   = 2
	exitPending = 3
)

// usageError is a mistake in the command line, which no retry can cure.
type usageError struct{ error }

func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

// Main runs the command in os.Args and exits: 0 done, 1 failed, 2 wrong usage, 3 pending under --strict.
func Main(p Program) {
	// client-go's own log would repeat errors that are handled, with text that tenants control.
	klog.SetSlogLogger(slog.New(slog.NewTextHandler(io.Discard, nil)))

	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, os.Interrupt)
	context.AfterFunc(ctx, stop) // a second signal ends the process at once
	a := newApp(p)
	cmd, err := a.root().ExecuteContextC(ctx)
	os.Exit(a.exit(cmd, err))
}

func (a *app) exit(cmd *cobra.Command, err error) int {
	if err == nil {
		return 0
	}
	code, message := exitFailed, text.Clean(err.Error(), 3000)
	if _, usage := errors.AsType[usageError](err); usage || !a.started {
		code, message = exitUsage, fmt.Sprintf("%s (see `%s --help`)", message, cmd.CommandPath())
	} else if errors.Is(err, engine.ErrPending) {
		code = exitPending
	}
	if a.started && a.logFormat == "json" {
		a.log.Error(message)
	} else {
		fmt.Fprintln(os.Stderr, "error:", message)
	}
	return code
}

func (a *app) root() *cobra.Command {
	root := &cobra.Command{
		Use:   a.Name,
		Short: "Run a Kubernetes platform's migrations, safely and in order",
		Long: `Run a Kubernetes platform's migrations, safely and in order.

Kill it at any instant and run it again: nothing is lost or forgotten.
Exit codes: 0 done, 1 failed, 2 wrong usage, 3 work is pending under --strict.`,
		SilenceErrors: true, SilenceUsage: true,
	}
	flags := root.PersistentFlags()
	flags.StringVar(&a.kubeconfig, "kubeconfig", "", "kubeconfig file (default: $KUBECONFIG, ~/.kube/config, then the pod's service account)")
	flags.StringVar(&a.kubeContext, "context", "", "kubeconfig context")
	flags.StringVarP(&a.Namespace, "namespace", "n", cmp.Or(os.Getenv("NAMESPACE"), a.Namespace), "namespace of the counter (env NAMESPACE)")
	flags.StringVar(&a.ConfigMap, "configmap", a.ConfigMap, "name of the counter's ConfigMap")
	flags.DurationVar(&a.timeout, "timeout", 0, "stop at a safe point after this long (default: no limit)")
	flags.IntVar(&a.concurrency, "concurrency", 32, "most tenants, objects or writers at work at once")
	flags.Float32Var(&a.qps, "qps", 0, "most requests a second to each cluster (default: no limit)")
	choice(root, flags, &a.output, "output", "o", "format of results", "text", "json", "yaml")
	choice(root, flags, &a.logFormat, "log-format", "", "format of logs", "text", "json")

	cobra.EnableCommandSorting = false
	root.AddCommand(
		a.upCommand(), a.planCommand(), a.statusCommand(), a.historyCommand(), a.runCommand(), a.stampCommand(),
		a.storageVersionsCommand(), a.rebindCommand(), a.versionCommand(),
	)
	return root
}
