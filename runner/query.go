package runner

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/itchyny/gojq"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/cozystack/cozymigrate/internal/kube"
)

// queryLimit ends an expression that never would, in a run that has no deadline.
const queryLimit = 30 * time.Second

// Vars are the $variables of a jq or yq expression. Pass users' text in them, never in the expression.
type Vars map[string]string

// JQ replaces the object with the result of a jq expression.
func JQ(expression string, vars Vars) Edit {
	query, err := compileWith(expression, vars)
	if err != nil {
		return func(*unstructured.Unstructured) error { return err }
	}
	return query.Edit()
}

// Require is a precondition: unless a jq condition holds, the object is left alone and pending.
func Require(condition string, vars Vars, otherwise Pending) Edit {
	query, err := compileWith(condition, vars)
	if err != nil {
		return func(*unstructured.Unstructured) error { return err }
	}
	return query.Require(otherwise)
}

// Query is a compiled jq expression. It cannot read files or the environment, it stops with the run, and its errors
// never quote a value. It is safe for concurrent use.
type Query struct {
	expression string
	// key tells apart queries that differ in their variables.
	key string
	// takesFirst ignores every result but the first, as JQ and Require do.
	takesFirst bool
	code       *gojq.Code
	names      []string
	values     []any
	err        error // why With could not bind a value
	shared     *evaluation
}

// evaluation is what the copies of a query share. They take turns, because jq's del writes to every mapping that it
// passes, the expression's own constants and its variables included.
type evaluation struct {
	sync.Mutex
	// endless is set once the expression has run into queryLimit. There may be thousands of objects to go.
	endless bool
}

// Compile checks a jq expression that may use the named $variables. Each is null until With binds it.
// An expression that turns out to give several results is an error.
func Compile(expression string, variables ...string) (*Query, error) {
	q := &Query{expression: expression, key: expression, values: make([]any, len(variables)), shared: &evaluation{}}
	for _, name := range variables {
		q.names = append(q.names, "$"+name)
	}
	parsed, err := gojq.Parse(expression)
	if err == nil {
		q.code, err = gojq.Compile(parsed, gojq.WithVariables(q.names))
	}
	if err != nil {
		return nil, fmt.Errorf("jq expression %q: %w", expression, err)
	}
	return q, nil
}

func compileWith(expression string, vars Vars) (*Query, error) {
	names := slices.Sorted(maps.Keys(vars))
	q, err := Compile(expression, names...)
	if err != nil {
		return nil, err
	}
	q.takesFirst = true
	for _, name := range names {
		q = q.With(name, vars[name])
	}
	return q, nil
}

// With returns a copy of the query with one of its variables bound to an *Object, a list of them, or anything else
// that can be written as JSON.
func (q *Query) With(name string, value any) *Query {
	bound := *q
	bound.values = slices.Clone(q.values)
	i := slices.Index(q.names, "$"+name)
	if i < 0 {
		bound.err = fmt.Errorf("jq expression %q was not compiled with $%s", q.expression, name)
		return &bound
	}
	bound.key += fmt.Sprintf(" $%s=%s", name, fingerprint(value))
	var err error
	if bound.values[i], err = toJQ(value); err != nil {
		bound.err = fmt.Errorf("binding $%s: %w", name, err)
	}
	return &bound
}

// fingerprint goes by the identity of objects, and not by their contents, which a wait expects to change.
func fingerprint(value any) string {
	var uids []types.UID
	switch v := value.(type) {
	case *Object:
		if v != nil {
			value = v.GetUID()
		}
	case []*Object:
		for _, object := range v {
			uids = append(uids, object.GetUID())
		}
		value = uids
	}
	data, _ := json.Marshal(value) // With reports a value that is not JSON.
	return fmt.Sprintf("%.8x", sha256.Sum256(data))
}

// Holds tells whether the result for an object is neither false nor null. A nil object is null.
func (q *Query) Holds(ctx context.Context, o *Object) (bool, error) {
	result, err := q.run(ctx, o)
	return isTrue(result), err
}

// Ask decodes the result for an object into a Go value, as encoding/json does. No result is null.
func (q *Query) Ask(ctx context.Context, o *Object, into any) error {
	result, err := q.run(ctx, o)
	if err != nil {
		return err
	}
	data, err := json.Marshal(result)
	if err != nil || json.Unmarshal(data, into) != nil {
		return q.misfit()
	}
	return nil
}

// Edit returns the edit that replaces an object with the query's result.
func (q *Query) Edit() Edit {
	return func(u *unstructured.Unstructured) error {
		result, err := q.run(kube.EditContext(u), u.Object)
		if err != nil {
			return err
		}
		object, isObject := result.(map[string]any)
		if !isObject {
			return fmt.Errorf("jq expression %q must give the edited object", q.expression)
		}
		u.Object = object
		return checkObject(u)
	}
}

// Require returns a precondition: unless the query holds, the object is left alone and pending.
func (q *Query) Require(otherwise Pending) Edit {
	if otherwise.Code == "" {
		otherwise.Code = CodeRequirement
	}
	return func(u *unstructured.Unstructured) error {
		if result, err := q.run(kube.EditContext(u), u.Object); err != nil || isTrue(result) {
			return err
		}
		return &otherwise
	}
}

func isTrue(result any) bool { return result != nil && result != false }

var errEndless = errors.New("it does not end; correct the migration")

// run gives a copy of the result.
func (q *Query) run(ctx context.Context, input any) (any, error) {
	if q.err != nil {
		return nil, q.err
	}
	input, err := toJQ(input)
	if err != nil {
		return nil, err
	}
	q.shared.Lock()
	defer q.shared.Unlock()
	if !q.shared.endless {
		ctx, cancel := context.WithTimeoutCause(ctx, queryLimit, errEndless)
		defer cancel()
		results := q.code.RunWithContext(ctx, input, q.values...)
		result, _ := results.Next()
		if _, failed := result.(error); !failed && !q.takesFirst {
			if next, more := results.Next(); more {
				if _, failed := next.(error); !failed {
					return nil, fmt.Errorf("jq expression %q gives several results; "+
						"make them one with any(...), all(...) or [...], and join edits with |", q.expression)
				}
				result = next
			}
		}
		if _, failed := result.(error); !failed {
			if result, err = fromGo(result); err == nil {
				return result, nil
			}
		}
		switch cause := context.Cause(ctx); {
		case cause == nil:
			return nil, q.misfit()
		case !errors.Is(cause, errEndless):
			return nil, cause
		}
		q.shared.endless = true
	}
	return nil, fmt.Errorf("jq expression %q ran for %s: %w", q.expression, queryLimit, errEndless)
}

// misfit stands in for jq's own message, which would quote a value that may be a credential.
func (q *Query) misfit() error {
	return &Pending{
		Reason: "it does not have the shape that " + q.expression + " needs",
		Remedy: "fix the object, or make the change by hand", Code: CodeBadData,
	}
}
