package rebind

import (
	"context"
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/cozystack/cozymigrate/internal/kube"
)

const (
	// manyClaims make a watch worth having even with few pods: each list waits for the server's cache to catch up.
	manyClaims = 20
	// maxFollowed bounds the names that a follower keeps, since a tenant's API server can send without end.
	maxFollowed = 20_000
)

// follower watches a namespace with many pods or claims, to spare a list of its pods for each claim.
// It only ever vouches that a claim is unused. Where it cannot, for whatever reason, the pods are listed after all.
type follower struct {
	lifetime context.Context // of the cluster's work, not of one claim's
	start    sync.Once

	mu   sync.Mutex
	used sets.Set[string] // claims that some pod has referred to
	live bool
}

// lastLook returns the pods that use a claim now.
func (c *Cluster) lastLook(ctx context.Context, claim *corev1.PersistentVolumeClaim) ([]*corev1.Pod, error) {
	if f := c.followers[claim.Namespace]; f != nil {
		f.start.Do(func() { f.follow(f.lifetime, c.Client.CoreV1().Pods(claim.Namespace)) })
		if f.vouchesFor(claim.Name) {
			return nil, nil
		}
	}
	return c.holders(ctx, claim)
}

func (f *follower) follow(ctx context.Context, pods corev1client.PodInterface) {
	var version string
	list := func(ctx context.Context, opts metav1.ListOptions) (*corev1.PodList, error) {
		page, err := pods.List(ctx, opts)
		if err == nil {
			version = page.ResourceVersion
		}
		return page, err
	}
	if kube.Each(ctx, list, metav1.ListOptions{Limit: pageSize}, f.note) != nil {
		return
	}
	watcher, err := pods.Watch(ctx, metav1.ListOptions{ResourceVersion: version})
	if err != nil {
		return
	}
	f.setLive(true)
	go func() {
		defer watcher.Stop()
		defer f.setLive(false)
		for event := range watcher.ResultChan() {
			if pod, ok := event.Object.(*corev1.Pod); !ok || f.note(pod) != nil {
				return
			}
		}
	}()
}

func (f *follower) note(pod *corev1.Pod) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, claim := range claimsOf(pod) {
		if f.used.Insert(claim.Name); f.used.Len() > maxFollowed || len(claim.Name) > 253 {
			return errTooMany
		}
	}
	return nil
}

func (f *follower) setLive(live bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.live = live
}

func (f *follower) vouchesFor(claim string) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.live && !f.used.Has(claim)
}
