package runner

import (
	"context"
	"log/slog"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/cozystack/cozymigrate/internal/kube"
)

// Env is the cluster being migrated. Its clients retry transient errors, and stop when the lock is lost.
type Env struct {
	Client  kubernetes.Interface
	Dynamic dynamic.Interface
	// Config makes further clients that behave the same.
	Config *rest.Config
	// Namespace and Counter name the counter's ConfigMap. Counter is empty in a tenant.
	Namespace, Counter string
	// Concurrency and QPS are the operator's limits. A QPS of zero is no limit.
	Concurrency int
	QPS         float32
	Log         *slog.Logger
	// Progress is nil unless a person is watching.
	Progress Progress
	// DryRun tells a plan that nothing will be applied, so that waiting for the cluster would be in vain.
	DryRun bool
	// Tenant is nil unless the Env is a tenant cluster.
	Tenant *Tenant
}

// Progress shows how far the work has come.
type Progress interface {
	// Status replaces the line that was shown before. An empty line removes it.
	Status(line string)
}

// Tenant says which tenant cluster an Env is.
type Tenant struct {
	// ObjectMeta has the namespace, name, labels and annotations of the object that stands for the tenant.
	metav1.ObjectMeta
	// Management is the cluster that holds that object.
	Management *Env
}

// ConfigFor returns a Config whose requests act as if they were all made with ctx. It lets a library that takes no
// context, such as Helm's, write during an Apply, and stops it with the run.
func (e *Env) ConfigFor(ctx context.Context) *rest.Config { return kube.Bind(ctx, e.Config) }
