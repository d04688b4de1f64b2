package main

import (
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"text/tabwriter"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/cozystack/cozymigrate/e2e/internal/platform"
	"github.com/cozystack/cozymigrate/internal/testbed"
)

const defaultClass = "storageclass.kubernetes.io/is-default-class"

// facts are readings from the clusters, by what they are of.
type facts map[string]string

func (w *world) observe(t testbed.T) facts {
	var stored []string
	for version, count := range w.widgets.InEtcd(t) {
		stored = append(stored, fmt.Sprintf("%d as %s", count, version))
	}
	values, _, err := unstructured.NestedMap(w.management.Get(t, platform.FluxAPI, "HelmRelease", "tenant-alpha/alpha").Object, "spec", "values")
	testbed.Must(t, err)
	inline, err := json.Marshal(values)
	testbed.Must(t, err)
	secret, err := w.management.Client.CoreV1().Secrets("tenant-beta").Get(t.Context(), "beta-values", metav1.GetOptions{})
	testbed.Must(t, err)

	seen := facts{
		"counter":                platform.Version(t, w.management, platform.Namespace),
		"widgets in etcd":        strings.Join(stored, ", "),
		"widgets storedVersions": strings.Join(w.widgets.StoredVersions(t), ", "),
		"alpha inline values":    string(inline),
		"beta values Secret":     strings.TrimSpace(string(secret.Data["values.yaml"])),
	}
	for _, tenant := range w.tenants() {
		seen[tenant.name+" classes"] = tenant.classes(t)
		claims, err := tenant.Client.CoreV1().PersistentVolumeClaims("default").List(t.Context(), metav1.ListOptions{})
		testbed.Must(t, err)
		for _, claim := range claims.Items {
			seen[tenant.name+" claim "+claim.Name] = fmt.Sprintf("%s, %s to %s", *claim.Spec.StorageClassName, claim.Status.Phase, claim.Spec.VolumeName)
		}
	}
	return seen
}

func (c tenant) classes(t testbed.T) string {
	classes, err := c.Client.StorageV1().StorageClasses().List(t.Context(), metav1.ListOptions{})
	testbed.Must(t, err)
	var names []string
	for _, class := range classes.Items {
		if class.Annotations[defaultClass] == "true" {
			class.Name += " (default)"
		}
		names = append(names, class.Name)
	}
	return strings.Join(names, ", ")
}

func compare(out io.Writer, before, after facts) error {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	oneLine := strings.NewReplacer("\n", `\n`)
	for _, subject := range slices.Sorted(maps.Keys(before)) {
		if before[subject] == after[subject] {
			fmt.Fprintf(table, "%s\tstill\t%s\n", subject, oneLine.Replace(after[subject]))
		} else {
			fmt.Fprintf(table, "%s\tbefore\t%s\n\tafter\t%s\n", subject, oneLine.Replace(before[subject]), oneLine.Replace(after[subject]))
		}
	}
	return table.Flush()
}
