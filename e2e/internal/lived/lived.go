// Package lived is a tenant cluster as people use it: with a provisioner that really creates and deletes volumes,
// and with Flux, operators and webhooks that act on it too.
package lived

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/cozystack/cozymigrate/e2e/internal/node"
	"github.com/cozystack/cozymigrate/e2e/internal/platform"
	"github.com/cozystack/cozymigrate/internal/testbed"
)

// Cluster has the classes kubevirt, which is the default, and fast.
type Cluster struct {
	*testbed.Cluster
	disks      *disks
	fluxClient func() (client.Client, error)
}

// Start runs a cluster until t ends.
func Start(t testbed.T, opts testbed.Options) *Cluster {
	t.Helper()
	c := &Cluster{Cluster: testbed.Start(t, opts), disks: newDisks(t)}
	if opts.Controllers { // A provisioner has nothing to do without them.
		c.disks.provision(t, c.Cluster)
	}
	node.Pretend(t, c.Cluster)
	platform.TenantClasses(t, c.Cluster, "kubevirt", "fast")
	c.Patch(t, "storage.k8s.io/v1", "StorageClass", "kubevirt",
		`{"metadata":{"annotations":{"storageclass.kubernetes.io/is-default-class":"true"}}}`)
	// Otherwise the library under Flux complains that it has no logger.
	log.SetLogger(klog.New(log.NullLogSink{}))
	c.fluxClient = sync.OnceValues(func() (client.Client, error) { return client.New(c.Config, client.Options{}) })
	return c
}

// Site is a namespace that looks, through its proxy, like a cluster of its own.
type Site struct {
	*Cluster
	NS    string
	Proxy *testbed.Proxy

	t           testbed.T
	interceptor atomic.Pointer[testbed.Interceptor]
}

var sites atomic.Int64

// NewSite makes a site, and clears it when t ends.
func (c *Cluster) NewSite(t testbed.T) *Site {
	t.Helper()
	s := &Site{Cluster: c, NS: fmt.Sprint("site", sites.Add(1)), t: t}
	s.Intercept(nil)
	s.Proxy = c.Proxy(t, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		partitioned := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			platform.Partition(s.NS, w, r, next)
		})
		if intercept := *s.interceptor.Load(); intercept != nil {
			intercept(w, r, partitioned)
			return
		}
		partitioned(w, r)
	})
	c.Namespace(t, s.NS)
	t.Cleanup(func() { platform.RemoveClaims(t, c.Cluster, s.NS) })
	return s
}

// Intercept sees the requests to the site's proxy as their sender wrote them. nil passes everything.
func (s *Site) Intercept(intercept testbed.Interceptor) { s.interceptor.Store(&intercept) }

// FreeLease spares the next run the wait for a killed one's Lease to expire.
func (s *Site) FreeLease() {
	s.Delete(s.t, "coordination.k8s.io/v1", "Lease", s.NS+"/cozymigrate-rebind")
}

// ClaimManifest is a claim of class kubevirt. metadata holds further entries of a YAML flow mapping.
func (s *Site) ClaimManifest(name, metadata string) string {
	return fmt.Sprintf(`
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: %s, namespace: %s, %s}
spec: %s`, name, s.NS, metadata, platform.ClaimSpec)
}

// WithoutClass takes the class out of a manifest, so that its claims get the default.
func WithoutClass(manifest string) string {
	return strings.ReplaceAll(manifest, "storageClassName: kubevirt, ", "")
}

// Claims creates claims as a person would, and fills them.
func (s *Site) Claims(names ...string) {
	s.t.Helper()
	s.Provision(names, func() {
		for _, name := range names {
			platform.Create(s.t, s.Cluster.Cluster, s.ClaimManifest(name, ""))
		}
	})
}

