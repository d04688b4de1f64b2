package charts

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/cozystack/cozymigrate/e2e/internal/node"
	"github.com/cozystack/cozymigrate/e2e/internal/platform"
	"github.com/cozystack/cozymigrate/internal/testbed"
)

func installUpgradeRollBackUninstall(t *testing.T, s site) {
	s.deploy(t, "migrations: {targetVersion: 36}")
	assert.Equal(t, "36", s.version(t))

	s.deploy(t, "commonLabels: {revision: second}")
	assert.Equal(t, platform.Target, s.version(t))
	assert.Equal(t, "second", s.crd(t, statusCRD).GetLabels()["revision"], "CRDs upgrade with the chart")

	s.Rollback(t)
	assert.Equal(t, platform.Target, s.version(t))
	s.deploy(t, "migrations: {targetVersion: 36}")
	assert.Equal(t, platform.Target, s.version(t), "an older chart succeeds and never lowers the counter")

	s.Uninstall(t)
	assert.Equal(t, platform.Target, s.version(t))
	assert.Nil(t, s.Cluster.Get(t, "rbac.authorization.k8s.io/v1", "ClusterRoleBinding", "cozymigrate."+s.Namespace))
	for _, name := range []string{statusCRD, requestCRD, stateCRD} {
		crd := s.crd(t, name)
		require.NotNil(t, crd, name)
		assert.Nil(t, crd.GetDeletionTimestamp(), name)
	}
}

func failedHookIsReplaced(t *testing.T, s site) {
	// A crash exits 2, as wrong usage does, so that code has to be retried.
	require.Error(t, s.TryDeploy(t, s.values("migrations: {retries: 1, extraArgs: [--no-such-flag]}")))
	pods := s.node.Pods(t, s.Namespace, hook)
	require.Len(t, pods, 2)
	ending := pods[0].Status.ContainerStatuses[0].State.Terminated
	assert.EqualValues(t, 2, ending.ExitCode)
	assert.Contains(t, ending.Message, "--no-such-flag")

	s.setVersion(t, "thirty-five")
	require.Error(t, s.TryDeploy(t, s.values("migrations: {retries: 0}")))
	assert.Contains(t, s.hookEnding(t).Message, `"thirty-five"`)
	failed := s.hookJob(t).UID

	s.setVersion(t, "35")
	s.deploy(t, "")
	assert.NotEqual(t, failed, s.hookJob(t).UID)
	assert.Equal(t, platform.Target, s.version(t))
}

func earlyHookHasItsRights(t *testing.T, s site) {
	const hooks = "hooks: [pre-install, pre-upgrade], retries: 0"
	s.deploy(t, "migrations: {targetVersion: 36, "+hooks+"}")
	assert.Equal(t, "36", s.version(t))

	require.Error(t, s.TryDeploy(t, s.values("migrations: {extraArgs: [--no-such-flag], "+hooks+"}")))
	account := s.hookJob(t).Spec.Template.Spec.ServiceAccountName
	assert.NotNil(t, s.Cluster.Get(t, "v1", "ServiceAccount", s.Namespace+"/"+account), "the rights outlive a failed hook")
	assert.NotNil(t, s.Cluster.Get(t, "rbac.authorization.k8s.io/v1", "ClusterRoleBinding", account+"."+s.Namespace))

	s.deploy(t, "migrations: {"+hooks+"}")
	assert.Equal(t, platform.Target, s.version(t))
}

func renderedOfflineAndApplied(t *testing.T, s site) {
	manifests, err := s.Render(t,
		s.values("crds: {migrationStatus: false, storageVersionMigration: false}\npodLabels: {"+node.ManualLabel+`: ""}`))
	require.NoError(t, err)
	s.Cluster.Apply(t, manifests)

	held := s.awaitHookPod(t)
	assert.Equal(t, "35", s.version(t))
	s.Cluster.Patch(t, "v1", "Pod", s.Namespace+"/"+held, `{"metadata":{"labels":{"`+node.ManualLabel+`":null}}}`)
	s.awaitJobs(t, 1)
	assert.Equal(t, platform.Target, s.version(t))
}

