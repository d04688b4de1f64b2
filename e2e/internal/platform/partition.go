package platform

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"path"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/cozystack/cozymigrate/internal/testbed"
)

const (
	// SiteLabel on a PersistentVolume names the namespace that Partition shows it to.
	SiteLabel = "site"
	// GuardLabel is on the admission policies that rebinding makes, and names the namespace of each.
	GuardLabel = "cozymigrate.cozystack.io/rebind-guard"
)

var namespaced = []string{
	"persistentvolumeclaims", "pods", "resourcequotas", "statefulsets", "replicasets", "deployments", "jobs",
	"horizontalpodautoscalers", "helmreleases",
}

// Partition makes one namespace look like a cluster of its own to rebinding, so that many runs can share a control
// plane. Lists show only what belongs to the namespace, and what is meant for kube-system goes there too.
func Partition(namespace string, w http.ResponseWriter, r *http.Request, next http.Handler) {
	r = r.Clone(r.Context())
	query := r.URL.Query()
	switch group, resource := path.Split(r.URL.Path); {
	case strings.Contains(group, "/namespaces/kube-system/"):
		serveAsKubeSystem(namespace, w, r, next)
		return
	case r.Method != http.MethodGet || strings.Contains(group, "/namespaces/"):
	case resource == "persistentvolumes":
		query.Set("labelSelector", SiteLabel+"="+namespace)
	case resource == "validatingadmissionpolicies":
		query.Set("labelSelector", GuardLabel+"="+namespace)
	case resource == "namespaces":
		query.Set("fieldSelector", "metadata.name="+namespace)
	case slices.Contains(namespaced, resource):
		r.URL.Path = path.Join(group, "namespaces", namespace, resource)
	}
	r.URL.RawQuery = query.Encode()
	next.ServeHTTP(w, r)
}

// serveAsKubeSystem changes the reply back too, since a tenant's replies are checked against their requests.
func serveAsKubeSystem(namespace string, w http.ResponseWriter, r *http.Request, next http.Handler) {
	r.URL.Path = strings.Replace(r.URL.Path, "/kube-system/", "/"+namespace+"/", 1)
	if r.Method == http.MethodPost || r.Method == http.MethodPut {
		setNamespace(r, namespace)
	}
	r.Header.Set("Accept", "application/json")
	r.Header.Del("Accept-Encoding")
	reply := httptest.NewRecorder()
	next.ServeHTTP(reply, r)

	w.Header().Set("Content-Type", reply.Header().Get("Content-Type"))
	w.WriteHeader(reply.Code)
	body := strings.ReplaceAll(reply.Body.String(), `"namespace":"`+namespace+`"`, `"namespace":"kube-system"`)
	_, _ = io.WriteString(w, body) // The client may be gone.
}

// setNamespace leaves alone a body that it cannot read, for the server to refuse.
func setNamespace(r *http.Request, namespace string) {
	object, kind, err := scheme.Codecs.UniversalDeserializer().Decode([]byte(testbed.Body(r)), nil, nil)
	if err != nil {
		return
	}
	object.GetObjectKind().SetGroupVersionKind(*kind)
	object.(metav1.Object).SetNamespace(namespace)
	body, err := json.Marshal(object)
	if err != nil {
		return
	}
	r.Body, r.ContentLength = io.NopCloser(bytes.NewReader(body)), int64(len(body))
	r.Header.Set("Content-Type", "application/json")
}
