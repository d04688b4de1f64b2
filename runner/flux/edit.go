package flux

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/cozystack/cozymigrate/internal/kube"
	"github.com/cozystack/cozymigrate/internal/values"
	"github.com/cozystack/cozymigrate/runner"
)

// EditValues plans a yq expression on each place that the selected releases take values from. The expression sees one
// document at a time, so it should change only what it finds there, as `with(select(.size == "s"); .size = "m")` does.
// One that would change its own result again fails the run.
//
// Without the HelmRelease kind, the error is runner.ErrNotInstalled.
func EditValues(
	ctx context.Context, env *runner.Env, releases Releases, expression string, vars runner.Vars,
) ([]runner.Change, error) {
	if err := CheckExpression(expression); err != nil {
		return nil, err
	}
	return releases.plan(ctx, env, &rewrite{env: env, expression: expression, vars: vars})
}

// CheckExpression tells whether a yq expression can be parsed.
func CheckExpression(expression string) error { return values.Check(expression) }

type rewrite struct {
	env        *runner.Env
	expression string
	vars       runner.Vars
}

func (w *rewrite) edit(ctx context.Context, document []byte) ([]byte, error) {
	edited, err := values.Edit(ctx, document, w.expression, w.vars)
	if err != nil || bytes.Equal(edited, document) {
		return edited, err
	}
	again, err := values.Edit(ctx, edited, w.expression, w.vars)
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	if err != nil || !bytes.Equal(again, edited) {
		return nil, fmt.Errorf("yq expression %q would change its own result again, so it could never finish", w.expression)
	}
	return edited, nil
}

// editMapping is edit for values that are decoded already.
func (w *rewrite) editMapping(ctx context.Context, mapping map[string]any) (map[string]any, error) {
	document, err := json.Marshal(mapping)
	if err != nil {
		return nil, err
	}
	edited, err := w.edit(ctx, document)
	if errors.Is(err, values.ErrDocument) {
		return nil, &runner.Pending{
			Reason: "spec.values: " + err.Error(), Remedy: "fix the values, or make the change by hand",
			Code: runner.CodeBadData,
		}
	}
	if err != nil || bytes.Equal(edited, document) {
		return mapping, err
	}
	documents, err := values.Read(edited)
	if err != nil {
		return nil, err
	}
	return documents[0], nil
}

func (w *rewrite) inline(ctx context.Context, object *runner.Object, r *release) runner.Change {
	edits := []runner.Edit{w.editInline}
	for _, ref := range r.Spec.ValuesFrom {
		if ref.TargetPath == "" || ref.Name == platformValues {
			continue
		}
		gone, err := w.removesSingleValue(ctx, r, ref)
		if err != nil {
			return runner.Block(r.subject, err)
		}
		if gone {
			edits = append(edits, removeEntry(ref))
		}
	}
	change := object.Edit(edits...)
	r.warn(&change)
	return change
}

func (w *rewrite) editInline(u *unstructured.Unstructured) error {
	found, _, _ := unstructured.NestedFieldNoCopy(u.Object, "spec", "values") // The schema makes spec a mapping.
	before, _ := found.(map[string]any)
	if before == nil {
		before = map[string]any{}
	}
	after, err := w.editMapping(kube.EditContext(u), before)
	if spec, isMapping := u.Object["spec"].(map[string]any); isMapping && err == nil && len(before)+len(after) > 0 {
		spec["values"] = after
	}
	return err
}

// removesSingleValue tries the expression on the one value that a targetPath sets. Such an entry can be removed, but
// any other change to it is pending, as the value's key may have readers that Flux knows nothing of.
func (w *rewrite) removesSingleValue(ctx context.Context, r *release, ref reference) (bool, error) {
	object, err := read(ctx, w.env, r.subjectOf(ref))
	if err != nil || !hasKey(object, ref.key()) {
		return false, err
	}
	var value any
	if err := inspect(object, ref.key(), func(data []byte) error { value = string(data); return nil }); err != nil {
		return false, err
	}
	// Only the plain start of the path is followed, so an index or an escape counts as part of the value.
	plain, _, _ := strings.Cut(strings.ReplaceAll(ref.TargetPath, `\`, "["), "[")
	path := strings.Split(plain, ".")
	document := map[string]any{path[len(path)-1]: value}
	for _, key := range slices.Backward(path[:len(path)-1]) {
		document = map[string]any{key: document}
	}

	after, err := w.editMapping(ctx, document)
	if _, unfit := errors.AsType[*runner.Pending](err); err != nil && !unfit {
		return false, err
	}
	now, kept, _ := unstructured.NestedFieldNoCopy(after, path...) // What is no mapping has lost the value.
	switch {
	case err == nil && kept && reflect.DeepEqual(now, value):
		return false, nil
	case err == nil && !kept && plain == ref.TargetPath && !holdsAnyValue(after):
		return true, nil
	}
	return false, &runner.Pending{
		Reason: fmt.Sprintf(
			"%s needs a change, but it is set through targetPath from %s/%s",
			ref.TargetPath,
			ref.Kind,
			ref.Name,
		),
		Remedy: "change that valuesFrom entry or its value by hand",
		Code:   runner.CodeBadData,
	}
}

func holdsAnyValue(mapping map[string]any) bool {
	for _, value := range mapping {
		if inner, isMapping := value.(map[string]any); !isMapping || holdsAnyValue(inner) {
			return true
		}
	}
	return false
}

func (w *rewrite) documents(_ context.Context, object *runner.Object, _ *source, keys []string) runner.Change {
	var edits []runner.Edit
	for _, key := range keys {
		edits = append(edits, func(u *unstructured.Unstructured) error {
			return runner.Document(key, func(document []byte) ([]byte, error) {
				return w.edit(kube.EditContext(u), document)
			})(u)
		})
	}
	return object.Edit(edits...)
}
