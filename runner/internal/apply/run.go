package apply

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/cozystack/cozymigrate/internal/kube"
	"github.com/cozystack/cozymigrate/runner"
	"github.com/cozystack/cozymigrate/runner/internal/preview"
)

// planGrace lets a first plan finish past the deadline, so that its work can be recorded as pending.
const planGrace = 5 * time.Second

const retryLater = "run `up` again; it goes on from here"

// run is what all the loops of one job share.
type run struct {
	Job
	blockers blockers
	journal  *journal
	writes   writeLog
	holdings sync.Map // of *holding, by hold.key

	mu      sync.Mutex
	noted   map[string]bool
	unknown []string
	opaque  bool
}

// Run carries out a job. An error means that the migration must not be stamped; the result is filled in all the same.
func Run(ctx context.Context, job Job) (Result, error) {
	if job.Slots == nil {
		job.Slots = semaphore.NewWeighted(int64(max(job.Env.Concurrency, 1)))
	}
	r := &run{Job: job, blockers: newBlockers(job), noted: map[string]bool{}}
	items, err := r.work(preview.ReportingGaps(ctx, r.cannotKnow))

	unplanned := cutShort(ctx, err) && (job.Migration.Deferrable || job.Scope != Everything)
	if unplanned {
		whole := Item{Subject: runner.Subject{Cluster: job.Cluster}, Outcome: Pending}
		items, err = append(items, whole.Because(outOfTime(ctx, "not planned"))), nil
	}
	result := NewResult(job.Migration, items)
	result.Unplanned, result.Unknown, result.Opaque = unplanned, r.unknown, r.opaque
	if r.opaque && result.Outcome == Skipped {
		result.Outcome = Planned
	}
	if err == nil && job.Scope == Everything && !job.Migration.Deferrable {
		err = FirstObstacle(result)
	}
	return Conclude(ctx, result, err)
}

// work puts right what a killed run left, does the migration's work, and stores what later runs have to know.
func (r *run) work(ctx context.Context) ([]Item, error) {
	if err := Interruption(ctx); err != nil {
		return nil, err
	}
	var err error
	if r.journal, err = openJournal(r.Job); err != nil {
		return nil, err
	}
	items, err := r.settle(ctx)
	if err != nil {
		return items, err
	}

	plan := r.Migration.Plan
	if r.Scope == Recovery {
		plan = r.Migration.Recover
	}
	stillDown := slices.ContainsFunc(items, func(item Item) bool { return item.Urgent })
	if plan == nil || r.Scope != Recovery && stillDown {
		return items, nil
	}
	if r.Scope == Everything && r.blockers.everything != nil {
		return append(items, *r.blockers.everything), nil
	}
	late, cancel := kube.Outlast(kube.ReadOnly(ctx), planGrace)
	defer cancel()
	whole := runner.Change{Subject: runner.Subject{Cluster: r.Cluster}}
	entries, err := r.newLoop(whole).converge(ctx, r.startingWith(late, plan))
	items = slices.AppendSeq(slices.Grow(items, countItems(entries)), unfold(entries))
	if err != nil || r.Scope != Everything {
		return items, err
	}
	items = r.blockers.addTo(items)
	return items, r.journal.close(ctx, items)
}

// startingWith gives the first plan of a deferrable migration a context that outlasts the deadline.
func (r *run) startingWith(
	late context.Context, plan func(context.Context, *runner.Env) ([]runner.Change, error),
) planFunc {
	first := r.Migration.Deferrable
	return func(ctx context.Context) ([]runner.Change, error) {
		if first {
			ctx, first = late, false
		}
		return plan(ctx, r.Env)
	}
}

func (r *run) beforeWrite(ctx context.Context) error {
	if r.BeforeWrite == nil || r.Env.DryRun {
		return nil
	}
	return r.BeforeWrite(ctx)
}

// FirstObstacle is the failure that pending work means for a migration that cannot finish late.
func FirstObstacle(result Result) error {
	for _, item := range result.Pending() {
		if !item.Code.Tolerated() {
			return Failure{item}
		}
	}
	return nil
}

// Conclude marks a result as failed if there is an error, and as interrupted if the operator has stopped the run.
func Conclude(ctx context.Context, result Result, err error) (Result, error) {
	stopped := Interruption(ctx)
	if stopped != nil {
		err = stopped
	}
	if err == nil {
		return result, nil
	}
	cause := AsFailure(runner.Change{}, err)
	cause.Outcome = Failed
	result.Outcome, result.Failure = Failed, &cause.Item
	if stopped != nil {
		result.Outcome = Interrupted
	}
	return result, fmt.Errorf("%s: %w", Label(result.From, result.Name), cause)
}

// Interruption is why the run must stop, unless that is only its deadline.
func Interruption(ctx context.Context) error {
	if err := kube.Guard(ctx); err != nil {
		return err
	}
	if err := context.Cause(ctx); !errors.Is(err, ErrDeadline) {
		return err
	}
	return nil
}

// Label names a migration for people.
func Label(from int, name string) string {
	if from == Unnumbered {
		return name
	}
	return fmt.Sprintf("migration %d (%s)", from, name)
}

// cutShort tells an error that only says that ctx has ended.
func cutShort(ctx context.Context, err error) bool {
	cause := context.Cause(ctx)
	return cause != nil &&
		(errors.Is(err, cause) || errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded))
}

func outOfTime(ctx context.Context, what string) runner.Pending {
	return runner.Pending{Reason: what + ": " + context.Cause(ctx).Error(), Remedy: retryLater, Code: runner.CodeTimedOut}
}
