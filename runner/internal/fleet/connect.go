package fleet

import (
	"bytes"
	"context"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"sync"
	"time"

	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"

	"github.com/cozystack/cozymigrate/internal/kube"
	"github.com/cozystack/cozymigrate/runner"
)

const (
	probeTimeout   = 5 * time.Second
	probePatience  = time.Second
	requestTimeout = 30 * time.Second

	// net/http would hold megabytes of headers, and of each reply that the budget keeps waiting.
	maxHeaders    = 64 << 10
	streamBuffer  = 256 << 10
	socketBuffer  = 1 << 20
	maxFrameBytes = 16 << 10
)

// connect reaches the tenant through its admin kubeconfig. Any error but a *runner.Pending is the management
// cluster's.
func (v *visit) connect(ctx context.Context) (*rest.Config, error) {
	where := runner.Subject{Kind: "Secret", Namespace: v.meta.Namespace, Name: v.meta.Name + v.platform.secretSuffix}
	why := &runner.Pending{
		Reason: "it has no kubeconfig yet in " + where.String(), Remedy: "run again once its control plane is up",
		Code: codeNoKubeconfig,
	}
	secret, err := kube.Get(ctx, v.job.Env.Client.CoreV1().Secrets(where.Namespace).Get, where.Name)
	if err != nil {
		return nil, fmt.Errorf("reading %s: %w", where, err)
	}
	if secret == nil {
		return nil, why
	}

	var tried []byte
	for _, key := range v.platform.preferredKeys() {
		kubeconfig := secret.Data[key]
		if len(kubeconfig) == 0 || bytes.Equal(kubeconfig, tried) {
			continue
		}
		cfg, err := v.configure(kubeconfig)
		if err != nil {
			return nil, &runner.Pending{
				Reason: fmt.Sprintf("key %s of %s %v", key, where, err),
				Remedy: "store a kubeconfig with an https address and inline credentials there",
				Code:   codeBadKubeconfig,
			}
		}
		if err = probe(ctx, cfg); err == nil {
			return cfg, nil
		}
		if tried == nil {
			why = &runner.Pending{
				Reason: "it is unreachable: " + err.Error(), Remedy: "run again once its API server answers",
				Code: codeUnreachable,
			}
		}
		tried = kubeconfig
	}
	return nil, why
}

// configure makes a configuration whose clients all share one connection, and see only inspected replies.
func (v *visit) configure(kubeconfig []byte) (*rest.Config, error) {
	given, err := parseKubeconfig(kubeconfig)
	if err != nil {
		return nil, err
	}
	tlsConfig, err := rest.TLSConfigFor(given)
	if err != nil {
		return nil, fmt.Errorf("has TLS settings that cannot be used: %w", err)
	}
	server, err := url.Parse(given.Host)
	if err != nil {
		return nil, err
	}
	transport := &http.Transport{
		Proxy: http.ProxyFromEnvironment, DialContext: v.sockets.dial, TLSClientConfig: tlsConfig,
		TLSHandshakeTimeout: requestTimeout, ForceAttemptHTTP2: true, MaxIdleConnsPerHost: v.job.Env.Concurrency,
		MaxResponseHeaderBytes: maxHeaders,
		// There is no SendPingTimeout, since its timer would keep each closed connection in memory until it fires.
		HTTP2: &http.HTTP2Config{
			MaxReceiveBufferPerStream: streamBuffer, MaxReceiveBufferPerConnection: socketBuffer,
			MaxReadFrameSize: maxFrameBytes,
		},
	}
	cfg := &rest.Config{
		Host: given.Host, BearerToken: given.BearerToken,
		ContentConfig: rest.ContentConfig{ContentType: jsonType},
		Transport: &witness{
			next:  &inspector{next: transport, server: server, token: given.BearerToken, account: &v.account},
			wrote: &v.wrote, stalled: v.stepAside, ended: v.noteAnswer,
		},
	}
	return kube.Configure(cfg, kube.Limits{QPS: v.job.Env.QPS, Timeout: requestTimeout}), nil
}

// probe gives up quickly, so that a sleeping tenant does not keep the others waiting.
func probe(ctx context.Context, cfg *rest.Config) error {
	client, err := discovery.NewDiscoveryClientForConfig(cfg)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, probeTimeout, fmt.Errorf("no answer within %s", probeTimeout))
	defer cancel()
	return client.RESTClient().Get().AbsPath("/version").Do(kube.WithPatience(ctx, probePatience)).Error()
}

// sockets are the connections to one tenant. net/http closes only idle ones, and a tenant can keep them busy.
type sockets struct {
	mu     sync.Mutex
	open   []net.Conn
	closed bool
}

func (s *sockets) dial(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := (&net.Dialer{Timeout: requestTimeout}).DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		conn.Close()
		return nil, net.ErrClosed
	}
	s.open = append(s.open, conn)
	return conn, nil
}

func (s *sockets) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, conn := range s.open {
		conn.Close()
	}
	s.open, s.closed = nil, true
}
