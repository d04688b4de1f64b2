package helm

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cozystack/cozymigrate/e2e/internal/platform"
	"github.com/cozystack/cozymigrate/internal/testbed"
	"github.com/cozystack/cozymigrate/runner/runnertest"
)

const leavingLabel = "cozymigrate.cozystack.io/leaving-release"

// survivor returns a check that the ConfigMap data is still the very object that it is now.
func (s site) survivor() func(after string) {
	uid := s.configMap("data").GetUID()
	return func(after string) {
		s.t.Helper()
		now := s.configMap("data")
		require.NotNil(s.t, now, "deleted by %s", after)
		require.Equal(s.t, uid, now.GetUID(), "replaced by %s", after)
	}
}

func TestTheAnnotationAloneDoesNotSurviveAnUninstall(t *testing.T) {
	eachJudge(t, func(t *testing.T, s site, h judge) {
		s.must(h.deploy(s, "old", data))
		s.annotate("ConfigMap", "data", "helm.sh/resource-policy", "keep")
		s.must(h.uninstall(s, "old"))
		assert.Nil(t, s.configMap("data"))
	})
}

func TestKeptObjectOutlivesUpgradeRollbackAndUninstall(t *testing.T) {
	eachPair(t, func(t *testing.T, s site, writer, reader judge) {
		s.must(writer.deploy(s, "old", documents(data, other)))
		survives := s.survivor()

		assert.Equal(t, "done", s.migrate(0, "up").Outcome)

		// Flux answers the edit with an upgrade to the same chart.
		s.must(reader.deploy(s, "old", documents(data, other)))
		s.must(reader.deploy(s, "old", other))
		survives("the upgrade")
		s.must(reader.rollback(s, "old", 1))
		s.must(reader.uninstall(s, "old"))
		survives("the rollback and uninstall")
		assert.Nil(t, s.Get(t, "v1", "Secret", s.namespace+"/other"))
	})
}

func TestHandedOverObjectIsAdoptedAndOutlivesItsOldRelease(t *testing.T) {
	eachPair(t, func(t *testing.T, s site, writer, reader judge) {
		s.must(writer.deploy(s, "old", data))
		s.must(writer.deploy(s, "old", documents(data, other)))
		survives := s.survivor()
		require.ErrorContains(t, reader.deploy(s, "new", data), "invalid ownership metadata")

		assert.Equal(t, "done", s.migrate(0, "up", "--to=new").Outcome)

		s.must(reader.deploy(s, "new", strings.Replace(data, "many", "more", 1)))
		s.must(reader.rollback(s, "old", 1)) // whose manifest is empty now
		s.must(reader.uninstall(s, "old"))
		survives("the old release")
		adopted := s.configMap("data")
		assert.Equal(t, map[string]any{"rows": "more"}, adopted.Object["data"])
		assert.Equal(t, "new", adopted.GetAnnotations()["meta.helm.sh/release-name"])
		assert.NotContains(t, adopted.GetLabels(), leavingLabel)
	})
}

func TestHandOverFromTheOldReleasesOwnPreUpgradeHook(t *testing.T) {
	const hook = `
apiVersion: v1
kind: Pod
metadata: {name: migrate, annotations: {helm.sh/hook: pre-upgrade}}
spec: {restartPolicy: Never, containers: [{name: migrate, image: runner}]}`

	eachJudge(t, func(t *testing.T, s site, h judge) {
		s.must(h.deploy(s, "old", documents(data, other)))
		survives := s.survivor()
		upgraded := make(chan error, 1)
		go func() { upgraded <- h.deploy(s, "old", documents(other, hook)) }()
		testbed.Eventually(t, "the hook", func() error {
			if s.Get(t, "v1", "Pod", s.namespace+"/migrate") == nil {
				return errors.New("there is no pod")
			}
			return nil
		})

		// The test does what the hook's pod would.
		records := s.secrets("owner=helm")
		inHook := s.migrate(0, "up", "--to=new", "--strict")
		assert.Equal(t, "Later", inHook.Change("old").Code)
		assert.Equal(t, "2", platform.Version(t, s.Cluster, s.namespace))
		assert.Equal(t, records, s.secrets("owner=helm"))
		s.Patch(t, "v1", "Pod", s.namespace+"/migrate", `{"status":{"phase":"Succeeded"}}`, "status")
		s.must(<-upgraded)
		survives("the upgrade")
		s.must(h.deploy(s, "new", data))

		// The migration no longer selects the object, and still the next run finishes.
		assert.Equal(t, "done", s.migrate(0, "up", "--to=new").Change("old").Outcome)
		s.must(h.rollback(s, "old", 1))
		s.must(h.uninstall(s, "old"))
		survives("the rollback and uninstall")
		assert.NotContains(t, s.configMap("data").GetLabels(), leavingLabel)
	})
}

