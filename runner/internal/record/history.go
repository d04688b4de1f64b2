package record

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/cozystack/cozymigrate/runner"
)

// The states of a revision that matter here.
const (
	Deployed     = "deployed"
	Uninstalling = "uninstalling"
	Uninstalled  = "uninstalled"
)

// Release names a Helm release.
type Release struct{ Namespace, Name string }

func (r Release) String() string { return r.Namespace + "/" + r.Name }

// Subject names the release in a plan. It is no HelmRelease, which is Flux's object.
func (r Release) Subject() runner.Subject {
	return runner.Subject{Kind: "Release", Namespace: r.Namespace, Name: r.Name}
}

// Compare orders releases by namespace and name.
func (r Release) Compare(other Release) int {
	return cmp.Or(cmp.Compare(r.Namespace, other.Namespace), cmp.Compare(r.Name, other.Name))
}

// OwnerOf returns the release that an object's annotations name, or the zero Release.
func OwnerOf(object metav1.Object) Release {
	annotations := object.GetAnnotations()
	if annotations[NameAnnotation] == "" {
		return Release{}
	}
	return Release{Namespace: annotations[NamespaceAnnotation], Name: annotations[NameAnnotation]}
}

// Revision is what the metadata of a record's Secret says.
type Revision struct {
	Secret  string
	Number  int
	Status  string
	Created time.Time
	// ByFlux says that helm-controller wrote the record.
	ByFlux bool
}

func revisionOf(secret metav1.Object) Revision {
	number, _ := strconv.Atoi(secret.GetLabels()["version"]) // one without a number counts as the oldest
	return Revision{
		Secret: secret.GetName(), Number: number, Status: secret.GetLabels()["status"],
		Created: secret.GetCreationTimestamp().Time,
		ByFlux: slices.ContainsFunc(secret.GetManagedFields(), func(entry metav1.ManagedFieldsEntry) bool {
			return entry.Manager == "helm-controller"
		}),
	}
}

// History is the revisions of one release, oldest first. There is at least one.
type History struct {
	// Release has the namespace that the records are stored in.
	Release
	Revisions []Revision
}

// Newest is the revision that an uninstall reads.
func (h *History) Newest() Revision { return h.Revisions[len(h.Revisions)-1] }

// Current is the revision that an upgrade reads: the newest that is deployed. With none, what the latest attempt
// installed may be running, so it is the newest that is not uninstalled.
func (h *History) Current() (revision Revision, found bool) {
	for _, candidate := range slices.Backward(h.Revisions) {
		if candidate.Status == Deployed {
			return candidate, true
		}
		if !found && candidate.Status != Uninstalled {
			revision, found = candidate, true
		}
	}
	return revision, found
}

// InUse lists the revisions that an upgrade, an uninstall or the rollback of a failed upgrade would read.
func (h *History) InUse() []Reading {
	newest := h.Newest()
	if newest.Status == Uninstalled {
		return nil
	}
	readings := []Reading{{History: h, Revision: newest}}
	if current, _ := h.Current(); current != newest {
		readings = append(readings, Reading{History: h, Revision: current})
	}
	return readings
}

// Locked tells that Helm is at work on the release, or was killed at it.
// The status "uninstalling" is no lock: it is what an uninstall leaves when it fails on a record that needs repair.
func (h *History) Locked() bool { return isPending(h.Newest().Status) }

func isPending(status string) bool { return strings.HasPrefix(status, "pending-") }

func (r Revision) compare(other Revision) int { return cmp.Compare(r.Number, other.Number) }