// This one also covers the node's way of running a pod where there are no user namespaces.
func jobFromTheCronJob(t *testing.T, s site) {
	const unconfined = "podLabels: {" + node.UnconfinedLabel + `: ""}`
	s.deploy(t, "migrations: {enabled: false, targetVersion: 36}\n"+unconfined)
	assert.Equal(t, "35", s.version(t))

	// What `kubectl create job --from=cronjob/cozymigrate` does.
	cron, err := s.Cluster.Client.BatchV1().CronJobs(s.Namespace).Get(t.Context(), s.Name, metav1.GetOptions{})
	require.NoError(t, err)
	job := &batchv1.Job{ObjectMeta: metav1.ObjectMeta{Name: "by-hand"}, Spec: cron.Spec.JobTemplate.Spec}
	_, err = s.Cluster.Client.BatchV1().Jobs(s.Namespace).Create(t.Context(), job, metav1.CreateOptions{})
	require.NoError(t, err)
	s.awaitJobs(t, 1)
	assert.Equal(t, "36", s.version(t))

	s.deploy(t, "migrations: {enabled: false}\ncronJob: {schedule: '@yearly'}")
	s.makeDue(t, "@yearly", 1)
	s.awaitJobs(t, 2)
	assert.Equal(t, platform.Target, s.version(t))
}

// makeDue has the CronJob start a Job now, by dating its last run some years back.
func (s site) makeDue(t *testing.T, schedule string, years int) {
	name, lastRun := s.Namespace+"/"+s.Name, time.Now().AddDate(-years, 0, -1).Format(time.RFC3339)
	s.Cluster.Patch(t, "batch/v1", "CronJob", name, fmt.Sprintf(`{"spec":{"schedule":%q}}`, schedule))
	s.Cluster.Patch(t, "batch/v1", "CronJob", name, fmt.Sprintf(`{"status":{"lastScheduleTime":%q}}`, lastRun), "status")
}

// A pod on a lost node is deleted, and stays Terminating because no kubelet confirms its end.
func lostNodeStopsNothing(t *testing.T, s site) {
	s.deploy(t, "migrations: {enabled: false}\ncronJob: {schedule: '@yearly'}\npodLabels: {"+node.ManualLabel+`: ""}`)
	pods := s.Cluster.Client.CoreV1().Pods(s.Namespace)
	awaitPods := func(count int) (found []corev1.Pod) {
		testbed.Eventually(t, fmt.Sprint(count, " pods"), func() error {
			all, err := pods.List(t.Context(), metav1.ListOptions{})
			require.NoError(t, err)
			if found = all.Items; len(found) < count {
				return fmt.Errorf("there are %d", len(found))
			}
			return nil
		})
		return found
	}
	s.makeDue(t, "@yearly", 1)
	lost := awaitPods(1)[0].Name
	binding := &corev1.Binding{ObjectMeta: metav1.ObjectMeta{Name: lost}, Target: corev1.ObjectReference{Name: "lost"}}
	require.NoError(t, pods.Bind(t.Context(), binding, metav1.CreateOptions{}))
	require.NoError(t, pods.Delete(t.Context(), lost, metav1.DeleteOptions{}))

	for _, pod := range awaitPods(2) {
		if pod.Name != lost {
			s.Cluster.Patch(t, "v1", "Pod", s.Namespace+"/"+pod.Name, `{"metadata":{"labels":{"`+node.ManualLabel+`":null}}}`)
		}
	}
	s.awaitVersion(t, platform.Target)

	// The Job cannot end while that pod is there, and the next one starts all the same.
	s.makeDue(t, "0 0 2 1 *", 2)
	awaitPods(3)
	assert.NotNil(t, s.Cluster.Get(t, "v1", "Pod", s.Namespace+"/"+lost))
}

