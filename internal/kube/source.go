package kube

import (
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// SourceOf names the deployment tool that applies an object, and so would undo an edit. It is empty if there is none.
func SourceOf(object metav1.Object) string {
	labels, annotations := object.GetLabels(), object.GetAnnotations()
	switch {
	case labels["kustomize.toolkit.fluxcd.io/name"] != "":
		return fmt.Sprintf("Flux Kustomization %s/%s from Git", labels["kustomize.toolkit.fluxcd.io/namespace"], labels["kustomize.toolkit.fluxcd.io/name"])
	case labels["helm.toolkit.fluxcd.io/name"] != "":
		return fmt.Sprintf("Flux HelmRelease %s/%s from its chart and values", labels["helm.toolkit.fluxcd.io/namespace"], labels["helm.toolkit.fluxcd.io/name"])
	case annotations["meta.helm.sh/release-name"] != "":
		return fmt.Sprintf("Helm release %s/%s from its chart and values", annotations["meta.helm.sh/release-namespace"], annotations["meta.helm.sh/release-name"])
	case annotations["argocd.argoproj.io/tracking-id"] != "":
		return fmt.Sprintf("Argo CD (%s) from Git", annotations["argocd.argoproj.io/tracking-id"])
	}
	return ""
}
