package testbed

import (
	"context"
	"maps"
	"slices"
	"strings"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"k8s.io/apimachinery/pkg/util/sets"
)

// Etcd connects to the cluster's store. The caller closes the client.
func (c *Cluster) Etcd(t T) *clientv3.Client {
	t.Helper()
	client, err := clientv3.New(clientv3.Config{
		Endpoints: []string{c.etcdURL}, Logger: zap.NewNop(), Context: context.WithoutCancel(t.Context()),
		MaxCallSendMsgSize: 64 << 20,
	})
	Must(t, err)
	return client
}

// Raw returns the stored bytes of every key under /registry/<prefix>.
func (c *Cluster) Raw(t T, prefix string) map[string]string {
	t.Helper()
	reply, err := c.store.Get(context.WithoutCancel(t.Context()), "/registry/"+prefix, clientv3.WithPrefix())
	Must(t, err)
	stored := make(map[string]string, len(reply.Kvs))
	for _, kv := range reply.Kvs {
		stored[string(kv.Key)] = string(kv.Value)
	}
	return stored
}

// Snapshot notes what the cluster holds, and returns a function that puts it all back in one etcd transaction.
func (c *Cluster) Snapshot(t T) (restore func(T)) {
	t.Helper()
	saved := c.restorable(t)
	return func(t T) {
		t.Helper()
		var ops []clientv3.Op
		var definitions []string
		now := c.restorable(t)
		for key := range sets.KeySet(now).Union(sets.KeySet(saved)) {
			value, known := saved[key]
			switch {
			case value == now[key], !known && strings.HasPrefix(key, rangesKey):
				continue
			case known:
				ops = append(ops, clientv3.OpPut(key, value))
			default:
				ops = append(ops, clientv3.OpDelete(key))
			}
			if name, found := strings.CutPrefix(key, definitionsKey); found {
				definitions = append(definitions, name)
			}
		}
		_, err := c.store.Txn(context.WithoutCancel(t.Context())).Then(ops...).Commit()
		Must(t, err)
		c.awaitDefinitions(t, definitions)
	}
}

const (
	definitionsKey = "/registry/apiextensions.k8s.io/customresourcedefinitions/"
	rangesKey      = "/registry/ranges/"
	addressesKey   = "/registry/ipaddresses/"
)

// housekeeping starts the keys that the API server writes for itself, at times of its own choosing.
var housekeeping = []string{
	"leases/kube-system/", "masterleases/", "peerserverleases/", "flowschemas/", "prioritylevelconfigurations/",
	"ipaddresses/10.96.0.1\x00", "servicecidrs/kubernetes", "services/specs/default/kubernetes\x00",
	"configmaps/kube-system/extension-apiserver-authentication", "configmaps/kube-system/kube-apiserver-",
}

// restorable is Contents with the record of the addresses and ports that Services have.
func (c *Cluster) restorable(t T) map[string]string {
	t.Helper()
	stored := c.Raw(t, "")
	maps.DeleteFunc(stored, func(key, value string) bool {
		name := strings.TrimPrefix(key, "/registry/") + "\x00" // A prefix that ends likewise matches one key.
		automanaged := strings.HasPrefix(name, "apiregistration.k8s.io/") &&
			strings.Contains(value, "kube-aggregator.kubernetes.io/automanaged")
		return automanaged ||
			slices.ContainsFunc(housekeeping, func(prefix string) bool { return strings.HasPrefix(name, prefix) })
	})
	return stored
}

// Contents returns the stored bytes of every key but the API server's own.
func (c *Cluster) Contents(t T) map[string]string {
	t.Helper()
	stored := c.restorable(t)
	maps.DeleteFunc(stored, func(key, _ string) bool {
		return strings.HasPrefix(key, rangesKey) || strings.HasPrefix(key, addressesKey)
	})
	return stored
}
