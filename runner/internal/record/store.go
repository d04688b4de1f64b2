package record

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/metadata"

	"github.com/cozystack/cozymigrate/internal/kube"
	"github.com/cozystack/cozymigrate/runner"
)

const (
	dataKey   = "release"
	ownerHelm = "owner=helm"
	// readers is how many records are fetched or decoded at once.
	readers = 4
)

// Label selectors for the records that ReadAll fetches by the page.
const (
	AllStatuses  = "name"
	OnlyDeployed = "status=" + Deployed
)

// CodeUnreadable is the pending code for a record that is damaged or too large.
const CodeUnreadable runner.Code = "UnreadableRecord"

// Store is the records of one cluster, for the length of one plan.
type Store struct {
	env *runner.Env
	// Metadata lists objects without their contents.
	Metadata metadata.Interface

	flux fluxIndex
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
		slices.SortStableFunc(history.Revisions, Revision.compare)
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

// Read fetches one record and lends it to use, which must make no request. A record that cannot be decoded, that
// use finds fault with, or that has gone since it was listed, is a *runner.Pending.
func (s *Store) Read(ctx context.Context, history *History, revision Revision, use func(*Record) error) error {
	secret, err := s.secret(ctx, history, revision)
	if err != nil {
		return err
	}
	if secret == nil {
		return &runner.Pending{
			Code:   runner.CodeChanging,
			Reason: fmt.Sprintf("Helm's record %s has just been deleted", history.secretOf(revision)),
			Remedy: "run again when Helm has finished",
		}
	}
	return history.lend(ctx, revision, secret, use)
}

func (s *Store) secret(ctx context.Context, history *History, revision Revision) (*corev1.Secret, error) {
	secret, err := kube.Get(ctx, s.env.Client.CoreV1().Secrets(history.Namespace).Get, revision.Secret)
	if err != nil {
		return nil, fmt.Errorf("reading Helm's record %s: %w", history.secretOf(revision), err)
	}
	return secret, nil
}

// A Reading is one revision of a release to read.
type Reading struct {
	History  *History
	Revision Revision
}

// ReadAll is Read for many records across the cluster. It calls use, and failed with each *runner.Pending, from
// several goroutines. Records that match paged are fetched by the page, and the others singly.
func (s *Store) ReadAll(
	ctx context.Context, wanted []Reading, paged string,
	use func(Reading, *Record) error, failed func(Reading, *runner.Pending),
) error {
	left := make(map[types.NamespacedName]Reading, len(wanted))
	for _, reading := range wanted {
		left[types.NamespacedName{Namespace: reading.History.Namespace, Name: reading.Revision.Secret}] = reading
	}
	workers, ctx := errgroup.WithContext(ctx)
	workers.SetLimit(readers)
	start := func(reading Reading, secret *corev1.Secret) {
		workers.Go(func() (err error) {
			lent := func(record *Record) error { return use(reading, record) }
			if secret != nil {
				err = reading.History.lend(ctx, reading.Revision, secret, lent)
			} else {
				err = s.Read(ctx, reading.History, reading.Revision, lent)
			}
			if pending, ok := errors.AsType[*runner.Pending](err); ok {
				failed(reading, pending)
				return nil
			}
			return err
		})
	}

	options := metav1.ListOptions{LabelSelector: ownerHelm + "," + paged}
	err := kube.Each(ctx, s.env.Client.CoreV1().Secrets("").List, options, func(secret *corev1.Secret) error {
		name := types.NamespacedName{Namespace: secret.Namespace, Name: secret.Name}
		if reading, found := left[name]; found {
			delete(left, name)
			start(reading, secret)
		}
		return nil
	})
	if err != nil {
		return errors.Join(workers.Wait(), fmt.Errorf("listing Helm's release records: %w", err))
	}
	for _, reading := range left {
		start(reading, nil)
	}
	return workers.Wait()
}

// Locate finds the history of the release that installs into a namespace. Flux can store it in another.
// It returns nil if there is none.
func (s *Store) Locate(ctx context.Context, release Release) (*History, error) {
	installsThere := func(history *History) (matches bool, err error) {
		err = s.Read(ctx, history, history.Newest(), func(record *Record) error {
			matches = record.Namespace == release.Namespace
			return nil
		})
		return matches, err
	}
	usual, err := s.History(ctx, release)
	if err != nil {
		return nil, err
	}
	if usual != nil {
		matches, err := installsThere(usual)
		if _, unreadable := errors.AsType[*runner.Pending](err); matches || unreadable {
			return usual, nil // whoever reads it next says what is wrong with it
		}
		if err != nil {
			return nil, err
		}
	}

	namesakes, err := s.List(ctx, Release{Name: release.Name})
	if err != nil {
		return nil, err
	}
	var unknown error
	for _, history := range namesakes {
		matches, err := installsThere(history)
		if matches {
			return history, nil
		}
		if err != nil {
			unknown = err
		}
	}
	return nil, unknown
}

// Unsupported returns a pending change for each release of HELM_DRIVER=configmap, whose records are not read here.
func (s *Store) Unsupported(ctx context.Context) ([]runner.Change, error) {
	found := map[Release]bool{}
	configMaps := s.Metadata.Resource(corev1.SchemeGroupVersion.WithResource("configmaps"))
	options := metav1.ListOptions{LabelSelector: ownerHelm + ",name,version,status"}
	err := kube.Each(ctx, configMaps.List, options, func(record *metav1.PartialObjectMetadata) error {
		found[Release{Namespace: record.Namespace, Name: record.Labels["name"]}] = true
		return nil
	})
	if err != nil {
		return nil, fmt.Errorf("looking for Helm's records in ConfigMaps: %w", err)
	}
	var changes []runner.Change
	for _, release := range slices.SortedFunc(maps.Keys(found), Release.Compare) {
		changes = append(changes, runner.Block(release.Subject(), &runner.Pending{
			Code: CodeUnreadable, Reason: "Helm keeps its records in ConfigMaps, and only those in Secrets are read",
			Remedy: "look through `helm get manifest` yourself",
		}))
	}
	return changes, nil
}

// InConfigMaps tells whether a release has records of HELM_DRIVER=configmap.
func (s *Store) InConfigMaps(ctx context.Context, release Release) (found bool, err error) {
	if len(validation.IsDNS1123Label(release.Namespace)) > 0 {
		return false, nil // Helm cannot have stored a release there
	}
	configMaps := s.Metadata.Resource(corev1.SchemeGroupVersion.WithResource("configmaps")).Namespace(release.Namespace)
	options := metav1.ListOptions{LabelSelector: ownerHelm + ",name,version,status"}
	err = kube.Each(ctx, configMaps.List, options, func(record *metav1.PartialObjectMetadata) error {
		found = found || record.Labels["name"] == release.Name
		return nil
	})
	if err != nil {
		return false, fmt.Errorf("looking for Helm's records in ConfigMaps: %w", err)
	}
	return found, nil
}

// lend decodes a record for use, and words what goes wrong as a *runner.Pending.
func (h *History) lend(ctx context.Context, revision Revision, secret *corev1.Secret, use func(*Record) error) error {
	record, done, err := open(ctx, secret.Data[dataKey])
	if err == nil {
		defer done()
		err = use(record)
	}
	if other, ok := errors.AsType[passThrough](err); ok {
		return other.error
	}
	if err == nil {
		return nil
	}
	remedy := "delete that Secret, which only a rollback to it would read"
	if current, _ := h.Current(); revision == current || revision == h.Newest() {
		remedy = "upgrade the release, so that Helm writes a new record; " +
			"if Helm cannot read this one either, restore the Secret from a backup, or delete it and install again"
	}
	return &runner.Pending{
		Code: CodeUnreadable, Remedy: remedy,
		Reason: fmt.Sprintf("Helm's record %s cannot be used: %v", h.secretOf(revision), err),
	}
}

func (h *History) secretOf(revision Revision) runner.Subject {
	return runner.Subject{Kind: "Secret", Namespace: h.Namespace, Name: revision.Secret}
}
