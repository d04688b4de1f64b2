// Package api holds the Go types from which the MigrationStatus CRD is generated.
//
// +groupName=cozymigrate.cozystack.io
// +versionName=v1alpha1
package api

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Resource is where MigrationStatus objects are served.
var Resource = schema.GroupVersionResource{
	Group: "cozymigrate.cozystack.io", Version: "v1alpha1", Resource: "migrationstatuses",
}

// MigrationStatus says where the counter of the same name stands. The runner writes it and never acts on it.
//
// +kubebuilder:resource:scope=Cluster
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name=Version,type=string,JSONPath=`.status.versions[?(@.name=="current")].version`
// +kubebuilder:printcolumn:name=Target,type=string,JSONPath=`.status.versions[?(@.name=="target")].version`
// +kubebuilder:printcolumn:name=Available,type=string,JSONPath=`.status.conditions[?(@.type=="Available")].status`
// +kubebuilder:printcolumn:name=Progressing,type=string,JSONPath=`.status.conditions[?(@.type=="Progressing")].status`
// +kubebuilder:printcolumn:name=Degraded,type=string,JSONPath=`.status.conditions[?(@.type=="Degraded")].status`
// +kubebuilder:printcolumn:name=Upgradeable,type=string,JSONPath=`.status.conditions[?(@.type=="Upgradeable")].status`
// +kubebuilder:printcolumn:name=Pending,type=integer,JSONPath=`.status.pending`
// +kubebuilder:printcolumn:name=Age,type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:printcolumn:name=Message,type=string,priority=1,JSONPath=`.status.conditions[?(@.type=="Upgradeable")].message`
type MigrationStatus struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Status State `json:"status,omitempty"`
}

// State is what the latest run left.
type State struct {
	// Conditions are Available, Progressing, Degraded and Upgradeable, and for kstatus Ready, Reconciling and Stalled.
	// +listType=map
	// +listMapKey=type
	Conditions []metav1.Condition `json:"conditions,omitempty"`
	// Versions are those of the runner, and the counter's current and target ones.
	// +listType=map
	// +listMapKey=name
	Versions []Version `json:"versions,omitempty"`
	// Pending counts all pending work, listed or not.
	Pending int `json:"pending"`
	// PendingSince is since when work has been pending without a break.
	PendingSince *metav1.Time `json:"pendingSince,omitempty"`
	// Urgent counts the pending items that say that something is down.
	// +optional
	Urgent int `json:"urgent"`
	// Deadline is set while a run is under way, which keeps moving it on. Once it has passed, the runner has died.
	Deadline *metav1.Time `json:"deadline,omitempty"`
	// RelatedObjects are some of the objects that need attention.
	// +kubebuilder:validation:MaxItems=50
	RelatedObjects []RelatedObject `json:"relatedObjects,omitempty"`
}

// Version is a named version.
type Version struct {
	Name    string `json:"name"`
	Version string `json:"version"`
}

// RelatedObject is an object with pending or failed work.
type RelatedObject struct {
	// Cluster is a tenant's namespace/name, or empty for this cluster.
	Cluster   string `json:"cluster,omitempty"`
	Kind      string `json:"kind,omitempty"`
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name,omitempty"`
	// Code names the kind of reason why work is pending.
	Code   string `json:"code,omitempty"`
	Reason string `json:"reason"`
	Remedy string `json:"remedy"`
}
