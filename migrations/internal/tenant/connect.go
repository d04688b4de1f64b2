package tenant

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/cozystack/cozymigrate/internal/kube"
	"github.com/cozystack/cozymigrate/runner"
)

const (
	probeTimeout   = 5 * time.Second
	probePatience  = 2 * time.Second
	requestTimeout = 30 * time.Second
	maxReply       = 16 << 20
)

// connect reaches a tenant through its admin kubeconfig. The connection is closed when ctx ends.
func connect(ctx context.Context, env *runner.Env, release metav1.Object) (kubernetes.Interface, error) {
	where := runner.Subject{Kind: "Secret", Namespace: release.GetNamespace(), Name: release.GetName() + "-admin-kubeconfig"}
	secret, err := env.Client.CoreV1().Secrets(where.Namespace).Get(ctx, where.Name, metav1.GetOptions{})
	if err != nil && !apierrors.IsNotFound(err) {
		return nil, fmt.Errorf("reading %s: %w", where, err)
	}
	keys := []string{"super-admin.conf", "super-admin.svc"} // the public address, and the in-cluster one
	if os.Getenv("KUBERNETES_SERVICE_HOST") != "" {
		slices.Reverse(keys)
	}
	var first error
	for i, key := range keys {
		if err != nil || len(secret.Data[key]) == 0 || i > 0 && bytes.Equal(secret.Data[key], secret.Data[keys[0]]) {
			continue
		}
		cfg, err := parseKubeconfig(secret.Data[key])
		if err != nil {
			return nil, &runner.Pending{
				Reason: fmt.Sprintf("key %s of %s %v", key, where, err),
				Remedy: "store a kubeconfig with an https address and inline credentials there",
			}
		}
		client, err := dial(ctx, kube.Configure(cfg, kube.Limits{QPS: env.QPS, Timeout: requestTimeout, MaxReply: maxReply}))
		if err == nil {
			return client, nil
		}
		first = cmp.Or(first, err)
	}
	if first == nil {
		return nil, &runner.Pending{Reason: "it has no kubeconfig yet in " + where.String(), Remedy: "run again once its control plane is up"}
	}
	return nil, &runner.Pending{Reason: "it is unreachable: " + first.Error(), Remedy: "run again once its API server answers"}
}

// dial gives up quickly, so that a sleeping tenant does not keep a slot from the others.
func dial(ctx context.Context, cfg *rest.Config) (kubernetes.Interface, error) {
	httpClient, err := rest.HTTPClientFor(cfg)
	if err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, func() { utilnet.CloseIdleConnectionsFor(httpClient.Transport) })
	client, err := kubernetes.NewForConfigAndClient(cfg, httpClient)
	if err != nil {
		return nil, err
	}
	probe, cancel := context.WithTimeoutCause(kube.WithPatience(ctx, probePatience), probeTimeout, fmt.Errorf("no answer within %s", probeTimeout))
	defer cancel()
	return client, client.Discovery().RESTClient().Get().AbsPath("/version").Do(probe).Error()
}
