package cli

import (
	"cmp"
	"errors"
	"fmt"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

// connection is the flags that say which cluster to talk to, and as whom. They mean what kubectl's do.
type connection struct{ kubeconfig, context, server, as string }

func (c *connection) loader() clientcmd.ClientConfig {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = c.kubeconfig
	overrides := &clientcmd.ConfigOverrides{
		CurrentContext: c.context,
		ClusterInfo:    clientcmdapi.Cluster{Server: c.server},
	}
	return clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, overrides)
}

func (c *connection) config() (*rest.Config, error) {
	cfg, err := c.loader().ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, errors.New("no cluster is configured; pass --kubeconfig, set KUBECONFIG, or run in a pod")
	}
	if err != nil {
		return nil, fmt.Errorf("kubeconfig: %w", err)
	}
	if c.as != "" { // The loader would ignore this in a pod.
		cfg.Impersonate = rest.ImpersonationConfig{UserName: c.as}
	}
	return cfg, nil
}

// forScripts makes a kubeconfig with the runner's context and no other, so that a script cannot land in another
// cluster or act as another user. It is nil in a pod where kubectl will do the same by itself.
func (c *connection) forScripts() ([]byte, error) {
	raw, err := c.loader().RawConfig()
	if err != nil {
		return nil, err
	}
	if raw.CurrentContext = cmp.Or(c.context, raw.CurrentContext); raw.CurrentContext == "" {
		if c.server == "" && c.as == "" {
			return nil, nil
		}
		cfg, err := c.config()
		if err != nil {
			return nil, err
		}
		raw = podKubeconfig(cfg)
	}
	if err := clientcmdapi.MinifyConfig(&raw); err != nil {
		return nil, err
	}
	current := raw.Contexts[raw.CurrentContext]
	if c.server != "" {
		current.Cluster = cmp.Or(current.Cluster, "runner")
		cluster := cmp.Or(raw.Clusters[current.Cluster], clientcmdapi.NewCluster())
		cluster.Server, raw.Clusters[current.Cluster] = c.server, cluster
	}
	if c.as != "" {
		current.AuthInfo = cmp.Or(current.AuthInfo, "runner")
		user := cmp.Or(raw.AuthInfos[current.AuthInfo], clientcmdapi.NewAuthInfo())
		user.Impersonate, user.ImpersonateUID, user.ImpersonateGroups, user.ImpersonateUserExtra = c.as, "", nil, nil
		raw.AuthInfos[current.AuthInfo] = user
	}
	return clientcmd.Write(raw)
}

func podKubeconfig(cfg *rest.Config) clientcmdapi.Config {
	const name = "runner"
	return clientcmdapi.Config{
		CurrentContext: name,
		Contexts:       map[string]*clientcmdapi.Context{name: {Cluster: name, AuthInfo: name}},
		Clusters:       map[string]*clientcmdapi.Cluster{name: {Server: cfg.Host, CertificateAuthority: cfg.CAFile}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{name: {TokenFile: cfg.BearerTokenFile}},
	}
}
