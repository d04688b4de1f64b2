package storageversion

import (
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admission/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/cozystack/cozymigrate/e2e/internal/binary"
	"github.com/cozystack/cozymigrate/e2e/internal/platform"
	"github.com/cozystack/cozymigrate/internal/testbed"
)

// These scenarios touch every resource, so they take turns, and each finds the cluster as the last one left it.
func TestWholeCluster(t *testing.T) {
	t.Parallel()
	keys := keyring{file: filepath.Join(t.TempDir(), "encryption.yaml")}
	keys.rotate(t, "first")
	c := testbed.Start(t, testbed.Options{APIServerFlags: []string{"--encryption-provider-config=" + keys.file}})
	t.Run("keyRotation", func(t *testing.T) { keyRotation(t, c, &keys) })
	inTurn(t, c, allWithoutStates, all, brokenAggregatedAPI, watch, secretRefused)
}

type keyring struct {
	file string
	keys []string
}

func (k *keyring) rotate(t *testing.T, name string) {
	secret := base64.StdEncoding.EncodeToString([]byte((rand.Text() + rand.Text())[:32]))
	k.keys = append([]string{fmt.Sprintf("{name: %s, secret: %q}", name, secret)}, k.keys...)
	require.NoError(t, os.WriteFile(k.file, fmt.Appendf(nil, `
apiVersion: apiserver.config.k8s.io/v1
kind: EncryptionConfiguration
resources: [{resources: [secrets], providers: [{aescbc: {keys: [%s]}}]}]`, strings.Join(k.keys, ", ")), 0o600))
}

func keyRotation(t *testing.T, c *testbed.Cluster, keys *keyring) {
	for i := range 12 {
		c.Applyf(t, `{apiVersion: v1, kind: Secret, metadata: {name: s%d, namespace: default},
			immutable: %t, stringData: {password: hunter2}}`, i, i == 0)
	}
	assertKey := func(name string) {
		t.Helper()
		stored := c.Raw(t, "secrets/")
		assert.Len(t, stored, 12)
		for key, raw := range stored {
			assert.True(t, strings.HasPrefix(raw, "k8s:enc:aescbc:v1:"+name+":"), key)
		}
	}
	before := c.Get(t, "v1", "Secret", "default/s1")
	keys.rotate(t, "second")
	c.StopAPIServer()
	c.StartAPIServer(t)
	assertKey("first")

	binary.OK(t, c.Kubeconfig, "storage-versions", "--strict", "secrets")
	assertKey("second")
	after := c.Get(t, "v1", "Secret", "default/s1")
	after.SetResourceVersion(before.GetResourceVersion())
	assert.Equal(t, before, after)
}

func allWithoutStates(t *testing.T, c *testbed.Cluster, _ string) {
	before := c.Raw(t, "secrets/")
	proxy := record(t, c, nil)
	assert.Contains(t, binary.OK(t, proxy.Kubeconfig, only("core", "--all")...).Stdout, "the CRD is not installed")
	assert.Equal(t, 12, proxy.count("/secrets/"))
	assert.Zero(t, proxy.count("/apis/"))
	assert.Equal(t, before, c.Raw(t, "secrets/"), "what is current does not reach etcd")
}

func all(t *testing.T, c *testbed.Cluster, group string) {
	installMigrationCRDs(t, c)
	w := platform.OldWidgets(t, c, group, 5)
	binary.OK(t, c.Kubeconfig, "storage-versions", "--all", "--strict")
	assertMigrated(t, w, 5)

	_, discovered, err := c.Client.Discovery().WithLegacy().ServerGroupsAndResources()
	require.NoError(t, err)
	for _, list := range discovered {
		for _, r := range list.APIResources {
			name := r.Name
			if group, _, found := strings.Cut(list.GroupVersion, "/"); found {
				name += "." + group
			}
			if r.StorageVersionHash != "" {
				current, persisted := hashes(t, c, name)
				assert.Equal(t, r.StorageVersionHash, current, name)
				assert.Equal(t, []string{current}, persisted, name)
			}
		}
	}
	assert.Nil(t, c.Get(t, migrationAPI, "StorageState", "componentstatuses"))

	idle := record(t, c, nil)
	binary.OK(t, idle.Kubeconfig, "storage-versions", "--all", "--strict")
	assert.Zero(t, idle.count(""))

	// This is how an upgrade of Kubernetes shows: the hash in discovery is no longer the state's.
	want, _ := hashes(t, c, "secrets")
	c.Patch(t, migrationAPI, "StorageState", "secrets",
		`{"status":{"currentStorageVersionHash":"old","persistedStorageVersionHashes":["old"]}}`, "status")
	c.Patch(t, migrationAPI, "StorageState", "pods", `{"status":{"lastHeartbeatTime":"2020-01-01T00:00:00Z"}}`, "status")
	gate := newGate(func(r *http.Request) bool { return r.URL.Path == "/api/v1/secrets" })
	proxy := record(t, c, gate.intercept)
	run := binary.Start(t, proxy.Kubeconfig, "storage-versions", "--all", "--strict")
	gate.meanwhile(t, func() {
		_, persisted := hashes(t, c, "secrets")
		assert.Equal(t, []string{"old", want}, persisted)
	})
	run.Wait().Expect(t, 0)
	_, persisted := hashes(t, c, "secrets")
	assert.Equal(t, []string{want}, persisted)
	assert.Equal(t, 12, proxy.count("/api/v1/"))
	assert.Equal(t, 1, proxy.count("/storagestates/pods/status"))
}

