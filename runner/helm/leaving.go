package helm

import (
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/cozystack/cozymigrate/internal/kube"
	"github.com/cozystack/cozymigrate/runner/internal/record"
)

// Until the records of its old release are edited, an object says so itself. The journal cannot be in a record,
// since Helm drops the annotations of those.
const (
	// leavingLabel finds such objects. Its value is the version of this format.
	leavingLabel  = kube.Prefix + "leaving-release"
	leavingFormat = "1"
	// leavingAnnotation lists the releases as namespace/name, with commas between them.
	leavingAnnotation = kube.Prefix + "leaving-releases"
)

func leaving(object metav1.Object) []record.Release {
	var releases []record.Release
	for entry := range strings.SplitSeq(object.GetAnnotations()[leavingAnnotation], ",") {
		if namespace, name, _ := strings.Cut(entry, "/"); name != "" {
			releases = append(releases, record.Release{Namespace: namespace, Name: name})
		}
	}
	return releases
}

func setLeaving(object *unstructured.Unstructured, releases []record.Release) {
	if len(releases) == 0 {
		unstructured.RemoveNestedField(object.Object, "metadata", "labels", leavingLabel)
		unstructured.RemoveNestedField(object.Object, "metadata", "annotations", leavingAnnotation)
		return
	}
	var entries []string
	for _, release := range releases {
		entries = append(entries, release.String())
	}
	slices.Sort(entries)
	setEntry(object, "labels", leavingLabel, leavingFormat)
	setEntry(object, "annotations", leavingAnnotation, strings.Join(slices.Compact(entries), ","))
}

// setEntry sets one of an object's "labels" or "annotations".
func setEntry(object *unstructured.Unstructured, field, key, value string) {
	_ = unstructured.SetNestedField(object.Object, value, "metadata", field, key) // the server gives maps there
}
