package cli

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/cozystack/cozymigrate/internal/console"
	"github.com/cozystack/cozymigrate/runner"
	"github.com/cozystack/cozymigrate/runner/internal/engine"
	"github.com/cozystack/cozymigrate/runner/internal/script"
	"github.com/cozystack/cozymigrate/runner/internal/storageversion"
)

// app is the flags of one invocation, and what follows from them.
type app struct {
	Program

	kubeconfig, kubeContext string
	output, logFormat       string
	timeout                 time.Duration
	concurrency             int
	qps                     float32
	targetFlag, scripts     string
	noBuiltin               bool
	strict, dryRun          bool
	storage                 storageversion.Options

	started bool // the command line was accepted
	console *console.Console
	log     *slog.Logger
	steps   []engine.Step
	target  int
}

func newApp(p Program) *app {
	p.Name = cmp.Or(p.Name, "cozymigrate")
	p.Namespace = cmp.Or(p.Namespace, "cozy-system")
	p.ConfigMap = cmp.Or(p.ConfigMap, "cozystack-version")
	return &app{Program: p}
}

// action makes a command's RunE: it checks the shared flags, starts the clock and the log, and connects.
func (a *app) action(run func(ctx context.Context, e *engine.Engine, args []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		if err := a.start(); err != nil {
			return err
		}
		cfg, err := a.clientConfig().ClientConfig()
		if clientcmd.IsEmptyConfig(err) {
			return fmt.Errorf("no cluster is configured; pass --kubeconfig, set KUBECONFIG, or run in a pod")
		}
		if err != nil {
			return fmt.Errorf("kubeconfig: %w", err)
		}
		e, err := engine.New(engine.Settings{
			Config: cfg, Namespace: a.Namespace, ConfigMap: a.ConfigMap, Steps: a.steps, Target: a.target,
			Strict: a.strict, DryRun: a.dryRun, Concurrency: a.concurrency, QPS: a.qps, Log: a.log,
		})
		if err != nil {
			return err
		}
		if a.console.Terminal() {
			e.Env.Progress = a.console.Status
		}
		ctx := cmd.Context()
		if a.timeout > 0 {
			var cancel context.CancelFunc
			ctx, cancel = context.WithTimeoutCause(ctx, a.timeout, engine.ErrDeadline)
			defer cancel()
		}
		return run(ctx, e, args)
	}
}

func (a *app) start() error {
	switch {
	case a.concurrency < 1:
		return usagef("--concurrency must be 1 or more")
	case a.qps < 0 || a.timeout < 0:
		return usagef("--qps and --timeout cannot be negative")
	case len(validation.IsDNS1123Label(a.Namespace)) > 0:
		return usagef("--namespace %q is not a namespace's name", a.Namespace)
	case len(validation.IsDNS1123Subdomain(a.ConfigMap)) > 0:
		return usagef("--configmap %q is not a ConfigMap's name", a.ConfigMap)
	}
	a.console = console.New(os.Stderr, a.logFormat == "json")
	a.log = console.Logger(a.console)
	if a.logFormat == "json" {
		a.log = slog.New(slog.NewJSONHandler(a.console, nil))
	}
	a.started = true
	return a.sequence()
}

// sequence works out the steps and the target.
func (a *app) sequence() (err error) {
	migrations := a.Migrations
	if a.noBuiltin {
		migrations = nil
	}
	var scripts []runner.Migration
	if a.scripts != "" {
		if scripts, err = script.Load(a.scripts, script.Host{Target: func() int { return a.target }, Kubeconfig: a.scriptKubeconfig}); err != nil {
			return usageError{err}
		}
	}
	if a.steps, err = engine.Sequence(migrations, scripts); err != nil {
		return usageError{err}
	}
	if a.targetFlag != "" {
		a.target, err = parseVersion("--target (env TARGET_VERSION)", a.targetFlag)
		return err
	}
	if a.noBuiltin && len(a.steps) == 0 {
		return usagef("--no-builtin leaves no migration to take the target from; pass --scripts or --target")
	}
	a.target = engine.DefaultTarget(a.steps)
	return nil
}

func parseVersion(what, s string) (int, error) {
	version, valid := engine.ParseVersion(s)
	if !valid {
		return 0, usagef("%s must be a whole number of zero or more, not %q", what, s)
	}
	return version, nil
}

func (a *app) clientConfig() clientcmd.ClientConfig {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = a.kubeconfig
	return clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, &clientcmd.ConfigOverrides{CurrentContext: a.kubeContext})
}

// scriptKubeconfig holds the runner's context and no other, so that a script cannot land in another cluster.
func (a *app) scriptKubeconfig() ([]byte, error) {
	raw, err := a.clientConfig().RawConfig()
	if err != nil {
		return nil, err
	}
	if raw.CurrentContext = cmp.Or(a.kubeContext, raw.CurrentContext); raw.CurrentContext == "" {
		return nil, nil // in a pod
	}
	if err := clientcmdapi.MinifyConfig(&raw); err != nil {
		return nil, err
	}
	return clientcmd.Write(raw)
}

// sequenceFlags are for commands that need to know the migrations.
func (a *app) sequenceFlags(flags *pflag.FlagSet) {
	flags.StringVar(&a.targetFlag, "target", os.Getenv("TARGET_VERSION"), "version to reach (env TARGET_VERSION; default: the last migration plus one)")
	flags.StringVar(&a.scripts, "scripts", "", "folder in which an executable named N is migration N")
	flags.BoolVar(&a.noBuiltin, "no-builtin", false, "leave out the Go migrations")
}

// workFlags are for commands that can leave work pending.
func (a *app) workFlags(flags *pflag.FlagSet) {
	a.dryRunFlag(flags)
	flags.BoolVar(&a.strict, "strict", false, "exit 3 if work is pending; up also stops the counter at that migration")
}

func (a *app) dryRunFlag(flags *pflag.FlagSet) {
	flags.BoolVar(&a.dryRun, "dry-run", false, "show what would be done, and write nothing")
}

// choice adds a flag that takes one of some words, by default the first.
func choice(cmd *cobra.Command, flags *pflag.FlagSet, target *string, name, short, usage string, words ...string) {
	*target = words[0]
	flags.VarP(oneOf{target, words}, name, short, usage)
	_ = cmd.RegisterFlagCompletionFunc(name, cobra.FixedCompletions(words, cobra.ShellCompDirectiveNoFileComp)) // fails only for an unknown flag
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
