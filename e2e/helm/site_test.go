package helm

import (
	"context"
	"encoding/base64"
	"fmt"
	"os"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/spf13/pflag"
	"github.com/stretchr/testify/require"
	"helm.sh/helm/v3/pkg/kube"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/cozystack/cozymigrate/e2e/internal/binary"
	"github.com/cozystack/cozymigrate/e2e/internal/platform"
	"github.com/cozystack/cozymigrate/internal/testbed"
	"github.com/cozystack/cozymigrate/runner"
	"github.com/cozystack/cozymigrate/runner/cli"
	"github.com/cozystack/cozymigrate/runner/helm"
)

// asRunner makes the test program a runner that has the one migration of these tests.
const asRunner = "BE_THE_RUNNER"

func TestMain(m *testing.M) {
	if os.Getenv(asRunner) != "" {
		cli.Main(cli.Program{Migrations: []runner.Migration{migration()}})
	}
	kube.ManagedFieldsManager = "helm" // as for the command; the SDK would take the name of the test program
	os.Exit(m.Run())
}

var configMaps = corev1.SchemeGroupVersion.WithResource("configmaps")

// migration acts on the ConfigMaps labelled data=yes in the counter's namespace. Like a real one, it selects them by
// their owner, which a hand-over changes. It is not deferrable.
func migration() runner.Migration {
	var to, jq string
	return runner.Migration{
		From: 1, Name: "protect",
		Flags: func(flags *pflag.FlagSet) {
			flags.StringVar(&to, "to", "", "release to hand over to, in place of keeping")
			flags.StringVar(&jq, "jq", "", "edit to make to the records of the release old, in place of keeping")
		},
		Plan: func(ctx context.Context, env *runner.Env) ([]runner.Change, error) {
			if jq != "" {
				old := helm.Release{Namespace: env.Namespace, Name: "old"}
				return []runner.Change{helm.EditRecords(ctx, env, old, "edit", runner.JQ(jq, nil))}, nil
			}
			labelled, err := env.List(ctx, configMaps, env.Namespace, "data=yes")
			if err != nil {
				return nil, err
			}
			var objects []*runner.Object
			var moves []helm.Move
			for _, object := range labelled {
				if owner := object.GetAnnotations()["meta.helm.sh/release-name"]; strings.HasPrefix(owner, "old") ||
					owner == "taker" {
					objects = append(objects, object)
					moves = append(moves, helm.Move{Object: object, To: helm.Release{Name: to}})
				}
			}
			if to == "" {
				return []runner.Change{helm.Keep(ctx, env, configMaps, objects...)}, nil
			}
			return []runner.Change{helm.HandOver(ctx, env, configMaps, moves...)}, nil
		},
	}
}

var shared = testbed.Shared[*testbed.Cluster]{Start: func(t testbed.T) *testbed.Cluster {
	c := testbed.Start(t, testbed.Options{})
	c.InstallFlux(t)
	return c
}}

// site is a namespace of a cluster.
type site struct {
	*testbed.Cluster
	t         testing.TB
	namespace string
}

var sites atomic.Int32

// newSite makes a namespace, whose releases end with the test, since retire and check see the whole cluster.
func newSite(t testing.TB, c *testbed.Cluster) site {
	s := site{c, t, fmt.Sprint("site-", sites.Add(1))}
	platform.SetVersion(t, c, s.namespace, "1")
	t.Cleanup(func() {
		ctx, all := context.WithoutCancel(t.Context()), metav1.ListOptions{}
		require.NoError(t, c.Client.CoreV1().Secrets(s.namespace).DeleteCollection(ctx, metav1.DeleteOptions{}, all))
		require.NoError(t, c.Client.CoreV1().ConfigMaps(s.namespace).DeleteCollection(ctx, metav1.DeleteOptions{}, all))
	})
	return s
}

// eachPair runs a test for each Helm on the records that each Helm wrote.
func eachPair(t *testing.T, test func(t *testing.T, s site, writer, reader judge)) {
	c := shared.Turn(t)
	for _, writer := range judges {
		for _, reader := range judges {
			t.Run(fmt.Sprint(writer, " then ", reader), func(t *testing.T) { test(t, newSite(t, c), writer, reader) })
		}
	}
}

func eachJudge(t *testing.T, test func(t *testing.T, s site, h judge)) {
	c := shared.Turn(t)
	for _, h := range judges {
		t.Run(h.String(), func(t *testing.T) { test(t, newSite(t, c), h) })
	}
}

func (s site) must(err error) {
	s.t.Helper()
	require.NoError(s.t, err)
}

// run runs the runner with JSON output.
func (s site) run(args ...string) binary.Result {
	self, err := os.Executable()
	s.must(err)
	env := []string{asRunner + "=1", "KUBECONFIG=" + s.Kubeconfig}
	result := binary.Exec(s.t, env, self, append(args, "-n", s.namespace, "-o", "json")...).Wait()
	require.NotContains(s.t, result.Output(), password)
	require.NotContains(s.t, result.Output(), base64.StdEncoding.EncodeToString([]byte(password)))
	return result
}

// migrate runs `up` or `plan`, and returns what became of the migration.
func (s site) migrate(code int, args ...string) binary.Migration {
	s.t.Helper()
	var report binary.Report
	s.run(args...).Expect(s.t, code).Decode(s.t, &report)
	require.Len(s.t, report.Migrations, 1)
	return report.Migrations[0]
}

// job runs a command outside the sequence.
func (s site) job(code int, args ...string) (result binary.Migration) {
	s.t.Helper()
	s.run(args...).Expect(s.t, code).Decode(s.t, &result)
	return result
}

// through returns the site as reached by way of a proxy.
func (s site) through(intercept testbed.Interceptor) site {
	c := *s.Cluster
	c.Kubeconfig = s.Proxy(s.t, intercept).Kubeconfig
	s.Cluster = &c
	return s
}

func (s site) configMap(name string) *unstructured.Unstructured {
	return s.Get(s.t, "v1", "ConfigMap", s.namespace+"/"+name)
}

func (s site) annotate(kind, name, key, value string) {
	s.Patch(s.t, "v1", kind, s.namespace+"/"+name, fmt.Sprintf(`{"metadata":{"annotations":{%q:%q}}}`, key, value))
}

func (s site) secrets(selector string) []corev1.Secret {
	list, err := s.Client.CoreV1().Secrets(s.namespace).List(s.t.Context(), metav1.ListOptions{LabelSelector: selector})
	s.must(err)
	return list.Items
}

func (s site) patchRecord(release string, revision int, patch string) {
	s.Patch(s.t, "v1", "Secret", fmt.Sprintf("%s/sh.helm.release.v1.%s.v%d", s.namespace, release, revision), patch)
}

func documents(all ...string) string { return strings.Join(all, "\n---\n") }

const (
	password = "hunter2"

	data  = `{apiVersion: v1, kind: ConfigMap, metadata: {name: data, labels: {data: "yes"}}, data: {rows: many}}`
	other = `{apiVersion: v1, kind: Secret, metadata: {name: other}, stringData: {password: ` + password + `}}`
)
