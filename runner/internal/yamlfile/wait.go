package yamlfile

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/cozystack/cozymigrate/internal/kube"
	"github.com/cozystack/cozymigrate/runner"
)

const (
	// defaultWait leaves room in the five minutes that Helm gives a hook.
	defaultWait = 2 * time.Minute
	// listLife is how long a waiting step goes by the lists that it has read.
	listLife = time.Second
)

// waiter waits for the objects of one step. Unlike with Object.Wait, they share one deadline, however many there
// are, and the step's lists are read again meanwhile.
type waiter struct {
	step     *step
	env      *runner.Env
	timeout  time.Duration
	deadline func() time.Time

	mu         sync.Mutex
	lists      *binder
	readAt     time.Time
	conditions map[string]*runner.Query // by namespace
}

func newWaiter(s *step, env *runner.Env) *waiter {
	w := &waiter{step: s, env: env, timeout: cmp.Or(s.timeout, defaultWait)}
	w.deadline = sync.OnceValue(func() time.Time { return time.Now().Add(w.timeout) })
	return w
}

// awaitMissing waits for an object that the step names in full, and that does not exist yet or any more.
func (p *pass) awaitMissing(ctx context.Context) runner.Change {
	subject := runner.Subject{Kind: p.target.Kind, Namespace: p.target.namespace, Name: p.target.name}
	bound, err := p.lists.bind(ctx, subject.Namespace)
	if err != nil {
		return runner.Block(subject, err)
	}
	return p.keyed(p.waiter.change(ctx, p.target, subject, nil, bound.verb))
}

// change is nothing if the condition holds already. The object is nil if it does not exist.
func (w *waiter) change(
	ctx context.Context, t target, subject runner.Subject, o *runner.Object, condition *runner.Query,
) runner.Change {
	if done, err := holdsYet(ctx, condition, o); done || err != nil {
		return runner.Block(subject, err)
	}
	apply := func(ctx context.Context) error {
		err := kube.Await(ctx, time.Until(w.deadline()), func() (bool, error) { return w.look(ctx, t, subject) })
		if errors.Is(err, kube.ErrTimeout) {
			return &runner.Pending{
				Reason: fmt.Sprintf("%s did not hold within %s", w.step.expression.text, w.timeout),
				Remedy: "look at the object and its controller, then run again", Code: runner.CodeTimedOut,
			}
		}
		return err
	}
	return runner.Change{
		Subject: subject, Resource: t.GroupVersionResource, Verb: runner.VerbWait, Once: true,
		Action: "wait until " + w.step.expression.text, Apply: apply,
		Preview: func(context.Context) error {
			return kube.Unforeseen("what controllers will do while the run waits for them")
		},
	}
}

func (w *waiter) look(ctx context.Context, t target, subject runner.Subject) (bool, error) {
	condition, err := w.conditionIn(ctx, subject.Namespace)
	if err != nil {
		return false, err
	}
	o, err := w.env.Get(ctx, t.GroupVersionResource, subject.Namespace, subject.Name)
	if err != nil {
		return false, err
	}
	return holdsYet(ctx, condition, o)
}

func (w *waiter) conditionIn(ctx context.Context, namespace string) (*runner.Query, error) {
	if !w.step.expression.usesLists {
		return w.step.expression.query, nil
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if time.Since(w.readAt) > listLife {
		w.lists, w.readAt, w.conditions = &binder{step: w.step, env: w.env}, time.Now(), map[string]*runner.Query{}
	}
	if w.conditions[namespace] == nil {
		bound, err := w.lists.bind(ctx, namespace)
		if err != nil {
			return nil, err
		}
		w.conditions[namespace] = bound.verb
	}
	return w.conditions[namespace], nil
}

// holdsYet takes an object that does not fit the condition for one that is not ready: it may have no status so far.
func holdsYet(ctx context.Context, condition *runner.Query, o *runner.Object) (bool, error) {
	holds, err := condition.Holds(ctx, o)
	if hasCode(err, runner.CodeBadData) {
		return false, nil
	}
	return holds, err
}