func TestHandOverSurvivesAFaultAtAnyWrite(t *testing.T) {
	t.Parallel()
	c := runnertest.Start(t, runnertest.Options{})
	forHelm := &testbed.Cluster{Config: c.Config, Kubeconfig: testbed.KubeconfigFile(t, c.Config)}
	s := site{forHelm, t, platform.Namespace}
	s.must(helm3{}.deploy(s, "old", data))
	s.must(helm3{}.deploy(s, "old", documents(data, other)))

	result := c.Sweep(migration(), "--to=new")

	assert.Equal(t, []string{
		"ConfigMap/cozy-system/data: hand over to release cozy-system/new",
		"Release/cozy-system/old: forget ConfigMap/data, in Helm's record of revisions 1, 2",
	}, result.Changes)
	s.must(helm4{}.uninstall(s, "old"))
	assert.NotNil(t, c.Get("v1", "ConfigMap", "cozy-system/data"))
}

func TestOldTextIsKeptInASecretThatTheRecordOwns(t *testing.T) {
	s := newSite(t, shared.Turn(t))
	s.must(helm4{}.deploy(s, "old", documents(data, other)))
	before := s.secrets("owner=helm")[0]

	plan := s.migrate(0, "plan")
	assert.Equal(t, 2, plan.Counts.Planned)
	assert.Empty(t, plan.Unknown)
	assert.Equal(t, before, s.secrets("owner=helm")[0])
	assert.Equal(t, 2, s.migrate(0, "up").Counts.Done)

	backups := s.secrets("cozymigrate.cozystack.io/backup-of=old")
	require.Len(t, backups, 1)
	assert.Equal(t, before.Data, backups[0].Data)
	assert.Equal(t, before.UID, backups[0].OwnerReferences[0].UID)
	metadata, err := helm4{}.run(s, "get", "metadata", "old")
	s.must(err)
	assert.Contains(t, metadata, "server-side apply")
	s.must(helm4{}.uninstall(s, "old"))
	assert.NotNil(t, s.configMap("data"))
}

func TestRecordIsLeftAloneIfHelmBeginsAfterThePlan(t *testing.T) {
	s := newSite(t, shared.Turn(t))
	s.must(helm3{}.deploy(s, "old", data))
	before := s.secrets("owner=helm")[0]
	begin := func() { s.patchRecord("old", 1, `{"metadata":{"labels":{"status":"pending-rollback"}}}`) }

	result := s.through(testbed.Before(http.MethodPost, "/secrets", begin)).migrate(0, "up")

	assert.Equal(t, "Later", result.Change("old").Code)
	assert.Equal(t, before.Data, s.secrets("owner=helm")[0].Data)
	assert.Contains(t, s.configMap("data").GetLabels(), leavingLabel)
}

func TestDamagedRecordIsPendingAndTheOthersAreEdited(t *testing.T) {
	s := newSite(t, shared.Turn(t))
	s.must(helm3{}.deploy(s, "old", data))
	s.must(helm3{}.deploy(s, "old", documents(data, other)))
	s.patchRecord("old", 1, `{"stringData":{"release":"`+password+`"}}`)

	result := s.migrate(1, "up", "--to=new")
	assert.Equal(t, "done", result.Change("old").Outcome)
	damaged := result.Change("sh.helm.release.v1.old.v1")
	assert.Equal(t, "UnreadableRecord", damaged.Code)
	assert.Contains(t, damaged.Remedy, "delete that Secret")

	s.Delete(t, "v1", "Secret", s.namespace+"/"+damaged.Name)
	s.migrate(0, "up", "--to=new")
	assert.NotContains(t, s.configMap("data").GetLabels(), leavingLabel)
}

func TestRecordIsLeftAloneIfItsOldTextCannotBeKept(t *testing.T) {
	s := newSite(t, shared.Turn(t))
	s.must(helm3{}.deploy(s, "old", data))
	before := s.secrets("owner=helm")
	full := s.through(testbed.Failing(http.MethodPost, "/secrets", http.StatusForbidden, "exceeded quota: "+password))

	assert.Equal(t, "Refused", full.migrate(1, "up").Change("old").Code)
	assert.Equal(t, before, s.secrets("owner=helm"))
}

func TestBadReleaseNameIsPendingAndChangesNothing(t *testing.T) {
	s := newSite(t, shared.Turn(t))
	s.must(helm3{}.deploy(s, "old", data))
	before := s.configMap("data")

	assert.Equal(t, "BadData", s.migrate(1, "up", "--to=Not a name").Change("data").Code)
	assert.Equal(t, before, s.configMap("data"))
}

