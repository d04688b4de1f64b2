package flux

import (
	"context"
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/cozystack/cozymigrate/internal/values"
	"github.com/cozystack/cozymigrate/runner"
	"github.com/cozystack/cozymigrate/runner/helm"
)

// RemoveValue plans the removal of a top-level key from the values of the selected releases, and leaves every other
// byte of their documents. The history keeps each removed value that is a plain name. A release is pending for as long
// as its deployed chart declares the key.
//
// Without the HelmRelease kind, the error is runner.ErrNotInstalled.
func RemoveValue(ctx context.Context, env *runner.Env, releases Releases, key string) ([]runner.Change, error) {
	return releases.plan(ctx, env, &removal{env: env, key: key})
}

type removal struct {
	env *runner.Env
	key string
	// charts has what each release's deployed chart says of the key.
	charts sync.Map
}

// errChanged keeps a value that the history has not seen from being removed. The next plan picks it up.
var errChanged = &runner.Pending{
	Reason: "the value changed after it was planned", Remedy: "run again", Code: runner.CodeChanging,
}

// inline removes the key from spec.values, and the valuesFrom entries that set it.
func (m *removal) inline(ctx context.Context, object *runner.Object, r *release) runner.Change {
	var removed []string
	var edits []runner.Edit
	if planned, found := m.inlineValue(&object.Unstructured); found {
		removed = append(removed, fmt.Sprintf("%s: %s from spec.values", m.key, show(planned)))
		edits = append(edits, func(u *unstructured.Unstructured) error {
			if value, found := m.inlineValue(u); found && !reflect.DeepEqual(value, planned) {
				return errChanged
			}
			unstructured.RemoveNestedField(u.Object, "spec", "values", m.key)
			return nil
		})
	}
	for _, ref := range r.Spec.ValuesFrom {
		if m.sets(ref) {
			removed = append(removed, fmt.Sprintf("the valuesFrom entry that sets %s from %s/%s key %s",
				ref.TargetPath, ref.Kind, ref.Name, ref.key()))
			edits = append(edits, removeEntry(ref))
		}
	}
	r.Spec.ValuesFrom = slices.DeleteFunc(r.Spec.ValuesFrom, m.sets)
	if len(edits) == 0 {
		return m.preserved(ctx, r)
	}
	change := m.describe(ctx, object.Edit(edits...), removed, r)
	r.warn(&change)
	return change
}

func (m *removal) inlineValue(u *unstructured.Unstructured) (any, bool) {
	value, found, _ := unstructured.NestedFieldNoCopy(u.Object, "spec", "values", m.key) // A scalar has no keys.
	return value, found
}

// sets tells a reference that sets the key, or something under it.
func (m *removal) sets(ref reference) bool {
	rest, found := strings.CutPrefix(ref.TargetPath, m.key)
	return found && (rest == "" || rest[0] == '.' || rest[0] == '[')
}

func removeEntry(ref reference) runner.Edit {
	return runner.JQ(`del(.spec.valuesFrom[]? | select(.targetPath == $path))`, runner.Vars{"path": ref.TargetPath})
}

func (m *removal) documents(ctx context.Context, object *runner.Object, s *source, keys []string) runner.Change {
	var removed []string
	var edits []runner.Edit
	for _, key := range keys {
		var planned any
		var found bool
		err := inspect(object, key, func(document []byte) (err error) {
			planned, found, err = values.Lookup(document, m.key)
			return err
		})
		if err != nil {
			return runner.Block(s.Subject, err)
		}
		if found {
			removed = append(removed, fmt.Sprintf("%s: %s from key %s", m.key, show(planned), key))
			edits = append(edits, runner.Document(key, m.removeFromDocument(planned)))
		}
	}
	if len(edits) == 0 {
		return runner.Change{}
	}
	return m.describe(ctx, object.Edit(edits...), removed, s.readers...)
}

