package storageversion

import (
	"context"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/version"

	"github.com/cozystack/cozymigrate/internal/kube"
	"github.com/cozystack/cozymigrate/runner"
)

const (
	definitionsPath = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
	// definitionsPerPage is small because one schema can take a megabyte.
	definitionsPerPage = 10

	lingeringKey = kube.Prefix + "managed-fields"
)

// definition is a CustomResourceDefinition without its schemas.
type definition struct {
	Metadata struct {
		Name              string
		UID               types.UID
		ResourceVersion   string
		Generation        int64
		DeletionTimestamp *metav1.Time
		Annotations       notes
		ManagedFields     []metav1.ManagedFieldsEntry
	}
	Spec struct {
		Group    string
		Names    struct{ Plural, Kind string }
		Versions []struct {
			Name            string
			Served, Storage bool
		}
		Conversion struct{ Strategy string }
	}
	Status struct {
		definitionStatus
		Conditions []condition
	}
}

type definitionStatus struct {
	StoredVersions []string `json:"storedVersions"`
}

// notes are this package's annotations. The others are not kept: one of them can be a copy of the whole CRD.
type notes struct{ progress, lingering, acceptLoss string }

func (n *notes) UnmarshalJSON(data []byte) error {
	var all map[string]string
	err := json.Unmarshal(data, &all)
	*n = notes{all[progressKey], all[lingeringKey], all[acceptLossKey]}
	return err
}

// lingering is the note that managedFields still name versions which were served when the objects were rewritten.
type lingering struct {
	Format   int      `json:"format"`
	Versions []string `json:"versions"`
}

func (d *definition) path() string { return definitionsPath + "/" + d.Metadata.Name }

func (d *definition) hasWebhook() bool { return d.Spec.Conversion.Strategy == "Webhook" }

// usable tells that the definition is being served, and is not on its way out.
func (d *definition) usable() bool {
	return d.Metadata.DeletionTimestamp == nil && holds(d.Status.Conditions, "Established")
}

func (d *definition) storage() string {
	for _, v := range d.Spec.Versions {
		if v.Storage {
			return v.Name
		}
	}
	return ""
}

// served lists the served versions, the most mature first.
func (d *definition) served() (names []string) {
	for _, v := range d.Spec.Versions {
		if v.Served {
			names = append(names, v.Name)
		}
	}
	slices.SortFunc(names, func(a, b string) int { return version.CompareKubeAwareVersionStrings(b, a) })
	return names
}

// retired tells a version that nothing can use any more.
func (d *definition) retired(version string) bool {
	return version != d.storage() && !slices.Contains(d.served(), version)
}

// oldVersions are those that objects may be stored in, besides the current one.
func (d *definition) oldVersions() []string {
	return slices.DeleteFunc(slices.Clone(d.Status.StoredVersions), func(v string) bool { return v == d.storage() })
}

func (d *definition) lingering() []string {
	var note lingering
	if json.Unmarshal([]byte(d.Metadata.Annotations.lingering), &note) != nil || note.Format != format {
		return nil
	}
	return note.Versions
}

// hasRetiredFields tells that managedFields may name a retired version. A note that cannot be read counts.
func (d *definition) hasRetiredFields() bool {
	versions := d.lingering()
	return slices.ContainsFunc(versions, d.retired) || len(versions) == 0 && d.Metadata.Annotations.lingering != ""
}

func (d *definition) needsPass() bool {
	return len(d.oldVersions()) > 0 || d.hasRetiredFields() || d.Metadata.Annotations.progress != ""
}

// hash is the storageVersionHash that discovery shows when version is the storage version.
func (d *definition) hash(version string) string {
	sum := sha256.Sum256([]byte(d.Spec.Group + "/" + version + "/" + d.Spec.Names.Kind))
	return base64.StdEncoding.EncodeToString(sum[:8])
}

func (d *definition) resource() resource {
	r := resource{
		GroupResource: schema.GroupResource{Group: d.Spec.Group, Resource: d.Spec.Names.Plural},
		hash:          d.hash(d.storage()), crd: d,
	}
	if served := d.served(); slices.Contains(served, d.storage()) {
		r.version = d.storage() // any other version would cost a conversion there and back
	} else if len(served) > 0 {
		r.version = served[0]
	}
	return r
}

// annotate sets one note, or with nil removes it.
func (d *definition) annotate(ctx context.Context, a api, key string, value *string) error {
	change := patch[none, none]{Metadata: metadataPatch{Annotations: map[string]*string{key: value}}}
	if err := change.send(ctx, a, d.path()); err != nil && !kube.IsGone(err, d.Metadata.Name) {
		return writeError("annotating the CRD", err)
	}
	return nil
}

// trim leaves only the storage version in storedVersions, provided that the CRD is still exactly d.
func (d *definition) trim(ctx context.Context, a api) error {
	if len(d.oldVersions()) == 0 {
		return nil
	}
	change := patch[none, definitionStatus]{
		Metadata: metadataPatch{ResourceVersion: d.Metadata.ResourceVersion},
		Status:   &definitionStatus{[]string{d.storage()}},
	}
	if err := change.send(ctx, a, d.path()); err != nil {
		return writeError("trimming storedVersions", err)
	}
	return nil
}

func writeError(doing string, err error) error {
	if kube.IsRefusal(err) {
		return &runner.Pending{
			Code:   runner.CodeRefused,
			Reason: fmt.Sprintf("%s: %v", doing, err),
			Remedy: "have admission allow this update of the CRD, then run again",
		}
	}
	return fmt.Errorf("%s: %w", doing, err)
}
