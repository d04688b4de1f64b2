package cozystack_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var rabbitMQVersions = scenario{
	typical: []fixture{app("RabbitMQ", "unversioned", `{replicas: 3}`).gets(values(`{version: v3.13}`))},
	others: []fixture{
		app("RabbitMQ", "empty-version", `{version: ""}`).gets(values(`{version: v3.13}`)),
		app("RabbitMQ", "no-values", "").gets(values(`{version: v3.13}`)),
		app("RabbitMQ", "versioned", `{version: v4.1}`),
		app("Kafka", "kafka", `{replicas: 3}`),
		release("apps/rabbitmq-by-name-only"),
	},
}

var vmSubnets = scenario{
	typical: []fixture{app("VMInstance", "vm", `{subnets: [{name: a}]}`).gets(values(`{networks: [{name: a}]}`))},
	others: []fixture{
		app("VMInstance", "empty-networks", `{subnets: [{name: a}], networks: []}`).gets(values(`{networks: [{name: a}]}`)),
		app("VMInstance", "both", `{subnets: [{name: a}], networks: [{name: b}]}`),
		app("VMInstance", "empty-subnets", `{subnets: []}`),
		app("VMInstance", "bare-vm", ""),
		app("VirtualPrivateCloud", "vpc", `{subnets: [{name: a}]}`),
	},
}

var resourcePresets = scenario{
	typical: []fixture{app("Redis", "cache", `{resourcesPreset: nano}`).gets(values(`{resourcesPreset: t1.nano}`))},
	others: []fixture{
		release("apps/deep", values(`{
			a: {resourcesPreset: micro, b: {resourcesPreset: small, id: 9007199254740993}},
			list: [{resourcesPreset: medium}, [{resourcesPreset: large}], small],
			resourcesPreset: {resourcesPreset: xlarge}, c: {resourcesPreset: 2xlarge}}`)).gets(values(`{
			a: {resourcesPreset: t1.micro, b: {resourcesPreset: t1.small}},
			list: [{resourcesPreset: c1.small}, [{resourcesPreset: c1.medium}], small],
			resourcesPreset: {resourcesPreset: c1.large}, c: {resourcesPreset: c1.xlarge}}`)),
		release("apps/other-presets", values(`{resourcesPreset: c1.small, a: {resourcesPreset: none},
			b: {resourcesPreset: 1}, c: {resourcesPreset: [small]}, d: {resourcesPreset: ""}, size: small}`)),
		release("apps/outside-values", labels("resourcesPreset: small")),
	},
}

var nodeDiskSizes = scenario{
	typical: []fixture{
		app("Kubernetes", "old-key", `{nodeGroups: {md0: {ephemeralStorage: 50Gi, maxReplicas: 3}}}`).
			gets(values(`{nodeGroups: {md0: {ephemeralStorage: null, diskSize: 50Gi}}}`)),
	},
	others: []fixture{
		app("Kubernetes", "many-groups", `{nodeGroups: {
			both: {ephemeralStorage: 1Gi, diskSize: 2Gi}, empty-new: {ephemeralStorage: 1Gi, diskSize: ""},
			empty-old: {ephemeralStorage: ""}, neither: {}, odd: text}}`).gets(values(`{nodeGroups: {
			both: {ephemeralStorage: null}, empty-new: {ephemeralStorage: null, diskSize: 1Gi},
			empty-old: {ephemeralStorage: null}}}`)),
		app("Kubernetes", "elsewhere", `{ephemeralStorage: 1Gi, nodeGroups: {md0: {kubelet: {ephemeralStorage: 1Gi}}}}`),
		app("Kubernetes", "no-groups", `{host: example.com}`),
		app("Other", "not-a-cluster", `{nodeGroups: {md0: {ephemeralStorage: 50Gi}}}`),
	},
}

var kubernetesVersions = scenario{
	typical: []fixture{app("Kubernetes", "v1-30", `{version: v1.30}`).gets(values(`{version: v1.31}`))},
	others: []fixture{
		app("Kubernetes", "v1-32", `{version: v1.32}`),
		app("Kubernetes", "v1-30-1", `{version: v1.30.1}`),
		app("Kubernetes", "default-version", ""),
		app("Other", "other-v1-30", `{version: v1.30}`),
	},
}

var md0 = values(`{nodeGroups: {md0: {minReplicas: 0, maxReplicas: 10, instanceType: u1.medium, diskSize: 20Gi,
	storageClass: "", roles: [ingress-nginx], resources: {}, gpus: [], kubelet: {}}}}`)

var defaultNodeGroups = scenario{
	typical: []fixture{app("Kubernetes", "own-groups", `{nodeGroups: {gpu: {maxReplicas: 2}}}`).gets(md0)},
	others: []fixture{
		app("Kubernetes", "empty-groups", `{nodeGroups: {}}`).gets(md0),
		app("Kubernetes", "own-md0", `{nodeGroups: {md0: {maxReplicas: 2}}}`),
		app("Kubernetes", "default-groups", `{host: example.com}`),
		app("Kubernetes", "listed-groups", `{nodeGroups: [gpu]}`),
		app("Other", "other-groups", `{nodeGroups: {gpu: {}}}`),
	},
}

// In Helm's values, null removes the chart's default, so this app never had md0.
func TestARemovedDefaultNodeGroupStaysRemoved(t *testing.T) {
	c := shared.Turn(t)
	c.Apply(`
apiVersion: helm.toolkit.fluxcd.io/v2
kind: HelmRelease
metadata: {name: app, namespace: default, labels: {apps.cozystack.io/application.kind: Kubernetes}}
spec: {interval: 5m, chartRef: {kind: ExternalArtifact, name: app}, values: {nodeGroups: {md0: null, gpu: {}}}}`)
	for _, from := range []int{41, 47} {
		result := c.Run(migration(from))
		require.NoError(t, result.Err)
		assert.Empty(t, result.Changes)
		assert.Empty(t, result.Pending)
	}
}
