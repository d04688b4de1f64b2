package main

import (
	"fmt"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/cozystack/cozymigrate/e2e/internal/platform"
	"github.com/cozystack/cozymigrate/internal/testbed"
)

const defaultClass = "storageclass.kubernetes.io/is-default-class"

func (w *world) observe(t testbed.T) facts {
	var stored []string
	for version, count := range w.widgets.InEtcd(t) {
		stored = append(stored, fmt.Sprintf("%d as %s", count, version))
	}
	alpha := w.management.Get(t, platform.FluxAPI, "HelmRelease", "tenant-alpha/alpha")
	secret, err := w.management.Client.CoreV1().
		Secrets("tenant-beta").
		Get(t.Context(), "beta-values", metav1.GetOptions{})
	testbed.Must(t, err)

	seen := facts{
		"counter":                platform.Version(t, w.management, platform.Namespace),
		"widgets in etcd":        strings.Join(stored, ", "),
		"widgets storedVersions": strings.Join(w.widgets.StoredVersions(t), ", "),
		"alpha inline values":    field(t, alpha, "spec", "values"),
		"beta values Secret":     strings.TrimSpace(string(secret.Data["values.yaml"])),
	}
	for _, tenant := range w.tenants() {
		seen[tenant.name+" classes"] = tenant.classes(t)
		claims, err := tenant.Client.CoreV1().PersistentVolumeClaims("default").List(t.Context(), metav1.ListOptions{})
		testbed.Must(t, err)
		for _, claim := range claims.Items {
			seen[tenant.name+" PVC "+claim.Name] = fmt.Sprintf("%s, %s to %s",
				*claim.Spec.StorageClassName, claim.Status.Phase, claim.Spec.VolumeName)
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
