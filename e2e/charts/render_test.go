package charts

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"sigs.k8s.io/yaml"

	"github.com/cozystack/cozymigrate/e2e/internal/helm"
)

func TestDefaultHook(t *testing.T) {
	all := render(t, "cozymigrate", "")
	job, cron := one[batchv1.Job](t, all, "Job"), one[batchv1.CronJob](t, all, "CronJob")

	assert.Equal(t, map[string]string{"helm.sh/hook": "post-install,post-upgrade",
		"helm.sh/hook-delete-policy": "before-hook-creation"}, job.Annotations)
	assert.Contains(t, job.Spec.Template.Spec.Containers[0].Args, "--timeout=210s")
	assert.Greater(t, *job.Spec.ActiveDeadlineSeconds, int64(210+30), "the run must get to stop by itself")
	assert.Greater(t, *job.Spec.Template.Spec.TerminationGracePeriodSeconds, int64(30),
		"work in flight and recording take up to 30 s")
	longest := *job.Spec.ActiveDeadlineSeconds + *job.Spec.Template.Spec.TerminationGracePeriodSeconds
	assert.Less(t, time.Duration(longest)*time.Second, helm.DefaultTimeout)

	assert.NotContains(t, flagsOf(job.Spec.Template.Spec.Containers[0].Args), "--target", "nothing is pinned")

	assert.Equal(t, "cozymigrate", cron.Name)
	assert.True(t, *cron.Spec.Suspend)
	assert.Equal(t, job.Spec, cron.Spec.JobTemplate.Spec)
	assert.Empty(t, all.of("ConfigMap"), "a chart that rendered the counter would reset it")
	assert.Empty(t, render(t, "cozymigrate", "migrations: {enabled: false}").of("Job"))
}

func TestEveryObjectHasTheStandardLabels(t *testing.T) {
	for chart, values := range map[string]string{
		"cozymigrate": `
migrations: {hooks: [pre-upgrade], files: {a: b}}
storageVersions: {watch: {enabled: true}}
alerts: {enabled: true, kubeStateMetrics: {enabled: true}}`,
		"tenant-storage":         "",
		"tenant-storage-classes": "legacyClass: {infraStorageClass: old}",
	} {
		all := render(t, chart, values)
		require.NotEmpty(t, all)
		for _, object := range all {
			for _, label := range []string{"app.kubernetes.io/name", "app.kubernetes.io/instance",
				"app.kubernetes.io/version", "app.kubernetes.io/managed-by", "helm.sh/chart"} {
				assert.NotEmpty(t, object.GetLabels()[label], "%s on %s %s", label, object.GetKind(), object.GetName())
			}
		}
	}
}

func TestPodSettings(t *testing.T) {
	const digest = "sha256:0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef"
	const sameInPod = `
imagePullSecrets: [{name: pull}]
nodeSelector: {role: system}
affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: zone}]}}
priorityClassName: system-cluster-critical
hostNetwork: true
tolerations: [{key: dedicated, operator: Exists}]
`
	pod := one[batchv1.Job](t, render(t, "cozymigrate", sameInPod+`
image: {repository: registry.example.com/mine, tag: ignored, digest: "`+digest+`"}
resources: {limits: {memory: 1Gi}}
commonLabels: {team: platform, app.kubernetes.io/name: ignored}
podLabels: {tier: "1"}
podAnnotations: {note: "a: b"}
extraEnv: [{name: HTTPS_PROXY, value: proxy}]
extraVolumes: [{name: scripts, configMap: {name: scripts}}]
extraVolumeMounts: [{name: scripts, mountPath: /scripts}]`), "Job").Spec.Template

	var want corev1.PodSpec
	require.NoError(t, yaml.UnmarshalStrict([]byte(sameInPod), &want))
	assert.Equal(t, want.ImagePullSecrets, pod.Spec.ImagePullSecrets)
	assert.Equal(t, want.NodeSelector, pod.Spec.NodeSelector)
	assert.Equal(t, want.Affinity, pod.Spec.Affinity)
	assert.Equal(t, want.PriorityClassName, pod.Spec.PriorityClassName)
	assert.True(t, pod.Spec.HostNetwork)
	assert.Equal(t, corev1.DNSClusterFirstWithHostNet, pod.Spec.DNSPolicy)
	assert.Subset(t, pod.Spec.Tolerations, append(want.Tolerations, corev1.Toleration{
		Key: corev1.TaintNodeUnreachable, Operator: corev1.TolerationOpExists, Effect: corev1.TaintEffectNoExecute,
		TolerationSeconds: new(int64(30)),
	}))
	assert.Subset(t, pod.Labels, map[string]string{
		"team": "platform", "tier": "1", "app.kubernetes.io/name": "cozymigrate",
		"policy.cozystack.io/allow-to-apiserver": "true",
	})
	assert.Equal(t, map[string]string{"note": "a: b"}, pod.Annotations)
	assert.Equal(t, "scripts", pod.Spec.Volumes[1].ConfigMap.Name)

	container := pod.Spec.Containers[0]
	assert.Equal(t, "registry.example.com/mine@"+digest, container.Image)
	assert.Equal(t, "1Gi", container.Resources.Limits.Memory().String())
	assert.Equal(t, []corev1.EnvVar{{Name: "HTTPS_PROXY", Value: "proxy"}}, container.Env)
	assert.Contains(t, container.VolumeMounts, corev1.VolumeMount{Name: "scripts", MountPath: "/scripts"})
}

