package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"

	"github.com/cozystack/cozymigrate/internal/kube"
	"github.com/cozystack/cozymigrate/internal/testbed"
	"github.com/cozystack/cozymigrate/runner"
	"github.com/cozystack/cozymigrate/runner/runnertest"
)

// ownNamespace is the counter's in the test kit. Objects that name no namespace go there.
const ownNamespace = "cozy-system"

// trial is one test of a folder.
type trial struct {
	migrations    []runner.Migration
	before, after []*unstructured.Unstructured
	definitions   []string
	controllers   bool

	t       testing.TB
	cluster *runnertest.Cluster
	env     *runner.Env
}

func (tr *trial) run(t testing.TB, out io.Writer) {
	tr.runOn(t, runnertest.Start(t, runnertest.Options{Flux: true, Controllers: tr.controllers}), out)
}

func (tr *trial) runOn(t testing.TB, cluster *runnertest.Cluster, out io.Writer) {
	tr.t, tr.cluster = t, cluster
	tr.env = &runner.Env{
		Client: kubernetes.NewForConfigOrDie(cluster.Config), Dynamic: dynamic.NewForConfigOrDie(cluster.Config),
	}
	cluster.ApplyFiles(tr.definitions...)
	written, stored := map[string]*unstructured.Unstructured{}, map[string]*unstructured.Unstructured{}
	for _, object := range tr.before {
		tr.put(object)
		written[nameOf(object)], stored[nameOf(object)] = object, tr.get(object)
	}

	result := cluster.SweepAll(tr.migrations)
	for _, line := range result.Changes {
		fmt.Fprintln(out, "changed:", line)
	}
	for _, line := range result.Pending {
		fmt.Fprintln(out, "pending:", line)
	}

	expected := map[string]bool{}
	for _, object := range tr.after {
		actual := tr.get(object)
		name := nameOf(object)
		expected[name] = true
		if actual == nil {
			t.Errorf("%s: it is in --after, but does not exist", name)
			continue
		}
		v := versions{want: object, got: actual, written: written[name], stored: stored[name]}
		v.normal = tr.normalised(object, actual)
		for _, difference := range v.differences() {
			t.Errorf("%s: %s", name, difference)
		}
	}
	for _, object := range tr.before {
		if name := nameOf(object); !expected[name] && !isScaffolding(object) && tr.get(object) != nil {
			t.Errorf("%s: it still exists, but is not in --after", name)
		}
	}
	for _, name := range created(result.Changes) {
		if !expected[name] && written[name] == nil {
			t.Errorf("%s: it was created, but is not in --after", name)
		}
	}
}

// isScaffolding tells the objects that --after need not repeat.
func isScaffolding(object *unstructured.Unstructured) bool {
	return object.GetKind() == "Namespace" || object.GetKind() == "CustomResourceDefinition"
}

// created names the objects that the changes created, and did not delete again.
func created(changes []string) (names []string) {
	exists := map[string]bool{}
	for _, line := range changes {
		if name, action, _ := strings.Cut(line, ": "); strings.HasPrefix(action, "create") {
			names, exists[name] = append(names, name), true
		} else if strings.HasPrefix(action, "delete") {
			exists[name] = false
		}
	}
	return slices.DeleteFunc(names, func(name string) bool { return !exists[name] })
}

func nameOf(object *unstructured.Unstructured) string {
	return runner.Subject{Kind: object.GetKind(), Namespace: object.GetNamespace(), Name: object.GetName()}.String()
}

// client also gives the object the namespace that its kind calls for. It is nil if the kind is not installed.
func (tr *trial) client(object *unstructured.Unstructured) dynamic.ResourceInterface {
	resource, err := tr.env.FindKind(tr.t.Context(), object.GetAPIVersion(), object.GetKind())
	if errors.Is(err, runner.ErrNotInstalled) {
		return nil
	}
	testbed.Must(tr.t, err)
	namespace := ""
	if resource.Namespaced {
		namespace = cmp.Or(object.GetNamespace(), ownNamespace)
	}
	object.SetNamespace(namespace)
	return tr.env.Dynamic.Resource(resource.GroupVersionResource).Namespace(namespace)
}

// get returns nil for an object that is gone or going. Its finalizers may wait for controllers that do not run here.
func (tr *trial) get(object *unstructured.Unstructured) *unstructured.Unstructured {
	client := tr.client(object)
	if client == nil {
		return nil
	}
	found, err := kube.GetUnstructured(tr.t.Context(), client, object.GetName())
	testbed.Must(tr.t, err)
	if found == nil || found.GetDeletionTimestamp() != nil {
		return nil
	}
	return found
}

// put applies an object with its namespace and its status.
func (tr *trial) put(object *unstructured.Unstructured) {
	client := tr.client(object)
	if client == nil {
		tr.t.Fatalf("%s: its kind is not installed; put its CustomResourceDefinition above it, or give it with --crds",
			nameOf(object))
	}
	if namespace := object.GetNamespace(); namespace != "" && tr.cluster.Get("v1", "Namespace", namespace) == nil {
		tr.cluster.Apply(fmt.Sprintf("{apiVersion: v1, kind: Namespace, metadata: {name: %q}}", namespace))
	}
	data, _ := json.Marshal(object.Object) // It came from JSON.
	tr.cluster.Apply(string(data))
	if status, has := object.Object["status"]; has && !isScaffolding(object) {
		patch, _ := json.Marshal(map[string]any{"status": status})
		_, err := client.Patch(tr.t.Context(), object.GetName(), types.MergePatchType, patch, metav1.PatchOptions{},
			"status")
		if err != nil && !apierrors.IsNotFound(err) { // A kind may keep its status in the object itself.
			tr.t.Fatalf("%s: setting its status: %v", nameOf(object), err)
		}
	}
}

// normalised is the expected object with the server's defaults, or nil if the server would not take it in place of
// the actual one.
func (tr *trial) normalised(expected, actual *unstructured.Unstructured) *unstructured.Unstructured {
	update := expected.DeepCopy()
	update.SetResourceVersion(actual.GetResourceVersion())
	options := metav1.UpdateOptions{DryRun: []string{metav1.DryRunAll}, FieldValidation: metav1.FieldValidationStrict}
	normal, err := tr.client(update).Update(tr.t.Context(), update, options)
	if err != nil {
		return nil
	}
	return normal
}
