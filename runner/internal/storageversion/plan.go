package storageversion

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/semaphore"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"

	"github.com/cozystack/cozymigrate/internal/text"
	"github.com/cozystack/cozymigrate/runner"
)

const (
	defaultWriters = 32
	// maxReaders bounds the pages being decoded at once, which is what takes memory.
	maxReaders = 2
)

// session is what the changes of one plan share.
type session struct {
	Options
	api     api
	dynamic dynamic.Interface
	log     *slog.Logger
	// status shows a line to a person. It is nil if nobody is watching.
	status runner.Progress
	// Whether StorageVersionMigrations and StorageStates are installed, and ours to keep.
	hasMigrations, hasStates     bool
	writers, readers, statusLine *semaphore.Weighted
}

// Plan returns one change for each resource to rewrite, however many objects it has.
func (o Options) Plan(ctx context.Context, env *runner.Env) ([]runner.Change, error) {
	client, err := newAPI(env.Config)
	if err != nil {
		return nil, err
	}
	s := &session{
		Options: o, api: client, dynamic: env.Dynamic, log: env.Log, status: env.Progress,
		writers: semaphore.NewWeighted(int64(cmp.Or(env.Concurrency, defaultWriters))),
		readers: semaphore.NewWeighted(maxReaders), statusLine: semaphore.NewWeighted(1),
	}
	changes, err := s.plan(ctx, env)
	for i := range changes {
		changes[i].Independent = true
		// A dry run trims nothing, so its next plan would ask for the same again.
		changes[i].Once = changes[i].Once || env.DryRun
	}
	return changes, err
}

func (s *session) plan(ctx context.Context, env *runner.Env) ([]runner.Change, error) {
	var changes []runner.Change
	if s.All && s.ExternalMigrator {
		s.All = false
		changes = append(changes, aboutStates("left to the external migrator"))
	}
	v, err := s.survey(ctx)
	if err != nil {
		return nil, err
	}
	absent, err := s.absentGroups(ctx, v, s.GroupsMustExist && env.Tenant == nil)
	if err != nil {
		return nil, err
	}
	changes = append(changes, absent...)
	if !s.Retire.Empty() {
		return s.retirement(ctx, v)
	}

	names := s.requested(v)
	if s.All {
		due, others := s.trigger(v)
		names, changes = append(names, due...), append(changes, others...)
	}
	for _, name := range sortedNames(names) {
		change, err := s.change(v, name)
		if err != nil {
			return nil, err
		}
		changes = append(changes, change)
	}
	s.warnOfMentions(ctx, env, v, changes)
	return changes, nil
}

func sortedNames(names []schema.GroupResource) []schema.GroupResource {
	slices.SortFunc(names, func(a, b schema.GroupResource) int { return cmp.Compare(a.String(), b.String()) })
	return slices.Compact(names)
}

var allStates = runner.Subject{Kind: "StorageState"}

// aboutStates is a note that changes nothing.
func aboutStates(note string) runner.Change { return runner.Change{Subject: allStates, Action: note} }

// trigger compares every stored resource with its state. It returns those that are behind, and what else there is to
// do or say.
func (s *session) trigger(v *survey) (due []schema.GroupResource, changes []runner.Change) {
	if !s.hasStates {
		if s.Recurring {
			return nil, []runner.Change{aboutStates("the CRD is not installed, so built-in resources are not followed")}
		}
		changes = append(changes,
			aboutStates("the CRD is not installed, so nothing is known and every resource is rewritten"))
	}
	if len(s.Groups) > 0 {
		changes = append(changes, aboutStates("only following --storage-groups "+strings.Join(s.Groups, ",")))
	}
	for gv, err := range v.broken {
		changes = append(changes, runner.Change{
			Subject: runner.Subject{Kind: "APIService", Name: gv.Version + "." + gv.Group},
			Action:  "compare its storage versions", Err: err,
		})
	}
	var quiet []string
	for name, r := range v.resources {
		switch st := v.states[name.String()]; {
		case r.hash == "" || r.version == "" || !s.allows(r.Group):
		case !st.migrated(r.hash):
			due = append(due, name)
		case time.Since(st.Status.Heartbeat.Time) > heartbeatEvery:
			quiet = append(quiet, name.String())
		}
	}
	if len(quiet) > 0 {
		changes = append(changes, s.heartbeat(quiet))
	}
	slices.SortStableFunc(changes, func(a, b runner.Change) int {
		return cmp.Compare(a.Subject.String(), b.Subject.String())
	})
	return due, changes
}

