// Package check finds what would block a Helm upgrade, or be destroyed by it. It writes nothing.
package check

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/cozystack/cozymigrate/runner"
	"github.com/cozystack/cozymigrate/runner/internal/catalog"
	"github.com/cozystack/cozymigrate/runner/internal/record"
	"github.com/cozystack/cozymigrate/runner/internal/retire"
)

// The names of the findings. People skip findings by them, so they never change.
const (
	unservedKind     runner.Code = "UnservedKind"
	pendingRelease               = retire.CodePendingRelease
	ownedElsewhere   runner.Code = "OwnedElsewhere"
	oldStoredVersion runner.Code = "OldStoredVersion"
	noSuchRelease    runner.Code = "NoSuchRelease"
	deletesData      runner.Code = "DeletesData"
	refused                      = runner.CodeRefused
	notAdoptable     runner.Code = "NotAdoptable"
	dropsUsedVersion runner.Code = "DropsUsedVersion"
	unreadableRecord             = record.CodeUnreadable
	couldNotTell                 = catalog.CodeUnknown
)

// Names lists every kind of finding.
var Names = []string{
	string(unservedKind), string(pendingRelease), string(ownedElsewhere), string(oldStoredVersion),
	string(noSuchRelease), string(deletesData), string(refused), string(notAdoptable), string(dropsUsedVersion),
	string(unreadableRecord), string(couldNotTell),
}

// Options say what to check. The zero value checks the whole cluster as it stands.
type Options struct {
	// Release, if set, checks only its upgrade to the objects in Next.
	Release record.Release
	Next    []record.Rendered
	// Skip has findings to pass over, each as NAME or NAME:Kind/namespace/name.
	Skip []string
}

// finding is one thing that is wrong, or that could not be found out.
type finding struct {
	runner.Subject
	runner.Pending
}

// checker is one check of one cluster.
type checker struct {
	Options
	env     *runner.Env
	catalog *catalog.Catalog
	store   *record.Store

	mu       sync.Mutex
	findings []finding
}

// Plan gives a pending change for each finding, and a skipped one for each that is passed over.
// It fits Migration.Plan.
func (o Options) Plan(_ context.Context, env *runner.Env) ([]runner.Change, error) {
	look := func(ctx context.Context) ([]runner.Change, error) { return o.look(ctx, env) }
	return []runner.Change{{Plan: look, Once: true}}, nil // Nothing is changed, so one look is enough.
}

func (o Options) look(ctx context.Context, env *runner.Env) (changes []runner.Change, err error) {
	c := &checker{Options: o, env: env}
	if c.catalog, err = catalog.Load(ctx, env); err != nil {
		return nil, err
	}
	if c.store, err = record.NewStore(env); err != nil {
		return nil, err
	}
	if o.Release.Name == "" {
		err = c.cluster(ctx)
	} else {
		err = c.upgrade(ctx)
	}
	if err != nil {
		return nil, err
	}
	if ctx.Err() != nil { // findings made since then say only that
		return nil, context.Cause(ctx)
	}
	return c.changes(), nil
}

func (c *checker) changes() []runner.Change {
	slices.SortFunc(c.findings, func(a, b finding) int {
		return cmp.Or(cmp.Compare(a.Code, b.Code), cmp.Compare(a.String(), b.String()), cmp.Compare(a.Reason, b.Reason))
	})
	var changes []runner.Change
	for _, f := range slices.Compact(c.findings) {
		change := runner.Block(f.Subject, &f.Pending)
		if slices.Contains(c.Skip, string(f.Code)) || slices.Contains(c.Skip, SkipOne(f.Code, f.Subject)) {
			change = runner.Skip(f.Subject, fmt.Sprintf("%s: %s", f.Code, f.Reason))
		}
		change.Key = string(f.Code)
		// A plan lists only one reason for each pending object. In a group of its own, every finding is seen.
		group := runner.Group(f.Subject, func(context.Context) ([]runner.Change, error) {
			return []runner.Change{change}, nil
		})
		group.Independent, group.Once = true, true
		changes = append(changes, group)
	}
	return changes
}

// SkipOne is the value of --skip that passes over one finding about one subject.
func SkipOne(name runner.Code, subject runner.Subject) string {
	return string(name) + ":" + subject.String()
}

// ValidSkip tells whether a value of --skip names a kind of finding.
func ValidSkip(skip string) bool {
	name, subject, qualified := strings.Cut(skip, ":")
	return slices.Contains(Names, name) && (!qualified || subject != "")
}

func (c *checker) report(subject runner.Subject, why runner.Pending) {
	if !slices.Contains(Names, string(why.Code)) {
		why.Code = couldNotTell
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.findings = append(c.findings, finding{subject, why})
}

// unknown reports a question that the cluster did not answer. It completes "could not tell".
func (c *checker) unknown(subject runner.Subject, question string, err error) {
	if why, ok := errors.AsType[*runner.Pending](err); ok {
		c.report(subject, *why)
		return
	}
	c.report(subject, runner.Pending{
		Code: couldNotTell, Reason: fmt.Sprintf("could not tell %s: %v", question, err),
		Remedy: "grant the permission, or repair what failed, then check again",
	})
}
