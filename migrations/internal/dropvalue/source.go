package dropvalue

import (
	"context"
	"fmt"
	"reflect"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/cozystack/cozymigrate/internal/values"
	"github.com/cozystack/cozymigrate/migrations/internal/flux"
	"github.com/cozystack/cozymigrate/runner"
)

// platformValues is the Secret that the platform shares among all apps.
const platformValues = "cozystack-values"

// source is a Secret or ConfigMap, and how the releases read it.
type source struct {
	runner.Subject
	readers []*flux.Release
	refs    []flux.Reference
}

// sources lists the objects that are read as values documents.
func (p *planner) sources(releases []*flux.Release) []*source {
	var all []*source
	index := map[runner.Subject]*source{}
	for _, release := range releases {
		for _, ref := range release.Spec.ValuesFrom {
			subject := ref.Subject(release.Object.GetNamespace())
			if ref.Name == platformValues || p.targets(ref) {
				continue
			}
			if index[subject] == nil {
				index[subject] = &source{Subject: subject}
				all = append(all, index[subject])
			}
			s := index[subject]
			s.readers, s.refs = append(s.readers, release), append(s.refs, ref)
		}
	}
	return slices.DeleteFunc(all, func(s *source) bool { return len(s.documentKeys()) == 0 })
}

func (s *source) documentKeys() (keys []string) {
	for _, ref := range s.refs {
		if ref.TargetPath == "" && !slices.Contains(keys, ref.Key()) {
			keys = append(keys, ref.Key())
		}
	}
	return keys
}

func (s *source) read(ctx context.Context, env *runner.Env) (*runner.Object, error) {
	if len(validation.IsDNS1123Subdomain(s.Name)) > 0 {
		return nil, nil // no object has such a name
	}
	return env.Get(ctx, corev1.SchemeGroupVersion.WithResource(strings.ToLower(s.Kind)+"s"), s.Namespace, s.Name)
}

// sourceChange edits all of a source's documents in one write, or none of them.
func (p *planner) sourceChange(ctx context.Context, s *source) runner.Change {
	object, err := s.read(ctx, p.env)
	if err != nil {
		return runner.Change{Subject: s.Subject, Err: err}
	}
	var removed, absent []string
	var edits []runner.Edit
	for _, dataKey := range s.documentKeys() {
		if !hasKey(object, dataKey) {
			if slices.ContainsFunc(s.refs, func(ref flux.Reference) bool { return ref.Key() == dataKey && !ref.Optional }) {
				return s.pending(fmt.Sprintf("%s needs its key %q, but the object or the key is missing", s.readers[0].Object.Subject(), dataKey),
					"create it, or mark the valuesFrom entry optional")
			}
			absent = append(absent, dataKey)
			continue
		}
		value, found, err := p.lookup(object, dataKey)
		if err != nil {
			return runner.Change{Subject: s.Subject, Err: err}
		}
		if !found {
			continue
		}
		if slices.ContainsFunc(s.refs, func(ref flux.Reference) bool { return ref.Key() == dataKey && ref.TargetPath != "" }) {
			return s.pending(fmt.Sprintf("key %q is also read as a single value, which an edit would change", dataKey), "give the two uses separate keys")
		}
		removed = append(removed, fmt.Sprintf("%s: %s from key %s", p.key, show(value), dataKey))
		edits = append(edits, p.remove(dataKey, value))
	}
	switch {
	case len(edits) > 0:
		return describe(object, object.Edit(edits...), removed, p.obstacle(s))
	case len(absent) > 0:
		return runner.Change{Subject: s.Subject, Action: "skipped: optional, and has no " + strings.Join(absent, " or ")}
	}
	return runner.Change{}
}

func (p *planner) lookup(object *runner.Object, dataKey string) (value any, found bool, err error) {
	err = runner.Document(dataKey, func(document []byte) (_ []byte, err error) {
		value, found, err = values.Lookup(document, p.key)
		return document, err
	})(&object.Unstructured)
	return value, found, err
}

func (p *planner) remove(dataKey string, planned any) runner.Edit {
	return runner.Document(dataKey, func(document []byte) ([]byte, error) {
		if value, found, err := values.Lookup(document, p.key); err != nil {
			return nil, err
		} else if found && !reflect.DeepEqual(value, planned) {
			return nil, &errChanged
		}
		return values.Remove(document, p.key)
	})
}

// obstacle says who still needs the key in a source.
func (p *planner) obstacle(s *source) error {
	foreign, err := p.foreign()
	if err != nil {
		return err
	}
	if other, shared := foreign[s.Subject]; shared {
		return &runner.Pending{
			Reason: fmt.Sprintf("it sets %s, but HelmRelease/%s/%s, which is no Kubernetes app, reads it too", p.key, s.Namespace, other),
			Remedy: "give the Kubernetes app a source of its own, or remove the key by hand",
		}
	}
	for _, reader := range s.readers {
		if err := p.inUse[reader](); err != nil {
			return err
		}
	}
	return nil
}

func (s *source) pending(reason, remedy string) runner.Change {
	return runner.Change{Subject: s.Subject, Err: &runner.Pending{Reason: reason, Remedy: remedy}}
}

func hasKey(object *runner.Object, dataKey string) bool {
	if object == nil {
		return false
	}
	_, found, _ := unstructured.NestedFieldNoCopy(object.Object, "data", dataKey) // data is always a mapping
	return found
}
