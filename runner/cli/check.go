package cli

import (
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/cozystack/cozymigrate/internal/text"
	"github.com/cozystack/cozymigrate/runner"
	"github.com/cozystack/cozymigrate/runner/internal/apply"
	"github.com/cozystack/cozymigrate/runner/internal/catalog"
	"github.com/cozystack/cozymigrate/runner/internal/check"
	"github.com/cozystack/cozymigrate/runner/internal/engine"
	"github.com/cozystack/cozymigrate/runner/internal/record"
)

var errFindings = exitWith(exitPending, errors.New("there are findings: resolve each, or pass over it with --skip"))

func (a *app) checkCommand() *cobra.Command {
	var options check.Options
	var release, file string
	cmd := &cobra.Command{
		Use:   "check [--release NAMESPACE/NAME -f FILE]",
		Short: "Find what would block a Helm upgrade, or be destroyed by it",
		Long: `Find what would block a Helm upgrade, or be destroyed by it. It writes nothing, works on any cluster, and
exits 3 if it finds something or cannot tell.

With no flags, it checks every release and CRD as they stand.
With --release and -f, it checks the upgrade of one release to the manifests in a file.`,
		Example: "  " + a.Name + " check\n" +
			"  helm template db ./chart -n billing | " + a.Name + " check --release billing/db -f -",
		Args: cobra.NoArgs,
		PreRunE: func(cmd *cobra.Command, _ []string) (err error) {
			a.dryRun = true
			for _, skip := range options.Skip {
				if !check.ValidSkip(skip) {
					return usagef("--skip %q names no finding; use one of %s", skip, strings.Join(check.Names, ", "))
				}
			}
			if !cmd.Flags().Changed("release") && !cmd.Flags().Changed("file") {
				return nil
			}
			namespace, name, _ := strings.Cut(release, "/")
			if namespace == "" || name == "" || strings.Contains(name, "/") || file == "" {
				return usagef("to check an upgrade, pass both --release NAMESPACE/NAME and -f FILE")
			}
			options.Release = record.Release{Namespace: namespace, Name: name}
			options.Next, err = readManifests(file, cmd.InOrStdin())
			return err
		},
		RunE: a.action(func(ctx context.Context, e *engine.Engine, _ []string) error {
			result, err := e.Alone(ctx, runner.Migration{Name: "check", Plan: options.Plan, InTenants: a.inTenants()})
			a.doubtUnvisited(&result)
			shown := show(a, result, func(s *screen, r apply.Result) { s.findings(r, a.inTenants()) })
			if err == nil && shown == nil && engine.HasWork(result) {
				return errFindings
			}
			return a.outcome(err, shown, false)
		}),
	}
	flags := cmd.Flags()
	flags.StringVar(&release, "release", "", "Helm release whose upgrade to check, as NAMESPACE/NAME")
	flags.StringVarP(&file, "file", "f", "", "the next version's rendered manifests, or - for standard input")
	flags.StringSliceVar(&options.Skip, "skip", nil, "findings to pass over, each as NAME or NAME:Kind/namespace/name")
	a.inFlags(cmd)
	return cmd
}

// doubtUnvisited makes pending the tenants that were asked for and not found, since no one has looked into them.
// With --in=tenants, those are the only skipped items that belong to no cluster.
func (a *app) doubtUnvisited(result *apply.Result) {
	for i, item := range result.Changes {
		if !a.inTenants() || item.Outcome != apply.Skipped || item.Cluster != "" {
			continue
		}
		item.Outcome, item.Code = apply.Pending, catalog.CodeUnknown
		item.Reason, item.Action = strings.TrimPrefix(item.Action, "skipped: "), ""
		item.Remedy = "correct --tenants or --tenant-source, or leave out --in=tenants"
		result.Changes[i] = item
		result.Counts.Skipped--
		result.Counts.Pending++
		if result.Failure == nil {
			result.Outcome = apply.Pending
		}
	}
}

func readManifests(file string, stdin io.Reader) ([]record.Rendered, error) {
	var data []byte
	var err error
	if file == "-" {
		data, err = io.ReadAll(stdin)
	} else {
		data, err = os.ReadFile(file)
	}
	if err != nil {
		return nil, usagef("-f: %w", err)
	}
	objects, err := record.Render(string(data))
	if err != nil {
		return nil, usagef("-f %s: %w", file, err)
	}
	if len(objects) == 0 { // That is also what a failed `helm template` leaves in a pipe.
		return nil, usagef("-f %s holds no object; give it the output of `helm template`", file)
	}
	return objects, nil
}

func (s *screen) findings(result apply.Result, inTenants bool) {
	for _, item := range result.Changes {
		where := cmp.Or(item.Where(), "the cluster")
		if item.Outcome != apply.Pending {
			s.line(faint, "%s  %s", where, item.Action)
			continue
		}
		s.section("%s  %s", item.Code, where)
		s.line(plain, "  why:  %s", item.Reason)
		s.line(plain, "  fix:  %s", item.Remedy)
		if slices.Contains(check.Names, string(item.Code)) && (item.Cluster != "" || !inTenants) {
			s.line(faint, "  skip: --skip %s", check.SkipOne(item.Code, item.Subject))
		}
	}
	for _, gap := range result.Unknown {
		s.line(yellow, "could not tell %s", gap)
	}
	if result.Failure != nil {
		s.section("The check did not finish.")
		return
	}
	s.section("%s, %d skipped.", text.Count(result.Counts.Pending, "finding"), result.Counts.Skipped)
}
