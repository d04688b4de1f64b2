package testbed

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"strings"

	authenticationv1 "k8s.io/api/authentication/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
)

// Apply applies YAML documents on the server side, in order. It returns once the CRDs among them are served.
func (c *Cluster) Apply(t T, manifests string) {
	t.Helper()
	var definitions []string
	decoder := yaml.NewYAMLToJSONDecoder(strings.NewReader(manifests))
	for {
		var document json.RawMessage
		err := decoder.Decode(&document)
		if errors.Is(err, io.EOF) {
			c.awaitDefinitions(t, definitions)
			return
		}
		Must(t, err)
		if len(document) == 0 || string(document) == "null" {
			continue
		}
		obj := &unstructured.Unstructured{}
		Must(t, obj.UnmarshalJSON(document))
		client := c.resource(t, obj.GroupVersionKind(), obj.GetNamespace())
		options := metav1.ApplyOptions{FieldManager: "testbed", Force: true}
		if _, err := client.Apply(t.Context(), obj.GetName(), obj, options); err != nil {
			t.Fatalf("applying %s %s: %v", obj.GetKind(), obj.GetName(), err)
		}
		if obj.GetKind() == "CustomResourceDefinition" {
			definitions = append(definitions, obj.GetName())
		}
	}
}

// Applyf is Apply with formatting.
func (c *Cluster) Applyf(t T, format string, args ...any) {
	t.Helper()
	c.Apply(t, fmt.Sprintf(format, args...))
}

// ApplyFile is Apply for a file.
func (c *Cluster) ApplyFile(t T, path string) {
	t.Helper()
	manifests, err := os.ReadFile(path)
	Must(t, err)
	c.Apply(t, string(manifests))
}

// Get reads an object, or returns nil if there is none. The name is "namespace/name" for a namespaced kind.
func (c *Cluster) Get(t T, apiVersion, kind, name string) *unstructured.Unstructured {
	t.Helper()
	client, name := c.object(t, apiVersion, kind, name)
	obj, err := client.Get(t.Context(), name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil
	}
	Must(t, err)
	return obj
}

// Patch sends a JSON merge patch to an object named as for Get.
func (c *Cluster) Patch(t T, apiVersion, kind, name, patch string, subresource ...string) {
	t.Helper()
	client, name := c.object(t, apiVersion, kind, name)
	_, err := client.Patch(t.Context(), name, types.MergePatchType, []byte(patch),
		metav1.PatchOptions{}, subresource...)
	Must(t, err)
}

// Delete deletes an object named as for Get, if it exists.
func (c *Cluster) Delete(t T, apiVersion, kind, name string) {
	t.Helper()
	client, name := c.object(t, apiVersion, kind, name)
	if err := client.Delete(t.Context(), name, metav1.DeleteOptions{}); !apierrors.IsNotFound(err) {
		Must(t, err)
	}
}

// Namespace creates a namespace with the service account that its pods need.
func (c *Cluster) Namespace(t T, name string) {
	t.Helper()
	c.Applyf(t, `
{apiVersion: v1, kind: Namespace, metadata: {name: %[1]s}}
---
{apiVersion: v1, kind: ServiceAccount, metadata: {name: default, namespace: %[1]s}}`, name)
}

// As returns a configuration with the token of an existing service account.
func (c *Cluster) As(t T, namespace, serviceAccount string) *rest.Config {
	t.Helper()
	token, err := c.Client.CoreV1().ServiceAccounts(namespace).CreateToken(t.Context(), serviceAccount,
		&authenticationv1.TokenRequest{}, metav1.CreateOptions{})
	Must(t, err)
	cfg := rest.CopyConfig(c.Config)
	cfg.BearerToken = token.Status.Token
	return cfg
}

func (c *Cluster) object(t T, apiVersion, kind, qualified string) (dynamic.ResourceInterface, string) {
	t.Helper()
	namespace, name := path.Split(qualified)
	return c.resource(t, schema.FromAPIVersionAndKind(apiVersion, kind), strings.TrimSuffix(namespace, "/")), name
}

func (c *Cluster) resource(t T, kind schema.GroupVersionKind, namespace string) (client dynamic.ResourceInterface) {
	t.Helper()
	Eventually(t, kind.String()+" to be served", func() error {
		list, err := c.Client.Discovery().ServerResourcesForGroupVersion(kind.GroupVersion().String())
		if err != nil {
			return err
		}
		for _, r := range list.APIResources {
			if r.Kind == kind.Kind && !strings.Contains(r.Name, "/") {
				client = c.Dynamic.Resource(kind.GroupVersion().WithResource(r.Name)).Namespace(namespace)
				return nil
			}
		}
		return errors.New("not in discovery")
	})
	return client
}

// Deny makes admission refuse the operations on a resource in a namespace unless a CEL expression holds.
// probe, a dry run that the policy refuses, shows when it is in force.
func (c *Cluster) Deny(t T, namespace, resource, operation, unless string, probe func() error) {
	t.Helper()
	c.Applyf(t, `
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: %[1]s}
spec:
  matchConstraints:
    namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: %[1]s}}
    resourceRules: [{apiGroups: ["*"], apiVersions: ["*"], resources: [%[2]s], operations: [%[3]s]}]
  validations: [{expression: %[4]q, message: not on my watch}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: %[1]s}
spec: {policyName: %[1]s, validationActions: [Deny]}`, namespace, resource, operation, unless)
	Eventually(t, "the policy to be in force", func() error {
		if err := probe(); err == nil || !strings.Contains(err.Error(), "not on my watch") {
			return fmt.Errorf("the probe got: %w", err)
		}
		return nil
	})
}