func (s *session) heartbeat(names []string) runner.Change {
	return runner.Change{
		Subject: allStates, Action: "renew the heartbeat of " + text.Count(len(names), "state"), Once: true,
		Verb: runner.VerbEdit, Key: "heartbeat", Preview: seenByNoOne,
		Apply: func(ctx context.Context) error {
			for _, name := range names {
				if err := updateState(ctx, s.api, name, stateStatus{}); err != nil {
					return err
				}
			}
			return nil
		},
	}
}

func (s *session) change(v *survey, name schema.GroupResource) (runner.Change, error) {
	r, found := v.resources[name]
	r.GroupResource = name
	j := &job{session: s, resource: r, state: v.states[name.String()], afresh: len(s.Resources) > 0}
	for _, m := range v.migrations[name] {
		if m.open() {
			j.open = append(j.open, m)
		} else if m.own() {
			j.spent = append(j.spent, m)
		}
	}

	once := j.afresh || s.All && !s.hasStates // nothing in the cluster would show it done
	change := runner.Change{Subject: r.subject(), Action: r.action(once), Once: once}
	reject := func(reason, message string) {
		change.Action = message
		if len(j.open) > 0 {
			change.Action = fmt.Sprintf("mark %s as failed: %s", j.requests(), message)
			change.Verb, change.Key, change.Preview = runner.VerbEdit, reason, seenByNoOne
			change.Apply = func(ctx context.Context) error { return j.mark(ctx, failed, reason, message) }
		}
	}
	switch {
	case !s.allows(name.Group):
		change.Action = fmt.Sprintf("the group %s is not in --storage-groups", groupName(name.Group))
		if j.afresh { // whoever named it must not take it for done
			change.Err = &runner.Pending{Code: codeGroupExcluded, Reason: change.Action, Remedy: "add the group to it"}
		}
	case !found && v.outage(name.Group) != nil:
		change.Err = v.outage(name.Group)
	case !found && j.afresh:
		return change, fmt.Errorf("the cluster has no resource %q; `kubectl api-resources` lists those that it has", name)
	case !found:
		reject("ResourceNotFound", fmt.Sprintf("the cluster has no resource %q", name))
	case r.hash == "":
		reject("NoStorage", "it has no storage of its own")
	case r.obstacle() != nil:
		change.Err = r.obstacle()
	default:
		change.Verb, change.Key = runner.VerbEdit, "rewrite"
		change.Apply, change.Preview = j.apply, j.preview
	}
	return change, nil
}

// seenByNoOne previews a change that leaves every object reading as it did, so a plan can go on past it.
func seenByNoOne(context.Context) error { return nil }

// action describes the rewrite of a resource.
func (r resource) action(once bool) string {
	const rewrite = "rewrite every object in the storage version"
	switch {
	case r.crd == nil:
	case once:
		return rewrite + ", then trim storedVersions"
	case len(r.crd.oldVersions()) > 0:
		return fmt.Sprintf("%s, then trim storedVersions %v", rewrite, r.crd.Status.StoredVersions)
	case r.crd.hasRetiredFields():
		return rewrite + ", to clear retired versions from managedFields"
	}
	return rewrite
}

func (j *job) requests() string {
	var names []string
	for _, m := range j.open {
		names = append(names, m.Metadata.Name)
	}
	return "StorageVersionMigration " + text.Some(names)
}
