package fleet

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/client-go/rest"

	"github.com/cozystack/cozymigrate/internal/kube"
	"github.com/cozystack/cozymigrate/runner"
	"github.com/cozystack/cozymigrate/runner/internal/apply"
)

// errNoTurn ends a visit that has found work before the brake has room for it. Nothing is written by then, and the
// tenant is planned afresh when its turn comes.
var errNoTurn = errors.New("it is not this tenant's turn")

// visit is one connection to one tenant, and one run of the migration there.
type visit struct {
	*rollout
	*tenant
	// before is the tenant's condition when the visit began.
	before condition

	sockets sockets
	account account
	// wrote says that a server has accepted a change, and managementFailed that the runner's own cluster let the
	// migration down.
	wrote, managementFailed atomic.Bool
	// silent says that the tenant has not answered since a request failed, and timeIsUp that the visit has to end.
	silent   atomic.Bool
	timeIsUp func() bool

	mu      sync.Mutex
	hasTurn bool
	begun   bool
	// stopped is why the visit may not write, once that is known.
	stopped error
}

// outcome is what a visit came to.
type outcome struct {
	apply.Result
	// broke says that the migration returned an error in the tenant, or that it stopped answering after a write.
	broke bool
	// unchecked says that time ran out before a plan had seen what the changes did.
	unchecked bool
}

// timeLimit is the cause of a visit's end. The apply loop takes it for a deadline, so what is left is pending.
type timeLimit time.Duration

func (t timeLimit) Error() string {
	return fmt.Sprintf("its time limit came after %s (--tenant-timeout)", time.Duration(t))
}

func (timeLimit) Unwrap() error { return apply.ErrDeadline }

// run confines every error to the tenant, but for those of the management cluster and of the run as a whole.
func (v *visit) run(ctx context.Context) (outcome, error) {
	defer v.sockets.close()
	if v.options.Timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, v.options.Timeout, timeLimit(v.options.Timeout))
		defer cancel()
	}
	v.timeIsUp = func() bool { return ctx.Err() != nil }
	cfg, err := v.connect(ctx)
	if err != nil && ctx.Err() != nil {
		return v.wholly(notStarted(ctx)), apply.Interruption(ctx)
	}
	if why, isPending := errors.AsType[*runner.Pending](err); isPending {
		return v.wholly(*why), nil
	}
	if err != nil {
		return outcome{}, err
	}
	job, err := v.newJob(cfg)
	if err != nil {
		return outcome{}, err
	}

	result, err := apply.Run(ctx, job)
	for i := range result.Changes {
		if result.Changes[i].Subject == (runner.Subject{Cluster: v.name}) {
			result.Changes[i].Subject = v.subject()
		}
	}
	if stopped := v.whyStopped(); stopped != nil {
		return outcome{Result: result}, stopped
	}
	if err == nil {
		unchecked := v.timeIsUp() && slices.ContainsFunc(result.Changes, isPending)
		return outcome{Result: result, unchecked: unchecked, broke: unchecked && v.wrote.Load() && v.silent.Load()}, nil
	}
	if err := apply.Interruption(ctx); err != nil {
		return outcome{Result: result}, err
	}
	if v.managementFailed.Load() {
		return outcome{Result: result, broke: true}, apply.Failure{Item: *result.Failure}
	}
	result.Changes = append(result.Changes, v.confine(*result.Failure))
	return outcome{Result: result, broke: true}, nil
}

// confine words a failure as pending work of the whole tenant, since nobody knows what else there was to do.
func (v *visit) confine(failure apply.Item) apply.Item {
	reason := failure.Reason
	if failure.Name != "" {
		reason = failure.String() + ": " + reason
	}
	return v.wholly(runner.Pending{
		Reason: reason, Code: codeTenantFailed,
		Remedy: "check the tenant's API server and the rights of its kubeconfig, resolve that error, and run again",
	}).Changes[0]
}

// wholly is the outcome of a tenant that is pending as a whole.
func (t *tenant) wholly(why runner.Pending) outcome {
	item := apply.NewItem(runner.Change{Subject: t.subject()}, apply.Pending).Because(why)
	return outcome{Result: apply.Result{Changes: []apply.Item{item}}}
}

func notStarted(ctx context.Context) runner.Pending {
	return runner.Pending{
		Reason: "not started: " + context.Cause(ctx).Error(), Remedy: "run again; it goes on from here",
		Code: runner.CodeTimedOut,
	}
}

func (v *visit) newJob(cfg *rest.Config) (apply.Job, error) {
	management := rest.CopyConfig(v.job.Env.Config)
	management.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return &witness{next: next, wrote: &v.wrote, failed: &v.managementFailed}
	})
	managementEnv, err := v.newEnv(management)
	if err != nil {
		return apply.Job{}, err
	}
	if v.job.Env.DryRun && v.job.Picture != nil {
		cfg = v.job.Picture.Wrap(cfg, v.name)
	}
	env, err := v.newEnv(cfg)
	if err != nil {
		return apply.Job{}, err
	}
	env.Tenant = &runner.Tenant{ObjectMeta: *v.meta.DeepCopy(), Management: managementEnv}

	job := v.job
	job.Env, job.Cluster, job.Blockers, job.BeforeWrite = env, v.name, v.blockers[v.name], v.begin
	job.Migration.Deferrable = true // Whether pending work fails the run is decided for the fleet as a whole.
	if job.Store != nil {
		job.Store = watchedStore{job.Store, &v.managementFailed}
	}
	return job, nil
}