func TestWrongValuesAreRefused(t *testing.T) {
	for _, c := range []struct{ chart, values, names string }{
		{"cozymigrate", "migration: {enabled: false}", "migration"},
		{"cozymigrate", "migrations: {fallbackclass: fast}", "fallbackclass"},
		{"cozymigrate", "migrations: {inUse: force}", "inUse"},
		{"cozymigrate", "migrations: {targetVersion: latest}", "targetVersion"},
		{"cozymigrate", "migrations: {hooks: [pre-rollback]}", "hooks"},
		{"cozymigrate", "migrations: {builtin: all}", "builtin"},
		{"cozymigrate", "migrations: {files: {a/b: c}}", "a/b"},
		{"cozymigrate", "migrations: {files: {a: b}, folder: /c}", "migrations.files and migrations.folder"},
		{"cozymigrate", "migrations: {freshInstall: stamp}", "migrations.targetVersion"},
		{"cozymigrate", "migrations: {exitCode: true}", "migrations.dryRun"},
		{"cozymigrate", "rbac: {create: false, extraRules: [{verbs: [get]}]}", "rbac.create"},
		{"cozymigrate", "enabled: false", "enabled"},
		{"cozymigrate", "storageVersions: {watch: {enable: true}}", "enable"},
		{"cozymigrate", "storageVersions: {all: true, enabled: false}", "storageVersions.enabled"},
		{"cozymigrate", "storageVersions: {all: true, externalMigrator: true}", "externalMigrator"},
		{"tenant-storage", "filter: {provisioner: [a]}", "provisioner"},
		{"tenant-storage", "filter: {exclude: [replicated]}", "filter leaves none"},
		{"tenant-storage", "defaultClass: absent", `defaultClass "absent"`},
		{"tenant-storage-classes", "storageClasses: {a: {infraClass: a}}", "infraClass"},
		{"tenant-storage-classes",
			"storageClasses: {a: {infraStorageClass: a, default: true}, b: {infraStorageClass: b, default: true}}",
			"more than one default: a, b"},
	} {
		_, err := offline(c.chart).Render(t, c.values)
		assert.ErrorContains(t, err, c.names, "%s with %s", c.chart, c.values)
	}
}

// Under `helm upgrade --reuse-values`, the values of the chart's first release stand in for today's defaults.
func TestFirstReleasesValuesStillRender(t *testing.T) {
	r := offline("cozymigrate")
	ours := r.Path(t)
	r.Chart = t.TempDir()
	require.NoError(t, os.CopyFS(r.Chart, os.DirFS(ours)))
	released, err := os.ReadFile("testdata/values-0.1.0.yaml")
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(filepath.Join(r.Chart, "values.yaml"), released, 0o600))

	manifests, err := r.Render(t, "")
	require.NoError(t, err)
	assert.ElementsMatch(t, render(t, "cozymigrate", "migrations: {targetVersion: 38}"), parse(t, manifests))
}

func TestCRDGroupsSwitchOff(t *testing.T) {
	crds := func(values string) []string {
		return render(t, "cozymigrate", values).of("CustomResourceDefinition").names()
	}
	assert.ElementsMatch(t, []string{statusCRD}, crds("crds: {storageVersionMigration: false}"))
	assert.ElementsMatch(t, []string{requestCRD, stateCRD}, crds("crds: {migrationStatus: false}"))
}

func TestRights(t *testing.T) {
	rules := func(values string) []rbacv1.PolicyRule {
		all := render(t, "cozymigrate", values)
		return append(one[rbacv1.ClusterRole](t, all, "ClusterRole").Rules, one[rbacv1.Role](t, all, "Role").Rules...)
	}
	assert.Equal(t, rules(""), rules("migrations: {inUse: restart}"),
		"restarts happen in tenants, under their own kubeconfigs")

	var wildcards [][]string
	for _, rule := range rules("storageVersions: {groups: [core, example.com]}") {
		assert.NotContains(t, rule.APIGroups, "*")
		assert.Subset(t, []string{"get", "list", "create", "update", "patch", "delete"}, rule.Verbs)
		if rule.Resources[0] == "*" {
			wildcards = append(wildcards, rule.APIGroups)
		}
	}
	assert.Equal(t, [][]string{{"", "example.com"}}, wildcards)

	for _, rule := range rules("{migrations: {builtin: false}, storageVersions: {enabled: false}}") {
		assert.NotSubset(t, rule.Verbs, []string{"patch"}, "with only scripts to run")
	}
}
