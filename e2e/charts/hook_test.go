package charts

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	batchv1 "k8s.io/api/batch/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/cozystack/cozymigrate/e2e/internal/node"
	"github.com/cozystack/cozymigrate/e2e/internal/platform"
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
	require.ErrorContains(t, s.TryDeploy(t, s.values("migrations: {retries: 5, extraArgs: [--no-such-flag]}")), "PodFailurePolicy")
	assert.EqualValues(t, 2, s.hookEnding(t).ExitCode, "wrong usage gets one pod, whatever the retries")
	assert.Contains(t, s.hookEnding(t).Message, "--no-such-flag")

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
	manifests, err := s.Render(t, s.values("crds: {migrationStatus: false, storageVersionMigration: false}\npodLabels: {"+node.ManualLabel+`: ""}`))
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

	// A last run over a year ago makes the next one due now.
	s.deploy(t, "migrations: {enabled: false}\ncronJob: {schedule: '@yearly'}")
	s.Cluster.Patch(t, "batch/v1", "CronJob", s.Namespace+"/"+s.Name,
		fmt.Sprintf(`{"status":{"lastScheduleTime":%q}}`, time.Now().AddDate(-1, 0, -1).Format(time.RFC3339)), "status")
	s.awaitJobs(t, 2)
	assert.Equal(t, platform.Target, s.version(t))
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
