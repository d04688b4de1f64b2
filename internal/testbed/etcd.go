package testbed

import (
	"context"
	"maps"
	"slices"
	"strings"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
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
	etcd := c.Etcd(t)
	defer etcd.Close()
	reply, err := etcd.Get(context.WithoutCancel(t.Context()), "/registry/"+prefix, clientv3.WithPrefix())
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
	saved := c.Contents(t)
	return func(t T) {
		t.Helper()
		var ops []clientv3.Op
		now := c.Contents(t)
		for key := range now {
			if _, known := saved[key]; !known {
				ops = append(ops, clientv3.OpDelete(key))
			}
		}
		for key, value := range saved {
			if now[key] != value {
				ops = append(ops, clientv3.OpPut(key, value))
			}
		}
		etcd := c.Etcd(t)
		defer etcd.Close()
		_, err := etcd.Txn(context.WithoutCancel(t.Context())).Then(ops...).Commit()
		Must(t, err)
	}
}

// housekeeping starts the keys that the API server writes for itself, at times of its own choosing.
var housekeeping = []string{
	"leases/kube-system/", "masterleases/", "peerserverleases/", "flowschemas/", "prioritylevelconfigurations/",
	"ranges/", "ipaddresses/", "servicecidrs/kubernetes", "services/specs/default/kubernetes",
	"configmaps/kube-system/extension-apiserver-authentication", "configmaps/kube-system/kube-apiserver-",
}

// Contents returns the stored bytes of every key but the API server's own.
func (c *Cluster) Contents(t T) map[string]string {
	t.Helper()
	stored := c.Raw(t, "")
	maps.DeleteFunc(stored, func(key, value string) bool {
		return strings.Contains(value, "kube-aggregator.kubernetes.io/automanaged") ||
			slices.ContainsFunc(housekeeping, func(prefix string) bool { return strings.HasPrefix(key, "/registry/"+prefix) })
	})
	return stored
}