func freshInstallNeedsNoPod(t *testing.T, s site) {
	const noNode = "podLabels: {" + node.ManualLabel + `: ""}` + "\n"
	values := func(mode string, target int) string {
		return fmt.Sprintf("migrations: {hooks: [pre-install, pre-upgrade], freshInstall: %s, targetVersion: %d}",
			mode, target)
	}
	s.Timeout = time.Minute
	s.deploy(t, values("stamp", 36))
	assert.NotNil(t, s.hookJob(t), "an install beside a counter is an upgrade")
	s.Uninstall(t)
	s.Cluster.Delete(t, "batch/v1", "Job", s.Namespace+"/"+hook)
	s.Cluster.Delete(t, "v1", "ConfigMap", s.Namespace+"/cozystack-version")
	preview, err := s.Preview(t, s.values(values("stamp", 38)))
	require.NoError(t, err)
	assert.Len(t, parse(t, preview).of("Job"), 1, "a history shows that this is no fresh install")

	s.Cluster.Delete(t, "v1", "ConfigMap", s.Namespace+"/cozystack-version-history")
	s.deploy(t, noNode+values("skip", 36))
	assert.Nil(t, s.Cluster.Get(t, "v1", "ConfigMap", s.Namespace+"/cozystack-version"))
	s.Uninstall(t)
	s.deploy(t, noNode+values("stamp", 36))
	assert.Equal(t, "36", s.version(t))
	s.deploy(t, noNode+values("stamp", 36))
	s.deploy(t, values("stamp", 38)+"\nimage: {command: [/usr/local/bin/cozymigrate]}")
	assert.Equal(t, "38", s.version(t))
	assert.Contains(t, s.logs(t), "rebind-tenant-claims", "the upgrade migrates, and does not only stamp")

	offline := render(t, "cozymigrate", values("stamp", 38))
	assert.Len(t, offline.of("Job"), 1, "without lookups nothing is known")
	assert.Empty(t, offline.of("ConfigMap"))
}

func existingAccountAndRole(t *testing.T, s site) {
	s.Cluster.Applyf(t, "{apiVersion: v1, kind: ServiceAccount, metadata: {name: mine, namespace: %s}}", s.Namespace)
	const values = "serviceAccount: {name: mine}\n" +
		"migrations: {timeoutSeconds: 0, retries: 0, hooks: [pre-install, pre-upgrade]}\n"
	require.Error(t, s.TryDeploy(t, s.values(values+"rbac: {create: false, clusterRole: view}")))
	assert.Contains(t, s.hookEnding(t).Message, "forbidden")

	s.deploy(t, values+"rbac: {create: false, clusterRole: cluster-admin}")
	assert.Equal(t, platform.Target, s.version(t))
	assert.Equal(t, "mine", s.hookJob(t).Spec.Template.Spec.ServiceAccountName)
	assert.Nil(t, s.hookJob(t).Spec.ActiveDeadlineSeconds)
}

func workOutlastsTheTimeout(t *testing.T, s site) {
	// At 20 requests a second the rewrite needs 15 seconds, and it gets 5.
	widgets := platform.OldWidgets(t, s.Cluster, "slow.example.com", 300)
	s.deploy(t, "qps: 20\nconcurrency: 2\nmigrations: {timeoutSeconds: 5, retries: 0}")
	assert.NotZero(t, widgets.InEtcd(t)["v1alpha1"])
	assert.Equal(t, []string{"v1alpha1", "v1"}, widgets.StoredVersions(t))

	s.deploy(t, "")
	assert.Equal(t, map[string]int{"v1": 300}, widgets.InEtcd(t))
	assert.Equal(t, []string{"v1"}, widgets.StoredVersions(t))
	assert.Equal(t, platform.Target, s.version(t))
}
