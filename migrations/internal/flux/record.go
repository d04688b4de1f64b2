package flux

import (
	"bufio"
	"bytes"
	"cmp"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/cozystack/cozymigrate/internal/kube"
	"github.com/cozystack/cozymigrate/runner"
)

const maxRecordBytes = 16 << 20

// Chart is what a deployed chart says about its values.
type Chart struct {
	Metadata struct{ Name, Version string }
	Values   map[string]json.RawMessage
	Schema   []byte
}

// Declares tells whether the chart's default values or its schema have a top-level key.
func (c *Chart) Declares(key string) bool {
	var schema struct{ Properties map[string]json.RawMessage }
	_ = json.Unmarshal(c.Schema, &schema) // most charts have none, and Helm installs none that is broken
	_, inValues := c.Values[key]
	property, inSchema := schema.Properties[key]
	return inValues || inSchema && string(property) != "false" // false forbids the key
}

// DeployedChart reads the chart from Helm's record of the release, or returns nil if there is no record.
// Helm's storage driver is of no use here: it passes over a record that it cannot read.
func (r *Release) DeployedChart(ctx context.Context, env *runner.Env) (*Chart, error) {
	name := r.helmName()
	namespace := cmp.Or(r.Status.StorageNamespace, r.Spec.StorageNamespace, r.Object.GetNamespace())
	if len(validation.IsValidLabelValue(name))+len(validation.IsDNS1123Label(namespace)) > 0 {
		return nil, nil // Helm cannot have stored a release under such names
	}
	// With no deployed revision, what the latest attempt installed may be running.
	for _, status := range []string{"status=deployed", "status!=uninstalled"} {
		var latest *corev1.Secret
		opts := metav1.ListOptions{LabelSelector: "owner=helm,name=" + name + "," + status, Limit: 10}
		err := kube.Each(ctx, env.Client.CoreV1().Secrets(namespace).List, opts, func(record *corev1.Secret) error {
			if latest == nil || revision(record) > revision(latest) {
				latest = record
			}
			return nil
		})
		if err != nil {
			return nil, fmt.Errorf("listing the Helm records of %s: %w", r.Object.Subject(), err)
		}
		if latest == nil {
			continue
		}
		chart, err := decodeRecord(latest.Data["release"])
		if err != nil {
			return nil, &runner.Pending{
				Reason: fmt.Sprintf("Helm's record Secret/%s/%s is damaged or over %d MiB, so its chart is unknown", namespace, latest.Name, maxRecordBytes>>20),
				Remedy: "upgrade the release, so that Helm writes a new record",
			}
		}
		return chart, nil
	}
	return nil, nil
}

// helmName is the name that Flux gives the Helm release.
func (r *Release) helmName() string {
	if len(r.Status.History) > 0 {
		return r.Status.History[0].Name
	}
	name := r.Object.GetName()
	if r.Spec.TargetNamespace != "" {
		name = r.Spec.TargetNamespace + "-" + name
	}
	if name = cmp.Or(r.Spec.ReleaseName, name); len(name) > 53 {
		name = fmt.Sprintf("%.40s-%.6x", name, sha256.Sum256([]byte(name)))
	}
	return name
}

func revision(record *corev1.Secret) int {
	n, _ := strconv.Atoi(record.Labels["version"]) // one without a number counts as the oldest
	return n
}

func decodeRecord(encoded []byte) (*Chart, error) {
	stored := bufio.NewReader(base64.NewDecoder(base64.StdEncoding, bytes.NewReader(encoded)))
	content := io.Reader(stored)
	if magic, _ := stored.Peek(2); string(magic) == "\x1f\x8b" { // old records are not compressed
		var err error
		if content, err = gzip.NewReader(stored); err != nil {
			return nil, err
		}
	}
	var record struct{ Chart Chart }
	return &record.Chart, json.NewDecoder(io.LimitReader(content, maxRecordBytes)).Decode(&record)
}
