package platform

import (
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"

	"github.com/cozystack/cozymigrate/internal/testbed"
)

// Widgets is a custom resource with the versions v1alpha1 and v1. Its objects live in the default namespace.
type Widgets struct {
	Cluster *testbed.Cluster
	Group   string
}

// OldWidgets creates count objects stored as v1alpha1, under a CRD that moved on to v1 an hour ago.
func OldWidgets(t testbed.T, c *testbed.Cluster, group string, count int) Widgets {
	t.Helper()
	w := Widgets{c, group}
	w.Store(t, "v1alpha1")
	w.Create(t, count, 0)
	w.Store(t, "v1")
	w.Age(t)
	return w
}

// Name is the CRD's name.
func (w Widgets) Name() string { return "widgets." + w.Group }

// Client reads and writes the objects at one version.
func (w Widgets) Client(version string) dynamic.ResourceInterface {
	return w.Cluster.Dynamic.Resource(schema.GroupVersionResource{Group: w.Group, Version: version, Resource: "widgets"}).
		Namespace("default")
}

// Store creates or updates the CRD with both versions served, and one of them stored.
func (w Widgets) Store(t testbed.T, version string) {
	t.Helper()
	w.Define(
		t,
		fmt.Sprintf("v1alpha1, served: true, storage: %t", version == "v1alpha1"),
		fmt.Sprintf("v1, served: true, storage: %t", version == "v1"),
	)
}

// Define creates or updates the CRD with versions such as "v1, served: true, storage: true".
func (w Widgets) Define(t testbed.T, versions ...string) {
	t.Helper()
	var entries []string
	for _, v := range versions {
		entries = append(
			entries,
			"{name: "+v+", schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}",
		)
	}
	w.Cluster.Applyf(t, `
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: %s}
spec: {group: %s, scope: Namespaced, names: {plural: widgets, kind: Widget}, versions: [%s]}`,
		w.Name(), w.Group, strings.Join(entries, ", "))
	for _, v := range versions {
		if name, served := strings.CutSuffix(strings.Split(v, ", storage")[0], ", served: true"); served {
			w.Cluster.Get(t, w.Group+"/"+name, "Widget", "default/wait-until-served")
		}
	}
}

// Create applies objects w-00000 and up at v1alpha1, each with 30 fields and so many bytes of padding.
func (w Widgets) Create(t testbed.T, count, padding int) {
	t.Helper()
	var writers errgroup.Group
	writers.SetLimit(16)
	for i := range count {
		writers.Go(func() error {
			obj := w.Object("v1alpha1", fmt.Sprintf("w-%05d", i), padding)
			_, err := w.Client("v1alpha1").Apply(t.Context(), obj.GetName(), obj, metav1.ApplyOptions{FieldManager: "author"})
			return err
		})
	}
	testbed.Must(t, writers.Wait())
}

// Object is a widget as Create makes it.
func (w Widgets) Object(version, name string, padding int) *unstructured.Unstructured {
	spec := map[string]any{"padding": strings.Repeat("x", padding)}
	for i := range 29 {
		spec[fmt.Sprintf("field%02d", i)] = fmt.Sprintf("value of %s", name)
	}
	return &unstructured.Unstructured{Object: map[string]any{
		"apiVersion": w.Group + "/" + version, "kind": "Widget", "metadata": map[string]any{"name": name}, "spec": spec,
	}}
}

// CRD reads the definition.
func (w Widgets) CRD(t testbed.T) *unstructured.Unstructured {
	t.Helper()
	return w.Cluster.Get(t, "apiextensions.k8s.io/v1", "CustomResourceDefinition", w.Name())
}

// PatchCRD sends a merge patch to the definition.
func (w Widgets) PatchCRD(t testbed.T, patch string, subresource ...string) {
	t.Helper()
	w.Cluster.Patch(t, "apiextensions.k8s.io/v1", "CustomResourceDefinition", w.Name(), patch, subresource...)
}

// Age dates the CRD's last change an hour back, once the API server really writes its storage version.
func (w Widgets) Age(t testbed.T) {
	t.Helper()
	versions := w.StoredVersions(t)
	testbed.Eventually(t, "the API server to write the storage version", func() error {
		if _, err := w.Client("v1").Create(t.Context(), w.Object("v1", "probe", 0), metav1.CreateOptions{}); err != nil {
			return err
		}
		stored := w.count(t, "default/probe")
		testbed.Must(t, w.Client("v1").Delete(t.Context(), "probe", metav1.DeleteOptions{}))
		if stored[versions[len(versions)-1]] == 0 {
			return fmt.Errorf("it wrote %v", stored)
		}
		return nil
	})
	crd := w.CRD(t)
	entries := crd.GetManagedFields()
	for i := range entries {
		entries[i].Time = &metav1.Time{Time: time.Now().Add(-time.Hour)}
	}
	aged, err := json.Marshal(entries)
	testbed.Must(t, err)
	// The server ignores an update that changes only these dates.
	w.PatchCRD(t, fmt.Sprintf(`{"metadata":{"labels":{"aged":%q},"managedFields":%s}}`, crd.GetResourceVersion(), aged))
}

// StoredVersions reads status.storedVersions.
func (w Widgets) StoredVersions(t testbed.T) []string {
	t.Helper()
	versions, _, err := unstructured.NestedStringSlice(w.CRD(t).Object, "status", "storedVersions")
	testbed.Must(t, err)
	return versions
}

// InEtcd counts the objects by the version of their stored bytes.
func (w Widgets) InEtcd(t testbed.T) map[string]int {
	t.Helper()
	return w.count(t, "")
}

func (w Widgets) count(t testbed.T, prefix string) map[string]int {
	t.Helper()
	counts := map[string]int{}
	for _, raw := range w.Cluster.Raw(t, w.Group+"/widgets/"+prefix) {
		var stored metav1.TypeMeta
		testbed.Must(t, json.Unmarshal([]byte(raw), &stored))
		counts[stored.GroupVersionKind().Version]++
	}
	return counts
}