func brokenAggregatedAPI(t *testing.T, c *testbed.Cluster, group string) {
	// The service does not exist, so the API server has nowhere to connect to.
	c.Applyf(t, `
apiVersion: apiregistration.k8s.io/v1
kind: APIService
metadata: {name: v1.%[1]s}
spec:
  {group: %[1]s, version: v1, groupPriorityMinimum: 100, versionPriority: 100,
   service: {namespace: default, name: missing}, insecureSkipTLSVerify: true}`, group)
	testbed.Eventually(t, "the API to be unavailable", func() error {
		if service := c.Get(t, "apiregistration.k8s.io/v1", "APIService",
			"v1."+group); !strings.Contains(fmt.Sprint(service.Object["status"]), "ServiceNotFound") {
			return errors.New("it is not checked yet")
		}
		return nil
	})
	w := platform.OldWidgets(t, c, "beside."+group, 3)
	assert.Contains(t, binary.OK(t, c.Kubeconfig, "storage-versions", "--all").Stdout,
		"repair or delete APIService v1."+group)
	assertMigrated(t, w, 3)
	c.Delete(t, "apiregistration.k8s.io/v1", "APIService", "v1."+group)
}

func watch(t *testing.T, c *testbed.Cluster, group string) {
	start := func() (*binary.Process, string) {
		address := fmt.Sprintf("127.0.0.1:%d", testbed.FreePort(t))
		return binary.Start(t, c.Kubeconfig, "storage-versions", "--watch", "--namespace=default",
			"--listen="+address), "http://" + address
	}
	leader, leaderURL := start()
	awaitPage(t, leaderURL+"/metrics", "cozymigrate_storage_leader 1")
	standby, standbyURL := start()
	standby.AwaitLog(t, "waiting for the lock")
	for _, url := range []string{leaderURL, standbyURL} {
		awaitPage(t, url+"/healthz", "ok")
		awaitPage(t, url+"/readyz", "ok")
	}
	awaitPage(t, standbyURL+"/metrics", "cozymigrate_storage_leader 0")

	awaitPage(t, leaderURL+"/metrics", "cozymigrate_storage_runs_total")
	request(t, c, "watched", "", "secrets")
	awaitPage(t, leaderURL+"/metrics", `cozymigrate_storage_objects_total{outcome="rewritten",resource="secrets"} 12`)
	awaitPhase(t, c, "watched", "Succeeded")

	leader.Signal(syscall.SIGTERM)
	leader.Wait().Expect(t, 0)
	awaitPage(t, standbyURL+"/metrics", "cozymigrate_storage_runs_total")
	w := platform.Widgets{Cluster: c, Group: group}
	w.Store(t, "v1alpha1")
	w.Create(t, 3, 0)
	w.Store(t, "v1")
	testbed.Eventually(t, "the new leader to trim", func() error {
		if stored := w.StoredVersions(t); len(stored) > 1 {
			return fmt.Errorf("storedVersions is %v", stored)
		}
		return nil
	})
	assert.Equal(t, map[string]int{"v1": 3}, w.InEtcd(t))
}

func awaitPhase(t *testing.T, c *testbed.Cluster, name, want string) {
	t.Helper()
	testbed.Eventually(t, name+" to be "+want, func() error {
		if got, message := phase(migration(t, c, name)); got != want {
			return fmt.Errorf("it is %s: %s", got, message)
		}
		return nil
	})
}

func awaitPage(t *testing.T, url, words string) {
	t.Helper()
	testbed.Eventually(t, url+" to say "+words, func() error {
		req, err := http.NewRequestWithContext(t.Context(), http.MethodGet, url, nil)
		require.NoError(t, err)
		resp, err := http.DefaultClient.Do(req)
		if err != nil {
			return err
		}
		defer resp.Body.Close()
		body, err := io.ReadAll(resp.Body)
		if err == nil && (resp.StatusCode != http.StatusOK || !strings.Contains(string(body), words)) {
			err = fmt.Errorf("%s: %s", resp.Status, body)
		}
		return err
	})
}

func secretRefused(t *testing.T, c *testbed.Cluster, _ string) {
	probe := &unstructured.Unstructured{Object: map[string]any{"apiVersion": "v1", "kind": "Secret"}}
	admit(t, c, probe, func(request *admissionv1.AdmissionRequest) string {
		if request.Name == "s3" {
			return "hunter2 is too short"
		}
		return ""
	})
	run := binary.Run(t, c.Kubeconfig, "storage-versions", "--strict", "secrets").Expect(t, 3)
	assert.Contains(t, run.Stdout, `default/s3: status 400 from webhook "judge.example.com"`)
	assert.NotContains(t, run.Output(), "hunter2")
	assert.NotContains(t, fmt.Sprint(migrations(t, c, "")), "hunter2")

	assert.Contains(t, binary.Run(t, c.Kubeconfig, only("core")...).Expect(t, 3).Stdout, "default/s3",
		"a later run remembers it")
	c.Delete(t, "v1", "Secret", "default/s3")
	binary.OK(t, c.Kubeconfig, only("core")...)
	assert.Contains(t, binary.Run(t, c.Kubeconfig, only("apps", "secrets")...).Expect(t, 3).Stdout,
		"not in --storage-groups")
}