// Provision calls create, which must bring about the named claims. Each gets a volume, and bytes of its own on it.
func (s *Site) Provision(names []string, create func()) {
	s.t.Helper()
	for _, name := range names {
		s.disks.expect(s.NS, name)
	}
	create()
	for _, name := range names {
		polls := 0
		testbed.Eventually(s.t, "claim "+name+" to bind", func() error {
			claim, err := s.Claim(name)
			if err != nil || claim.Status.Phase == corev1.ClaimBound {
				return err
			}
			if polls++; polls%40 == 0 { // A touch spares the wait for the PV controller's resync after a lost race.
				for _, value := range []string{`""`, "null"} {
					s.Patch(s.t, "v1", "PersistentVolumeClaim", s.NS+"/"+name,
						`{"metadata":{"annotations":{"touch":`+value+`}}}`)
				}
			}
			return fmt.Errorf("it is %s", claim.Status.Phase)
		})
		testbed.Must(s.t, s.disks.fill(s.NS, name))
	}
}

// StatefulSet has create make a set whose template is called data, and waits until its replicas are Ready on filled
// claims, which it returns.
func (s *Site) StatefulSet(name string, replicas int, create func()) (claims []string) {
	s.t.Helper()
	for i := range replicas {
		claims = append(claims, fmt.Sprintf("data-%s-%d", name, i))
	}
	s.Provision(claims, create)
	platform.AwaitReady(s.t, s.Cluster.Cluster, s.NS, name, replicas)
	return claims
}

// Claim reads a claim.
func (s *Site) Claim(name string) (*corev1.PersistentVolumeClaim, error) {
	return s.Client.CoreV1().PersistentVolumeClaims(s.NS).Get(context.WithoutCancel(s.t.Context()), name,
		metav1.GetOptions{})
}

// CheckData returns an error unless a claim is Bound to a volume with the bytes that it was filled with.
func (s *Site) CheckData(name string) error {
	claim, err := s.Claim(name)
	if err != nil {
		return err
	}
	if claim.Status.Phase != corev1.ClaimBound || claim.DeletionTimestamp != nil {
		return fmt.Errorf("claim %s is %s, and terminating: %t", name, claim.Status.Phase,
			claim.DeletionTimestamp != nil)
	}
	return s.CheckVolume(claim.Spec.VolumeName, name)
}

// CheckVolume returns an error unless a volume has the bytes that a claim was filled with.
func (s *Site) CheckVolume(volume, claim string) error { return s.disks.check(volume, s.NS, claim) }

// Disown says that the owner of some claims no longer wants their data.
func (s *Site) Disown(claims ...string) {
	for _, claim := range claims {
		s.disks.disown(s.NS, claim)
	}
}

// Harm lists each time that wanted data was deleted, or its claim was given an empty volume.
func (s *Site) Harm() []string { return s.disks.harmIn(s.NS) }

// Traces lists the journals and guards that are left.
func (s *Site) Traces() (traces []string) {
	s.t.Helper()
	ctx, by := s.t.Context(), func(selector string) metav1.ListOptions {
		return metav1.ListOptions{LabelSelector: selector}
	}
	volumes, err := s.Client.CoreV1().PersistentVolumes().List(ctx, by(platform.SiteLabel+"="+s.NS))
	testbed.Must(s.t, err)
	for _, volume := range volumes.Items {
		if metav1.HasAnnotation(volume.ObjectMeta, "cozymigrate.cozystack.io/rebind-journal") {
			traces = append(traces, "PersistentVolume/"+volume.Name)
		}
	}
	secrets, err := s.Client.CoreV1().Secrets(s.NS).List(ctx, by("cozymigrate.cozystack.io/workload-journal"))
	testbed.Must(s.t, err)
	for _, secret := range secrets.Items {
		traces = append(traces, "Secret/"+secret.Name)
	}
	for _, kind := range []string{"ValidatingAdmissionPolicy", "ValidatingAdmissionPolicyBinding"} {
		if s.Get(s.t, "admissionregistration.k8s.io/v1", kind, "cozymigrate-rebind-"+s.NS) != nil {
			traces = append(traces, kind)
		}
	}
	return traces
}
