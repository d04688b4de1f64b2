package kube

import (
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// SourceOf names the deployment tool or controller that declares an object, and so would undo an edit.
// It is empty if there is none.
func SourceOf(object metav1.Object) string {
	labels, annotations := object.GetLabels(), object.GetAnnotations()
	switch {
	case labels["kustomize.toolkit.fluxcd.io/name"] != "":
		return fmt.Sprintf("Flux Kustomization %s/%s from Git",
			labels["kustomize.toolkit.fluxcd.io/namespace"], labels["kustomize.toolkit.fluxcd.io/name"])
	case labels["helm.toolkit.fluxcd.io/name"] != "":
		return fmt.Sprintf("Flux HelmRelease %s/%s from its chart and values",
			labels["helm.toolkit.fluxcd.io/namespace"], labels["helm.toolkit.fluxcd.io/name"])
	case annotations["meta.helm.sh/release-name"] != "":
		return fmt.Sprintf("Helm release %s/%s from its chart and values",
			annotations["meta.helm.sh/release-namespace"], annotations["meta.helm.sh/release-name"])
	case annotations["argocd.argoproj.io/tracking-id"] != "":
		return fmt.Sprintf("Argo CD (%s) from Git", annotations["argocd.argoproj.io/tracking-id"])
	case labels["argocd.argoproj.io/instance"] != "":
		return fmt.Sprintf("Argo CD application %s from Git", labels["argocd.argoproj.io/instance"])
	}
	if owner := metav1.GetControllerOfNoCopy(object); owner != nil {
		return fmt.Sprintf("its controller, %s %s", owner.Kind, owner.Name)
	}
	for _, entry := range object.GetManagedFields() {
		// Argo CD's default label is one that every chart sets, so only its manager gives it away.
		if strings.HasPrefix(entry.Manager, "argocd") {
			return strings.TrimSpace("Argo CD application "+labels["app.kubernetes.io/instance"]) + " from Git"
		}
	}
	applied := annotations[corev1.LastAppliedConfigAnnotation] != ""
	if instance := labels["app.kubernetes.io/instance"]; instance != "" && applied {
		return fmt.Sprintf("Argo CD application %s, or whoever else applies it", instance)
	}
	return ""
}

// ApplierOf names a field manager that applies an object on the server side. It is empty if there is none.
func ApplierOf(managed []metav1.ManagedFieldsEntry) string {
	for _, entry := range managed {
		if entry.Operation == metav1.ManagedFieldsOperationApply && entry.Subresource == "" {
			return "field manager " + entry.Manager
		}
	}
	return ""
}
