package flux

import (
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/cozystack/cozymigrate/runner"
)

// platformValues is the Secret that Cozystack shares among all apps.
const platformValues = "cozystack-values"

// source is a Secret or ConfigMap, and how the selected releases read it.
type source struct {
	runner.Subject
	readers []*release
	refs    []reference
	change  runner.Change
}

// sourcesOf lists the objects that are read as values documents.
func sourcesOf(releases []*release) []*source {
	var all []*source
	index := map[runner.Subject]*source{}
	for _, r := range releases {
		for _, ref := range r.Spec.ValuesFrom {
			if ref.Name == platformValues {
				continue
			}
			subject := r.subjectOf(ref)
			if index[subject] == nil {
				index[subject] = &source{Subject: subject}
				all = append(all, index[subject])
			}
			s := index[subject]
			if s.refs = append(s.refs, ref); !slices.Contains(s.readers, r) {
				s.readers = append(s.readers, r)
			}
		}
	}
	return slices.DeleteFunc(all, func(s *source) bool { return len(s.documentKeys()) == 0 })
}

func (s *source) documentKeys() (keys []string) {
	for _, ref := range s.refs {
		if ref.TargetPath == "" && !slices.Contains(keys, ref.key()) {
			keys = append(keys, ref.key())
		}
	}
	return keys
}

// plan edits all of a source's documents in one write, or none of them.
func (s *source) plan(ctx context.Context, env *runner.Env, edit editor, others *otherReleases) runner.Change {
	object, err := read(ctx, env, s.Subject)
	if err != nil {
		return runner.Block(s.Subject, err)
	}
	var present, absent []string
	for _, key := range s.documentKeys() {
		switch {
		case hasKey(object, key):
			present = append(present, key)
		case slices.ContainsFunc(s.refs, func(ref reference) bool { return ref.key() == key && !ref.Optional }):
			return runner.Block(s.Subject, &runner.Pending{
				Reason: fmt.Sprintf("%s needs its key %q, but the object or the key is missing", s.readers[0].subject, key),
				Remedy: "create it, or mark the valuesFrom entry optional", Code: runner.CodeBadData,
			})
		default:
			absent = append(absent, key)
		}
	}

	change := edit.documents(ctx, object, s, present)
	if change.Apply == nil && change.Err == nil && len(absent) > 0 {
		return runner.Skip(s.Subject, "optional, and has no "+strings.Join(absent, " or "))
	}
	if change.Apply == nil || change.Err != nil {
		return change
	}
	for _, r := range s.readers {
		r.warn(&change)
	}
	if change.Err = s.readAsSingleValue(change.Paths); change.Err == nil {
		change.Err = others.needing(ctx, s)
	}
	return change
}

// readAsSingleValue is pending if a document that would change is also the value of a targetPath.
func (s *source) readAsSingleValue(paths []string) error {
	for _, ref := range s.refs {
		changes := slices.Contains(paths, ".data."+ref.key()) || slices.Contains(paths, fmt.Sprintf(".data.%q", ref.key()))
		if ref.TargetPath != "" && changes {
			return &runner.Pending{
				Reason: fmt.Sprintf("key %q is also read as a single value, which an edit would change", ref.key()),
				Remedy: "give the two uses separate keys", Code: CodeInUse,
			}
		}
	}
	return nil
}

func read(ctx context.Context, env *runner.Env, s runner.Subject) (*runner.Object, error) {
	if len(validation.IsDNS1123Subdomain(s.Name)) > 0 {
		return nil, nil // No object has such a name.
	}
	return env.Get(ctx, corev1.SchemeGroupVersion.WithResource(strings.ToLower(s.Kind)+"s"), s.Namespace, s.Name)
}

func hasKey(object *runner.Object, key string) bool {
	if object == nil {
		return false
	}
	_, found, _ := unstructured.NestedFieldNoCopy(object.Object, "data", key) // Data is always a mapping.
	return found
}

// inspect calls look with the bytes under one key of a Secret or ConfigMap.
func inspect(object *runner.Object, key string, look func([]byte) error) error {
	unchanged := func(document []byte) ([]byte, error) { return document, look(document) }
	return runner.Document(key, unchanged)(&object.Unstructured)
}
