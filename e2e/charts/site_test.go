package charts

import (
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/cozystack/cozymigrate/e2e/internal/helm"
	"github.com/cozystack/cozymigrate/e2e/internal/node"
	"github.com/cozystack/cozymigrate/e2e/internal/platform"
	"github.com/cozystack/cozymigrate/internal/testbed"
)

const (
	statusCRD  = "migrationstatuses.cozymigrate.cozystack.io"
	requestCRD = "storageversionmigrations.migration.k8s.io"
	stateCRD   = "storagestates.migration.k8s.io"

	hook = "cozymigrate-hook"
)

// TestInstalls shares one cluster, so its cases run in turn, each in a namespace of its own.
func TestInstalls(t *testing.T) {
	t.Parallel()
	cluster := testbed.Start(t, testbed.Options{Controllers: true})
	runner := node.Run(t, cluster)
	cluster.InstallFlux(t)
	t.Logf("pods run inside the image's root: %t", runner.Confines)

	for _, c := range []struct {
		namespace string
		test      func(*testing.T, site)
	}{
		{"manual", installAsTheManualSays},
		{"other-binary", anotherPlatformsBinaryStarts},
		{"flags", everyFlagHasAValue},
		{"lifecycle", installUpgradeRollBackUninstall},
		{"failed-hook", failedHookIsReplaced},
		{"pre-upgrade", earlyHookHasItsRights},
		{"offline", renderedOfflineAndApplied},
		{"by-hand", jobFromTheCronJob},
		{"lost-node", lostNodeStopsNothing},
		{"no-pod", freshInstallNeedsNoPod},
		{"own-account", existingAccountAndRole},
		{"inline", inlineMigrations},
		{"parent", parentsMigrations},
		{"in-tenants", storageVersionsInTenants},
		{"slow", workOutlastsTheTimeout},
		{"subchart", subchartUnderHelm4},
		{"foreign-crd", foreignCRDIsLeftAlone},
		{platform.Namespace, fluxExamples},
		{"watch", everyResourceAndTheWatcher},
	} {
		t.Run(c.namespace, func(t *testing.T) {
			s := site{helm.Release{Cluster: cluster, Chart: "cozymigrate", Namespace: c.namespace, Name: "cozymigrate"}, runner}
			s.setVersion(t, "35")
			// The API server admits no pod below this level.
			cluster.Patch(t, "v1", "Namespace", c.namespace,
				`{"metadata":{"labels":{"pod-security.kubernetes.io/enforce":"restricted"}}}`)
			defer func() {
				if t.Failed() {
					t.Log(s.logs(t))
				}
			}()
			c.test(t, s)
		})
	}
}

// site is a release of charts/cozymigrate, with its counter in the same namespace.
type site struct {
	helm.Release
	node *node.Node
}

func (s site) values(more string) string {
	return fmt.Sprintf("counter: {namespace: %s}\n%s", s.Namespace, more)
}

func (s site) deploy(t *testing.T, values string) {
	t.Helper()
	s.Deploy(t, s.values(values))
}

func (s site) version(t *testing.T) string { return platform.Version(t, s.Cluster, s.Namespace) }

func (s site) awaitVersion(t *testing.T, want string) {
	t.Helper()
	testbed.Eventually(t, "version "+want, func() error {
		if version := s.version(t); version != want {
			return fmt.Errorf("it is %s", version)
		}
		return nil
	})
}

func (s site) setVersion(t *testing.T, version string) {
	platform.SetVersion(t, s.Cluster, s.Namespace, version)
}

func (s site) hookJob(t *testing.T) *batchv1.Job {
	t.Helper()
	job, err := s.Cluster.Client.BatchV1().Jobs(s.Namespace).Get(t.Context(), hook, metav1.GetOptions{})
	require.NoError(t, err)
	return job
}

// hookEnding is how the only pod of the hook ended.
func (s site) hookEnding(t *testing.T) *corev1.ContainerStateTerminated {
	t.Helper()
	pods := s.node.Pods(t, s.Namespace, hook)
	require.Len(t, pods, 1)
	return pods[0].Status.ContainerStatuses[0].State.Terminated
}

// awaitJobs waits until the namespace has so many Jobs, all complete.
func (s site) awaitJobs(t *testing.T, count int) {
	t.Helper()
	testbed.Eventually(t, "the Jobs to complete", func() error {
		jobs, err := s.Cluster.Client.BatchV1().Jobs(s.Namespace).List(t.Context(), metav1.ListOptions{})
		require.NoError(t, err)
		for _, job := range jobs.Items {
			require.Zero(t, job.Status.Failed, job.Name)
		}
		done := slices.DeleteFunc(jobs.Items, func(job batchv1.Job) bool { return job.Status.CompletionTime == nil })
		if len(done) < count {
			return fmt.Errorf("%d of %d are", len(done), count)
		}
		return nil
	})
}

func (s site) logs(t *testing.T) string {
	pods, err := s.Cluster.Client.CoreV1().Pods(s.Namespace).List(t.Context(), metav1.ListOptions{})
	require.NoError(t, err)
	return s.node.Logs(pods.Items...)
}

func (s site) awaitHookPod(t *testing.T) (name string) {
	t.Helper()
	testbed.Eventually(t, "the Job's pod", func() error {
		for _, pod := range s.node.Pods(t, s.Namespace, hook) {
			name = pod.Name
			return nil
		}
		return errors.New("it has none")
	})
	return name
}

func (s site) crd(t *testing.T, name string) *unstructured.Unstructured {
	t.Helper()
	return s.Cluster.Get(t, "apiextensions.k8s.io/v1", "CustomResourceDefinition", name)
}
