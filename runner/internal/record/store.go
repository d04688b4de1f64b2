package record

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/metadata"

	"github.com/cozystack/cozymigrate/internal/kube"
	"github.com/cozystack/cozymigrate/runner"
)

const (
	dataKey   = "release"
	ownerHelm = "owner=helm"
)

// CodeUnreadable is the pending code for a record that is damaged or too large.
const CodeUnreadable runner.Code = "UnreadableRecord"

// Store is the records of one cluster.
type Store struct {
	env *runner.Env
	// Metadata lists objects without their contents.
	Metadata metadata.Interface
}

// NewStore makes no request.
func NewStore(env *runner.Env) (*Store, error) {
	client, err := metadata.NewForConfig(env.Config)
	if err != nil {
		return nil, err
	}
	return &Store{env: env, Metadata: client}, nil
}

// List returns the histories of releases, in order, and fetches no record. An empty namespace or name matches all.
func (s *Store) List(ctx context.Context, match Release) ([]*History, error) {
	selector := ownerHelm
	if match.Name != "" {
		selector += ",name=" + match.Name
	}
	if len(validation.IsValidLabelValue(match.Name)) > 0 ||
		match.Namespace != "" && len(validation.IsDNS1123Label(match.Namespace)) > 0 {
		return nil, nil // Helm cannot have stored a release under such names
	}
	histories := map[Release]*History{}
	secrets := s.Metadata.Resource(corev1.SchemeGroupVersion.WithResource("secrets")).Namespace(match.Namespace)
	options := metav1.ListOptions{LabelSelector: selector}
	err := kube.Each(ctx, secrets.List, options, func(secret *metav1.PartialObjectMetadata) error {
		release := Release{Namespace: secret.Namespace, Name: secret.Labels["name"]}
		if release.Name == "" {
			return nil // Helm finds no release by it
		}
		if histories[release] == nil {
			histories[release] = &History{Release: release}
		}
		histories[release].Revisions = append(histories[release].Revisions, revisionOf(secret))
		return nil
	})
	if err != nil {
		return nil, fmt.Errorf("listing Helm's release records: %w", err)
	}
	for _, history := range histories {
		slices.SortStableFunc(history.Revisions, func(a, b Revision) int { return cmp.Compare(a.Number, b.Number) })
	}
	return slices.SortedFunc(maps.Values(histories), func(a, b *History) int { return a.Compare(b.Release) }), nil
}

// History returns the history that is stored under a namespace and name, or nil.
func (s *Store) History(ctx context.Context, release Release) (*History, error) {
	if release.Namespace == "" || release.Name == "" {
		return nil, nil
	}
	histories, err := s.List(ctx, release)
	if err != nil || len(histories) == 0 {
		return nil, err
	}
	return histories[0], nil
}

// Read fetches one record. One that cannot be decoded, or has gone since it was listed, is a *runner.Pending.
func (s *Store) Read(ctx context.Context, history *History, revision Revision) (*Record, error) {
	_, record, err := s.read(ctx, history, revision)
	return record, err
}

func (s *Store) read(ctx context.Context, history *History, revision Revision) (*corev1.Secret, *Record, error) {
	secret, err := s.env.Client.CoreV1().Secrets(history.Namespace).Get(ctx, revision.Secret, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil, nil, &runner.Pending{
			Code:   runner.CodeChanging,
			Reason: fmt.Sprintf("Helm's record Secret/%s/%s has just been deleted", history.Namespace, revision.Secret),
			Remedy: "run again when Helm has finished",
		}
	}
	if err != nil {
		return nil, nil, fmt.Errorf("reading Helm's record Secret/%s/%s: %w", history.Namespace, revision.Secret, err)
	}
	record, err := Decode(secret.Data[dataKey])
	return secret, record, history.Unreadable(revision, err)
}

// Unreadable words an error of the codec as a *runner.Pending about a revision. It returns nil for nil.
func (h *History) Unreadable(revision Revision, err error) error {
	if failed, ok := errors.AsType[editError](err); ok {
		return failed.error
	}
	if err == nil {
		return nil
	}
	remedy := "delete that Secret, which only a rollback to it would read"
	if current, _ := h.Current(); revision == current || revision == h.Newest() {
		remedy = "upgrade the release, so that Helm writes a new record; " +
			"if Helm cannot read this one either, restore the Secret from a backup, or delete it and install over it"
	}
	return &runner.Pending{
		Code: CodeUnreadable, Remedy: remedy,
		Reason: fmt.Sprintf("Helm's record Secret/%s/%s cannot be used: %v", h.Namespace, revision.Secret, err),
	}
}
