package flux

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"sync"

	"k8s.io/apimachinery/pkg/runtime"

	"github.com/cozystack/cozymigrate/runner"
	"github.com/cozystack/cozymigrate/runner/helm"
)

// release is the little that a plan keeps of a HelmRelease. Flux's own type would link in controller-runtime.
type release struct {
	subject runner.Subject
	change  runner.Change

	Spec struct {
		ReleaseName      string      `json:"releaseName"`
		TargetNamespace  string      `json:"targetNamespace"`
		StorageNamespace string      `json:"storageNamespace"`
		ValuesFrom       []reference `json:"valuesFrom"`
		Upgrade          struct {
			PreserveValues bool `json:"preserveValues"`
		} `json:"upgrade"`
	}
	Status struct {
		StorageNamespace string `json:"storageNamespace"`
		History          []struct {
			Name string `json:"name"`
		} `json:"history"`
		Conditions []condition `json:"conditions"`
	}
}

type condition struct {
	Status  string `json:"status"`
	Message string `json:"message"`
}

// reference is an entry of valuesFrom.
type reference struct {
	Kind       string `json:"kind"`
	Name       string `json:"name"`
	ValuesKey  string `json:"valuesKey"`
	TargetPath string `json:"targetPath"`
	Optional   bool   `json:"optional"`
}

// key is the data key that Flux reads.
func (r reference) key() string { return cmp.Or(r.ValuesKey, "values.yaml") }

func newRelease(object *runner.Object) (*release, error) {
	r := &release{subject: object.Subject()}
	for field, into := range map[string]any{"spec": &r.Spec, "status": &r.Status} {
		from, _ := object.Object[field].(map[string]any) // A missing field leaves its part empty.
		if err := runtime.DefaultUnstructuredConverter.FromUnstructured(from, into); err != nil {
			return nil, fmt.Errorf("%s: %w", r.subject, err)
		}
	}
	return r, nil
}

func (r *release) subjectOf(ref reference) runner.Subject {
	return runner.Subject{Kind: ref.Kind, Namespace: r.subject.Namespace, Name: ref.Name}
}

// helmRelease is the Helm release that Flux makes of it.
func (r *release) helmRelease() helm.Release {
	namespace := cmp.Or(r.Status.StorageNamespace, r.Spec.StorageNamespace, r.subject.Namespace)
	if len(r.Status.History) > 0 {
		return helm.Release{Namespace: namespace, Name: r.Status.History[0].Name}
	}
	name := r.subject.Name
	if r.Spec.TargetNamespace != "" {
		name = r.Spec.TargetNamespace + "-" + name
	}
	if name = cmp.Or(r.Spec.ReleaseName, name); len(name) > 53 {
		name = fmt.Sprintf("%.40s-%.6x", name, sha256.Sum256([]byte(name)))
	}
	return helm.Release{Namespace: namespace, Name: name}
}

const preserveRemedy = "set spec.upgrade.preserveValues to false until the release has upgraded once"

// warn names what keeps a change to a release's values from taking effect.
func (r *release) warn(c *runner.Change) {
	if r.Spec.Upgrade.PreserveValues && c.Apply != nil {
		c.Warnings = append(c.Warnings,
			r.subject.String()+" has upgrade.preserveValues, so Helm keeps any value that is removed; "+preserveRemedy)
	}
}

// otherReleases finds out which sources the unselected releases read. It lists them only if it is asked.
type otherReleases struct {
	env       *runner.Env
	namespace string
	selected  []*release

	once    sync.Once
	readers map[runner.Subject]runner.Subject
	err     error
}

// needing is pending if an unselected release reads a source.
func (o *otherReleases) needing(ctx context.Context, s *source) error {
	o.once.Do(func() { o.err = o.list(ctx) })
	if reader, shared := o.readers[s.Subject]; shared && o.err == nil {
		return &runner.Pending{
			Reason: fmt.Sprintf("it needs a change, but %s, which the migration is not for, reads it too", reader),
			Remedy: "give each release a source of its own, or make the change by hand", Code: CodeInUse,
		}
	}
	return o.err
}

func (o *otherReleases) list(ctx context.Context) error {
	selected := map[runner.Subject]bool{}
	for _, r := range o.selected {
		selected[r.subject] = true
	}
	o.readers = map[runner.Subject]runner.Subject{}
	for object, err := range o.env.Each(ctx, helmReleases, o.namespace, "") {
		if err != nil {
			return err
		}
		if selected[object.Subject()] {
			continue
		}
		r, err := newRelease(object)
		if err != nil {
			return err
		}
		for _, ref := range r.Spec.ValuesFrom {
			o.readers[r.subjectOf(ref)] = r.subject
		}
	}
	return nil
}