func TestHandOverUnderFlux(t *testing.T) {
	c := shared.Turn(t)
	s, storage := newSite(t, c), newSite(t, c)
	flux := helm3{storage: storage.namespace}
	for _, name := range []string{"old", "new"} {
		spec := fmt.Sprintf("releaseName: %s, targetNamespace: %s", name, s.namespace)
		platform.Release(t, c, "App", storage.namespace, "the-"+name, spec)
	}
	s.must(flux.deploy(s, "old", data))

	plan := s.migrate(0, "plan", "--to=new")
	assert.Contains(t, plan.Change("old").Warnings,
		"Flux will notice the edit, and upgrade HelmRelease/"+storage.namespace+"/the-old")
	s.migrate(0, "up", "--to=new")

	s.must(flux.uninstall(s, "old"))
	labels := s.configMap("data").GetLabels()
	assert.Equal(t, "the-new", labels["helm.toolkit.fluxcd.io/name"])
	assert.Equal(t, storage.namespace, labels["helm.toolkit.fluxcd.io/namespace"])
}

func TestEditsThatMakeFluxUpgradeArePaced(t *testing.T) {
	s := newSite(t, shared.Turn(t))
	const releases, burst, interval = 7, 4, 500 * time.Millisecond
	for i := range releases {
		name := fmt.Sprint("old-", i)
		platform.Release(t, s.Cluster, "App", s.namespace, name, "")
		s.must(helm3{}.deploy(s, name, strings.Replace(data, "name: data", "name: "+name, 1)))
	}
	var mu sync.Mutex
	var firstWrite, lastEdit time.Time
	watched := s.through(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		mu.Lock()
		if firstWrite.IsZero() && testbed.Matches(r, http.MethodPatch, "/configmaps/old-") {
			firstWrite = time.Now()
		}
		if testbed.Matches(r, http.MethodPatch, "/secrets/") {
			lastEdit = time.Now()
		}
		mu.Unlock()
		next.ServeHTTP(w, r)
	})

	assert.Equal(t, 2*releases, watched.migrate(0, "up").Counts.Done)
	// A slow machine only makes this longer.
	assert.GreaterOrEqual(t, lastEdit.Sub(firstWrite), (releases-burst)*interval)
}

func TestEditRecordsChangesWhatARollbackApplies(t *testing.T) {
	s := newSite(t, shared.Turn(t))
	s.must(helm4{}.deploy(s, "old", data))
	s.must(helm4{}.deploy(s, "old", other))

	s.migrate(0, "up", `--jq=(select(.kind == "ConfigMap") | .data.rows) = "edited"`)

	s.must(helm3{}.rollback(s, "old", 1))
	assert.Equal(t, map[string]any{"rows": "edited"}, s.configMap("data").Object["data"])
}

func TestHandOverOfAnObjectThatNamesItsNewReleaseAlready(t *testing.T) {
	s := newSite(t, shared.Turn(t))
	s.must(helm3{}.deploy(s, "old", data))
	survives := s.survivor()
	s.annotate("ConfigMap", "data", "meta.helm.sh/release-name", "taker")

	s.migrate(0, "up", "--to=taker")

	s.must(helm3{}.uninstall(s, "old"))
	survives("the uninstall")
	assert.NotContains(t, s.configMap("data").GetLabels(), leavingLabel)
}

func TestKeepFailsOnceUnderAnUninstall(t *testing.T) {
	s := newSite(t, shared.Turn(t))
	s.must(helm3{}.deploy(s, "old", data))
	survives := s.survivor()
	s.patchRecord("old", 1, `{"metadata":{"labels":{"status":"uninstalling"}}}`)

	s.migrate(1, "up")
	s.migrate(0, "up")

	s.must(helm3{}.uninstall(s, "old"))
	survives("the second uninstall")
}

func TestKeepIsPendingForRecordsInConfigMaps(t *testing.T) {
	s := newSite(t, shared.Turn(t))
	s.must(helm3{}.deploy(s, "old", data))
	s.Delete(t, "v1", "Secret", s.namespace+"/sh.helm.release.v1.old.v1")
	s.Applyf(t, `
apiVersion: v1
kind: ConfigMap
metadata: {name: old.v1, namespace: %s, labels: {owner: helm, name: old, version: "1", status: deployed}}`, s.namespace)

	assert.Equal(t, "UnreadableRecord", s.migrate(1, "up").Change("old").Code)
	assert.Equal(t, "keep", s.configMap("data").GetAnnotations()["helm.sh/resource-policy"])
}