func (m *removal) removeFromDocument(planned any) func([]byte) ([]byte, error) {
	return func(document []byte) ([]byte, error) {
		value, found, err := values.Lookup(document, m.key)
		if err != nil || !found {
			return document, err
		}
		if !reflect.DeepEqual(value, planned) {
			return nil, errChanged
		}
		return values.Remove(document, m.key)
	}
}

// describe words a removal for the history, and blocks it while any of the releases still needs the key.
func (m *removal) describe(ctx context.Context, c runner.Change, removed []string, releases ...*release) runner.Change {
	c.Action, c.Recorded = "remove "+strings.Join(removed, ", and "), true
	if len(c.Warnings) > 0 {
		c.Warnings = []string{"applied by " + c.Source + ", which will put the key back; remove it there too"}
	}
	for _, r := range releases {
		if err := m.stillDeclared(ctx, r); err != nil {
			c.Err = err
			break
		}
	}
	return c
}

// verdict is what a deployed chart says of the key. The chart itself is too large to keep for every release.
type verdict struct {
	chart           string
	declares, given bool
}

func (m *removal) deployed(ctx context.Context, r *release) (verdict, error) {
	ask, _ := m.charts.LoadOrStore(r, sync.OnceValues(func() (verdict, error) {
		chart, err := helm.DeployedChart(ctx, m.env, r.helmRelease())
		if chart == nil {
			return verdict{}, err
		}
		return verdict{chart.Name + " " + chart.Version, chart.Declares(m.key), chart.WasGiven(m.key)}, nil
	}))
	return ask.(func() (verdict, error))()
}

func (m *removal) stillDeclared(ctx context.Context, r *release) error {
	if m.blocksUpgrade(r) {
		return nil
	}
	deployed, err := m.deployed(ctx, r)
	if err != nil || !deployed.declares {
		return err
	}
	return &runner.Pending{
		Reason: fmt.Sprintf(
			"%s is still in use: the chart deployed for %s (%s) declares it",
			m.key,
			r.subject,
			deployed.chart,
		),
		Remedy: "let the release upgrade to a chart without that key, then run again; " +
			"if the upgrade fails because of the key, remove it by hand",
		Code: CodeInUse,
	}
}

// blocksUpgrade tells that Flux cannot upgrade a release because the new chart's schema forbids the key.
// Waiting for that upgrade would be waiting for ever. The wordings are those of Helm's two schema libraries.
func (m *removal) blocksUpgrade(r *release) bool {
	key := regexp.QuoteMeta(m.key)
	return slices.ContainsFunc(r.Status.Conditions, func(c condition) bool {
		return c.Status == "False" && regexp.MustCompile(
			`\(root\): Additional property `+key+` is not allowed|- `+key+`: False always fails|`+
				`at '': additional properties [^\n]*'`+key+`'[^\n]* not allowed|at '/`+key+`': false schema`,
		).MatchString(c.Message)
	})
}

// preserved is pending while Helm carries the key over from revision to revision, though no source sets it any more.
func (m *removal) preserved(ctx context.Context, r *release) runner.Change {
	if !r.Spec.Upgrade.PreserveValues {
		return runner.Change{}
	}
	deployed, err := m.deployed(ctx, r)
	if err == nil && deployed.given && !deployed.declares {
		err = &runner.Pending{
			Reason: fmt.Sprintf("it has upgrade.preserveValues, so Helm keeps %s from earlier revisions", m.key),
			Remedy: preserveRemedy, Code: runner.CodeUndone,
		}
	}
	if err == nil {
		return runner.Change{}
	}
	return runner.Block(r.subject, err)
}

// show quotes a removed value only if it could be the name of a Kubernetes object; anything else may be a secret.
func show(value any) string {
	switch v := value.(type) {
	case string:
		if v == "" || len(validation.IsDNS1123Subdomain(v)) == 0 {
			return strconv.Quote(v)
		}
	case nil:
		return "null"
	}
	return "(not a name, so not shown)"
}
