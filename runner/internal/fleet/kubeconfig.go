package fleet

import (
	"errors"
	"net/url"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
)

// parseKubeconfig takes from an untrusted kubeconfig only an address and inline credentials, so that it can neither
// run a program nor send our files to its server. No error quotes it.
func parseKubeconfig(data []byte) (*rest.Config, error) {
	const maxBytes = 256 << 10
	if len(data) > maxBytes {
		return nil, errors.New("is over 256 KiB")
	}
	file, err := clientcmd.Load(data)
	if err != nil {
		return nil, errors.New("is not a kubeconfig")
	}
	for _, user := range file.AuthInfos {
		switch {
		case user.Exec != nil:
			return nil, errors.New("uses an exec plugin")
		case user.AuthProvider != nil:
			return nil, errors.New("uses an auth provider")
		case user.TokenFile != "" || user.ClientCertificate != "" || user.ClientKey != "":
			return nil, errors.New("refers to a local file")
		}
	}
	for _, cluster := range file.Clusters {
		if cluster.CertificateAuthority != "" {
			return nil, errors.New("refers to a local file")
		}
	}
	current := file.Contexts[file.CurrentContext]
	if current == nil || file.Clusters[current.Cluster] == nil || file.AuthInfos[current.AuthInfo] == nil {
		return nil, errors.New("has no complete current context")
	}
	cluster, user := file.Clusters[current.Cluster], file.AuthInfos[current.AuthInfo]
	server, err := url.Parse(cluster.Server)
	if err != nil || server.Scheme != "https" || server.Host == "" || server.User != nil {
		return nil, errors.New("has no plain https address")
	}
	return &rest.Config{
		Host: cluster.Server, BearerToken: user.Token,
		TLSClientConfig: rest.TLSClientConfig{
			CAData: cluster.CertificateAuthorityData, ServerName: cluster.TLSServerName,
			Insecure: cluster.InsecureSkipTLSVerify,
			CertData: user.ClientCertificateData, KeyData: user.ClientKeyData,
		},
	}, nil
}
