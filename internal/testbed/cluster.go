package testbed

import (
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"
)

// Options say what a cluster needs beyond etcd and an API server.
type Options struct {
	// Controllers starts a controller manager.
	Controllers bool
	// APIServerFlags and ControllerFlags come last, so they override the defaults.
	APIServerFlags, ControllerFlags []string
}

// Cluster is a running control plane, with an administrator's clients.
type Cluster struct {
	Config     *rest.Config
	Kubeconfig string // a file
	Client     kubernetes.Interface
	Dynamic    dynamic.Interface

	dir, etcdURL string
	apiFlags     []string
	api          *server
	store        *clientv3.Client
}

// The node controllers are left out: they would evict the pods of the stand-in node.
var controllers = []string{
	"persistentvolume-binder", "pvc-protection", "pv-protection", "ephemeral-volume", "resourcequota",
	"garbagecollector", "namespace", "serviceaccount", "clusterrole-aggregation",
	"deployment", "replicaset", "statefulset", "disruption", "job", "cronjob",
}

var servingCert = sync.OnceValues(func() ([]byte, error) {
	certs, key, err := cert.GenerateSelfSignedCertKey("127.0.0.1", nil, []string{"localhost"})
	return append(certs, key...), err
})

// SkipIfShort skips a test under `go test -short`, which needs no control plane.
func SkipIfShort(t T) {
	t.Helper()
	if shared, ok := t.(outliving); ok {
		SkipIfShort(shared.T)
	} else if test, ok := t.(testing.TB); ok && testing.Short() {
		test.Skip("it needs a control plane, which -short leaves out")
	}
}

// Start runs a cluster until t ends. Under `go test -short` it skips the test.
func Start(t T, opts Options) *Cluster {
	t.Helper()
	SkipIfShort(t)
	c := &Cluster{dir: t.TempDir(), etcdURL: fmt.Sprintf("http://127.0.0.1:%d", FreePort(t))}
	peerURL := fmt.Sprintf("http://127.0.0.1:%d", FreePort(t))
	etcd := startServer(t, c.dir, "etcd",
		"--data-dir="+filepath.Join(c.dir, "etcd"), "--unsafe-no-fsync", "--log-level=error",
		"--max-txn-ops=100000", "--quota-backend-bytes=8000000000",
		"--listen-client-urls="+c.etcdURL, "--advertise-client-urls="+c.etcdURL,
		"--listen-peer-urls="+peerURL, "--initial-advertise-peer-urls="+peerURL, "--initial-cluster=default="+peerURL)
	t.Cleanup(etcd.stop)

	c.configure(t)
	c.apiFlags = append(c.apiFlags, opts.APIServerFlags...)
	t.Cleanup(c.StopAPIServer)
	c.StartAPIServer(t)
	c.store = c.Etcd(t)
	t.Cleanup(func() { c.store.Close() })
	if opts.Controllers {
		c.startControllers(t, opts.ControllerFlags)
	}
	return c
}

func (c *Cluster) configure(t T) {
	t.Helper()
	serving, err := servingCert()
	Must(t, err)
	certs, err := cert.ParseCertsPEM(serving)
	Must(t, err)
	ca, err := cert.EncodeCertificates(certs...)
	Must(t, err)
	signingKey, err := keyutil.MakeEllipticPrivateKeyPEM()
	Must(t, err)
	port, token := FreePort(t), rand.Text()

	servingFile, signingFile := c.write(t, "serving.pem", serving), c.write(t, "signing.pem", signingKey)
	c.apiFlags = []string{
		"--etcd-servers=" + c.etcdURL,
		"--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", fmt.Sprintf("--secure-port=%d", port),
		"--endpoint-reconciler-type=none", "--service-cluster-ip-range=10.96.0.0/24",
		"--cert-dir=" + c.dir, "--tls-cert-file=" + servingFile, "--tls-private-key-file=" + servingFile,
		"--token-auth-file=" + c.write(t, "tokens.csv", []byte(token+",admin,admin,system:masters\n")),
		"--authorization-mode=RBAC", "--service-account-issuer=https://kubernetes.default.svc",
		"--service-account-key-file=" + signingFile, "--service-account-signing-key-file=" + signingFile,
	}
	c.Config = &rest.Config{
		Host: fmt.Sprintf("https://127.0.0.1:%d", port), BearerToken: token, QPS: -1,
		TLSClientConfig: rest.TLSClientConfig{CAData: ca}, WarningHandler: rest.NoWarnings{}, UserAgent: "testbed",
	}
	c.Kubeconfig = c.write(t, "kubeconfig", Kubeconfig(t, c.Config))
	c.Client, c.Dynamic = kubernetes.NewForConfigOrDie(c.Config), dynamic.NewForConfigOrDie(c.Config)
}

func (c *Cluster) write(t T, name string, content []byte) string {
	t.Helper()
	path := filepath.Join(c.dir, name)
	Must(t, os.WriteFile(path, content, 0o600))
	return path
}

// StartAPIServer starts the API server, again after StopAPIServer, and waits until it is ready.
func (c *Cluster) StartAPIServer(t T) {
	t.Helper()
	c.api = startServer(t, c.dir, "kube-apiserver", c.apiFlags...)
	Eventually(t, "the API server", func() error {
		c.api.mustLive(t)
		if err := c.Client.Discovery().RESTClient().Get().AbsPath("/readyz").Do(t.Context()).Error(); err != nil {
			return err
		}
		_, err := c.Client.CoreV1().Namespaces().Get(t.Context(), "default", metav1.GetOptions{})
		return err
	})
}

// StopAPIServer kills the API server and leaves etcd running.
func (c *Cluster) StopAPIServer() {
	if c.api != nil {
		c.api.stop()
	}
}

func (c *Cluster) startControllers(t T, flags []string) {
	t.Helper()
	manager := startServer(t, c.dir, "kube-controller-manager", append([]string{
		"--kubeconfig=" + c.Kubeconfig, "--leader-elect=false", "--secure-port=0",
		"--kube-api-qps=1000", "--kube-api-burst=1000", "--controllers=" + strings.Join(controllers, ","),
		"--flex-volume-plugin-dir=" + filepath.Join(c.dir, "flexvolume"),
	}, flags...)...)
	t.Cleanup(manager.stop)
	Eventually(t, "the controller manager", func() error {
		manager.mustLive(t)
		_, err := c.Client.CoreV1().ServiceAccounts("default").Get(t.Context(), "default", metav1.GetOptions{})
		return err
	})
}

// Kubeconfig renders a self-contained kubeconfig with the address, CA and token of cfg.
func Kubeconfig(t T, cfg *rest.Config) []byte {
	t.Helper()
	data, err := clientcmd.Write(clientcmdapi.Config{
		CurrentContext: "testbed",
		Contexts:       map[string]*clientcmdapi.Context{"testbed": {Cluster: "testbed", AuthInfo: "testbed"}},
		Clusters: map[string]*clientcmdapi.Cluster{
			"testbed": {Server: cfg.Host, CertificateAuthorityData: cfg.CAData},
		},
		AuthInfos: map[string]*clientcmdapi.AuthInfo{"testbed": {Token: cfg.BearerToken}},
	})
	Must(t, err)
	return data
}

// KubeconfigFile is Kubeconfig, saved until t ends.
func KubeconfigFile(t T, cfg *rest.Config) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "kubeconfig")
	Must(t, os.WriteFile(path, Kubeconfig(t, cfg), 0o600))
	return path
}
