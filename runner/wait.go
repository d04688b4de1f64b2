package runner

import (
	"context"
	"errors"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/cozystack/cozymigrate/internal/kube"
)

// Wait returns the change that waits until a jq condition holds for an object, which is null while it does not exist.
// After timeout it is pending.
func (e *Env) Wait(
	resource schema.GroupVersionResource, namespace, name, condition string, vars Vars, timeout time.Duration,
) Change {
	subject := Subject{Kind: resource.GroupResource().String(), Namespace: namespace, Name: name}
	query, err := compileWith(condition, vars)
	if err != nil {
		return Block(subject, err)
	}
	return handle{env: e, resource: resource, subject: subject}.wait(query, timeout)
}

// Wait is Env.Wait for an object that has been read, and a compiled condition.
func (o *Object) Wait(condition *Query, timeout time.Duration) Change {
	if o == nil {
		return Change{}
	}
	return o.handle().wait(condition, timeout)
}

func (h handle) wait(condition *Query, timeout time.Duration) Change {
	holds := func(ctx context.Context) (bool, error) {
		current, err := h.env.Get(ctx, h.resource, h.subject.Namespace, h.subject.Name)
		if err != nil {
			return false, err
		}
		return condition.Holds(ctx, current)
	}
	c := h.change(VerbWait)
	c.Action, c.Key, c.Once = "wait until "+condition.expression, condition.key, true
	c.Apply = func(ctx context.Context) error {
		err := kube.Await(ctx, timeout, func() (bool, error) { return holds(ctx) })
		if errors.Is(err, kube.ErrTimeout) {
			return &Pending{
				Reason: fmt.Sprintf("%s did not hold within %s", condition.expression, timeout),
				Remedy: "look at the object and its controller, then run again", Code: CodeTimedOut,
			}
		}
		return err
	}
	c.Preview = func(ctx context.Context) error {
		if done, err := holds(ctx); done || err != nil {
			return err
		}
		return kube.Unforeseen("what controllers will do while the run waits for them")
	}
	return c
}
