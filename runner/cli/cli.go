// Package cli is the command line of a migration runner. A platform's main function hands it a list of migrations.
package cli

import (
	"cmp"
	"context"
	"io/fs"
	"os"

	"github.com/spf13/cobra"

	"github.com/cozystack/cozymigrate/runner"
)

// Program describes one platform's runner. Empty names default to Cozystack's.
type Program struct {
	// Name is the binary's, for help and completion.
	Name string
	// Namespace and ConfigMap are where the counter is unless flags say otherwise.
	Namespace, ConfigMap string
	// Migrations and Files are the built-in migrations of a platform that has one list of them. They make the set
	// called "default". Files has YAML migrations at its top, and is usually embedded.
	Migrations []runner.Migration
	Files      fs.FS
	// Sets are lists of built-in migrations for --builtin to choose from. A cluster remembers its choice.
	// Without Migrations and Files, the first is the default.
	Sets []Set
}

// Set is a named list of built-in migrations.
type Set struct {
	// Name is the word that --builtin takes. Clusters store it, so it must never change.
	Name       string
	Migrations []runner.Migration
	Files      fs.FS
	// ScriptsStamp makes the set imply --scripts-stamp.
	ScriptsStamp bool
	// Guard, if set, is asked before the default set first runs on a cluster where nobody has chosen it.
	// It gives the reason to refuse that, or "".
	Guard func(context.Context, *runner.Env) (reason string, err error)
}

// Main runs the command in os.Args, and exits with the code that Execute returns.
func Main(p Program) { os.Exit(Execute(Command(p))) }

// Command returns the runner's commands. A platform can add its own to them, or put them below its own root.
func Command(p Program) *cobra.Command {
	a := newApp(p)
	root := &cobra.Command{
		Use:   a.Name,
		Short: "Run a Kubernetes platform's migrations, safely and in order",
		Long: `Run a Kubernetes platform's migrations, safely and in order.

Kill it at any instant and run it again: nothing is lost or forgotten.
Exit codes: 0 done, 1 failed, 2 wrong usage, 3 work is pending under --strict or found under --exit-code,
4 this run took something down and could not bring it back.`,
		SilenceErrors: true, SilenceUsage: true,
	}
	flags := root.PersistentFlags()
	flags.StringVar(&a.connection.kubeconfig, "kubeconfig", "",
		"kubeconfig file (default: $KUBECONFIG, ~/.kube/config, then the pod's service account)")
	flags.StringVar(&a.connection.context, "context", "", "kubeconfig context")
	flags.StringVar(&a.connection.server, "server", "", "address of the API server, in place of the kubeconfig's")
	flags.StringVar(&a.connection.as, "as", "", "user or service account to impersonate")
	flags.StringVarP(&a.Namespace, "namespace", "n", cmp.Or(os.Getenv("NAMESPACE"), a.Namespace),
		"namespace of the counter (env NAMESPACE)")
	flags.StringVar(&a.ConfigMap, "configmap", a.ConfigMap, "name of the counter's ConfigMap")
	flags.DurationVar(&a.timeout, "timeout", 0, "stop at a safe point after this long (default: no limit)")
	flags.IntVar(&a.concurrency, "concurrency", 32, "most tenants, objects or writers at work at once")
	flags.Float32Var(&a.qps, "qps", 0, "most requests a second to each cluster (default: no limit)")
	choice{name: "output", short: "o", usage: "format of results", words: []string{"text", "json", "yaml"}}.
		addTo(root, flags, &a.output)
	choice{name: "log-format", usage: "format of logs", words: []string{"text", "json"}}.addTo(root, flags, &a.logFormat)
	a.globalFlags = flags

	root.AddCommand(
		a.upCommand(),
		a.planCommand(),
		a.statusCommand(),
		a.historyCommand(),
		a.validateCommand(),
		a.rbacCommand(),
		a.runCommand(),
		a.stampCommand(),
		a.storageVersionsCommand(),
		a.retireCommand(),
		a.checkCommand(),
		a.rebindCommand(),
		a.versionCommand(),
	)
	return root
}
