package charts

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"sigs.k8s.io/yaml"
)

// An alert reads a metric, which reads a field of the CRD, and it links to a section of the manual.
func TestAlertsReferToWhatExists(t *testing.T) {
	all := render(t, "cozymigrate", `
alerts: {enabled: true, kubeStateMetrics: {enabled: true}}
crds: {storageVersionMigration: false}`)
	var config struct {
		Spec struct {
			Resources []struct {
				MetricNamePrefix string
				Metrics          []struct {
					Name string
					Each struct{ Gauge struct{ Path []string } }
				}
			}
		}
	}
	require.NoError(t, yaml.Unmarshal([]byte(one[corev1.ConfigMap](t, all, "ConfigMap").Data["config.yaml"]), &config))
	crd := one[apiextensionsv1.CustomResourceDefinition](t, all, "CustomResourceDefinition")
	var metrics []string
	for _, metric := range config.Spec.Resources[0].Metrics {
		metrics = append(metrics, config.Spec.Resources[0].MetricNamePrefix+"_"+metric.Name)
		field := *crd.Spec.Versions[0].Schema.OpenAPIV3Schema
		for _, step := range metric.Each.Gauge.Path {
			if strings.HasPrefix(step, "[") {
				field = *field.Items.Schema
			} else {
				field = field.Properties[step]
			}
			require.NotEmpty(t, field.Type, "MigrationStatus has no %v", metric.Each.Gauge.Path)
		}
	}

	var group struct {
		Rules []struct {
			Expr        string
			Annotations map[string]string
		}
	}
	rules, err := os.ReadFile(offline("cozymigrate").Path(t) + "/files/alerts.yaml")
	require.NoError(t, err)
	require.NoError(t, yaml.Unmarshal(rules, &group))
	require.Len(t, group.Rules, 5)
	anchors := regexp.MustCompile(`(?m)^#+-(.*)$`).ReplaceAllString(
		strings.ToLower(strings.ReplaceAll(manual(t, "recovery.md"), " ", "-")), "#$1")
	for _, rule := range group.Rules {
		assert.Subset(t, metrics, regexp.MustCompile(`cozymigrate_\w+`).FindAllString(rule.Expr, -1))
		assert.True(t, strings.Contains(anchors, "\n"+rule.Annotations["runbook_url"]+"\n"), rule.Annotations["runbook_url"])
	}
}