func (v *visit) newEnv(cfg *rest.Config) (*runner.Env, error) {
	env := &runner.Env{
		Config: cfg, Namespace: v.job.Env.Namespace, Concurrency: v.share, QPS: v.job.Env.QPS,
		Log: v.job.Env.Log.With("tenant", v.name), DryRun: v.job.Env.DryRun,
	}
	var err error
	env.Client, env.Dynamic, err = kube.Clients(cfg)
	return env, err
}

// begin is called before each change. The first call takes a turn, and stores that something may go down here.
func (v *visit) begin(ctx context.Context) error {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.begun || v.stopped != nil {
		return v.stopped
	}
	if !v.hasTurn && v.job.Scope == apply.Everything {
		retry, err := v.brake.try(v.before.harmed())
		if v.hasTurn = retry == nil && err == nil; !v.hasTurn {
			v.stopped = errNoTurn
			return v.stopped
		}
	}
	if v.job.Migration.Recover != nil && !v.before.mayBeDown() {
		v.tracker.set(v.name, unsure)
		v.stopped = v.tracker.save(ctx)
	}
	v.begun = v.stopped == nil
	return v.stopped
}

// stepAside gives up the turn of a tenant that has stopped answering before it took any change. Like one that is
// unreachable, it can show nothing about the migration, so the others need not wait for it.
func (v *visit) stepAside() {
	v.mu.Lock()
	begun := v.begun // Before that, it would only have to queue for a turn again.
	v.mu.Unlock()
	if begun && !v.wrote.Load() {
		v.release(nothing)
	}
}

// noteAnswer keeps track of whether the tenant was still answering when the visit's time was up.
// A request that the time limit cut off shows nothing, unless it had been waiting for long.
func (v *visit) noteAnswer(answered bool, waited time.Duration) {
	long := probeTimeout
	if v.options.Timeout > 0 {
		long = min(long, v.options.Timeout/4)
	}
	if !v.timeIsUp() || !answered && waited >= long {
		v.silent.Store(!answered)
	}
}

// release gives the visit's turn back, if it has one.
func (v *visit) release(learned lesson) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.hasTurn {
		v.hasTurn = false
		v.brake.release(learned)
	}
}

func (v *visit) whyStopped() error {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.stopped
}

// after works out the tenant's condition from a visit that the run did not interrupt.
func (v *visit) after(o outcome) condition {
	has := func(test func(apply.Item) bool) bool { return slices.ContainsFunc(o.Changes, test) }
	// A tenant that was not gone through to the end has not shown that it is any better than before.
	examined := !o.broke && !has(func(item apply.Item) bool {
		return isPending(item) && (item.Name == "" || item.Code == runner.CodeTimedOut)
	})
	switch {
	case has(isUrgent):
		return down
	case o.broke && v.wrote.Load() && v.before != down:
		return failed
	case v.job.Scope != apply.Everything:
		return v.afterPartial(o.broke || has(isPending))
	case !o.broke && !has(isPending):
		return finished
	case v.before.worseOff() && !examined, v.before == unsure:
		return v.before
	case o.broke && v.begun: // A write may have been made whose reply was lost.
		return unsure
	}
	return pending
}

// afterPartial is after for the scopes that do only a part of the migration, and so cannot finish it.
func (v *visit) afterPartial(leftPending bool) condition {
	switch {
	case leftPending && v.before == finished:
		return pending
	case leftPending || v.job.Scope == apply.Rechecking:
		return v.before
	case v.before == down:
		return restored
	case v.before == unsure:
		return pending
	}
	return v.before
}

// lesson is what the visit's turn has shown. A tenant has to take a change, and be seen again after it.
func (v *visit) lesson(o outcome, now condition, err error) lesson {
	switch {
	case now.worseOff():
		return harmful
	case err == nil && v.wrote.Load() && !o.unchecked:
		return harmless
	}
	return nothing
}

// watchedStore notes a failure to write the history, which is no tenant's fault.
type watchedStore struct {
	apply.Store
	failed *atomic.Bool
}

func (s watchedStore) Note(ctx context.Context, notes []apply.Item) error {
	return s.watch(ctx, s.Store.Note(ctx, notes))
}

func (s watchedStore) Save(ctx context.Context, key string, value any) error {
	return s.watch(ctx, s.Store.Save(ctx, key, value))
}

func (s watchedStore) watch(ctx context.Context, err error) error {
	if err != nil && ctx.Err() == nil {
		s.failed.Store(true)
	}
	return err
}
