package storageversion

import (
	"context"
	"fmt"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/util/retry"

	"github.com/cozystack/cozymigrate/internal/kube"
	"github.com/cozystack/cozymigrate/internal/text"
)

const (
	migrationGroup = "migration.k8s.io"
	migrationAPI   = migrationGroup + "/v1alpha1"
	migrationsPath = "/apis/" + migrationAPI + "/storageversionmigrations"

	// ownLabel marks the migrations that this package created, and so may delete.
	ownLabel = kube.Prefix + "generated"

	running   = "Running"
	succeeded = "Succeeded"
	failed    = "Failed"

	objectsRefused = "ObjectsRefused"
)

// migration is a StorageVersionMigration.
type migration struct {
	metav1.TypeMeta
	Metadata metav1.ObjectMeta `json:"metadata"`
	Spec     struct {
		Resource resourceRef `json:"resource"`
	} `json:"spec"`
	Status migrationStatus `json:"status,omitzero"`
}

type resourceRef struct {
	Group    string `json:"group,omitempty"`
	Version  string `json:"version,omitempty"`
	Resource string `json:"resource,omitempty"`
}

type migrationPosition struct {
	ContinueToken *string `json:"continueToken"`
}

type migrationStatus struct {
	Conditions []condition `json:"conditions"`
}

type condition struct {
	Type           string                 `json:"type"`
	Status         metav1.ConditionStatus `json:"status"`
	LastUpdateTime metav1.Time            `json:"lastUpdateTime,omitzero"`
	Reason         string                 `json:"reason,omitempty"`
	Message        string                 `json:"message,omitempty"`
}

func holds(conditions []condition, conditionType string) bool {
	return slices.ContainsFunc(conditions, func(c condition) bool {
		return c.Type == conditionType && c.Status == metav1.ConditionTrue
	})
}

func createMigration(ctx context.Context, a api, r resource) (*migration, error) {
	m := &migration{
		TypeMeta: metav1.TypeMeta{APIVersion: migrationAPI, Kind: "StorageVersionMigration"},
		Metadata: metav1.ObjectMeta{GenerateName: r.String() + "-", Labels: map[string]string{ownLabel: "true"}},
	}
	m.Spec.Resource = resourceRef{r.Group, r.version, r.Resource}
	m, err := create(ctx, a, migrationsPath, m)
	if err != nil {
		return nil, fmt.Errorf("creating a StorageVersionMigration: %w", err)
	}
	return m, nil
}

func (m *migration) path() string { return migrationsPath + "/" + m.Metadata.Name }

func (m *migration) resource() schema.GroupResource {
	return schema.GroupResource{Group: m.Spec.Resource.Group, Resource: m.Spec.Resource.Resource}
}

func (m *migration) open() bool {
	return !holds(m.Status.Conditions, succeeded) && !holds(m.Status.Conditions, failed)
}

// leftRefusals tells that the latest of a resource's finished migrations could not rewrite some objects.
func leftRefusals(migrations []*migration) (refused bool) {
	var latest time.Time
	for _, m := range migrations {
		for _, c := range m.Status.Conditions {
			switch at := c.LastUpdateTime.Time; {
			case c.Type != succeeded && c.Reason != objectsRefused:
			case m.own(): // each pass deletes the earlier ones, so this is the latest
				return c.Type == failed
			case at.After(latest) || at.Equal(latest) && c.Type == failed:
				latest, refused = at, c.Type == failed
			}
		}
	}
	return refused
}

func (m *migration) own() bool { return m.Metadata.Labels[ownLabel] == "true" }

// saved returns the progress annotation, unless it was only copied from another migration, as a status cannot be.
func (m *migration) saved() string {
	if len(m.Status.Conditions) == 0 {
		return ""
	}
	return m.Metadata.Annotations[progressKey]
}

// save records progress, or with nil removes it.
func (m *migration) save(ctx context.Context, a api, p *progress) error {
	change := patch[migrationPosition, none]{Spec: &migrationPosition{}}
	change.Metadata.Annotations = map[string]*string{progressKey: nil}
	if p != nil {
		change.Metadata.Annotations[progressKey] = encode(*p)
		if p.Token != "" {
			change.Spec.ContinueToken = &p.Token
		}
	}
	return m.update(ctx, a, func(live *migration) error {
		if p == nil && live.Metadata.Annotations[progressKey] == "" {
			return nil
		}
		change.Metadata.ResourceVersion = live.Metadata.ResourceVersion
		return change.send(ctx, a, m.path())
	})
}

// mark makes one of running, succeeded and failed the migration's state.
func (m *migration) mark(ctx context.Context, a api, state, reason, message string) error {
	return m.update(ctx, a, func(live *migration) error {
		conditions := slices.DeleteFunc(live.Status.Conditions, func(c condition) bool {
			return c.Type == running || c.Type == succeeded || c.Type == failed
		})
		now := condition{state, metav1.ConditionTrue, metav1.Now(), reason, text.Clean(message, 2000)}
		return patch[none, migrationStatus]{
			Metadata: metadataPatch{ResourceVersion: live.Metadata.ResourceVersion},
			Status:   &migrationStatus{append(conditions, now)},
		}.send(ctx, a, m.path())
	})
}

// update calls write, unless the migration has since been finished, deleted or made into another request.
func (m *migration) update(ctx context.Context, a api, write func(live *migration) error) error {
	err := retry.RetryOnConflict(kube.Conflicts, func() error {
		live, err := get[migration](ctx, a, m.path())
		if err != nil || live.Metadata.UID != m.Metadata.UID || live.resource() != m.resource() || !live.open() {
			return err
		}
		return write(live)
	})
	return m.wrap("updating", err)
}

func (m *migration) delete(ctx context.Context, a api) error {
	return m.wrap("deleting", a.rest.Delete().AbsPath(m.path()).Do(ctx).Error())
}

func (m *migration) wrap(doing string, err error) error {
	if err == nil || kube.IsGone(err, m.Metadata.Name) {
		return nil
	}
	return fmt.Errorf("%s StorageVersionMigration %s: %w", doing, m.Metadata.Name, err)
}
