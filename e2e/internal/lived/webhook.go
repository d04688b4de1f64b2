package lived

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"sync/atomic"

	admissionv1 "k8s.io/api/admission/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/cozystack/cozymigrate/e2e/internal/platform"
	"github.com/cozystack/cozymigrate/internal/testbed"
)

// Rule is what a webhook does to some writes of a site.
type Rule struct {
	// Resource and Operation are as in a webhook's configuration.
	Resource, Operation string
	// Patch is a JSON patch. Without one, the write is denied.
	Patch string
}

// The rules that tests have in common.
var (
	ForceDelete = Rule{"persistentvolumes", "UPDATE",
		`[{"op": "add", "path": "/spec/persistentVolumeReclaimPolicy", "value": "Delete"}]`}
	RefuseClaims = Rule{Resource: "persistentvolumeclaims", Operation: "CREATE"}
	RefusePods   = Rule{Resource: "pods", Operation: "CREATE"}
)

// Webhook registers a mutating webhook, and returns its switch, which is off and takes effect at once.
func (s *Site) Webhook(rule Rule) *atomic.Bool {
	s.t.Helper()
	var on, called atomic.Bool
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var review admissionv1.AdmissionReview
		if err := json.NewDecoder(r.Body).Decode(&review); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		called.Store(true)
		review.Response = rule.answer(review.Request, on.Load())
		_ = json.NewEncoder(w).Encode(review) // The API server may have given up.
	}))
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	s.t.Cleanup(server.Close)

	name := fmt.Sprintf("%s-%d", s.NS, sites.Add(1))
	selector := "namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: " + s.NS + "}}"
	if rule.Resource == "persistentvolumes" {
		selector = "objectSelector: {matchLabels: {" + platform.SiteLabel + ": " + s.NS + "}}"
	}
	ca := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	s.Applyf(s.t, `
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata: {name: %s}
webhooks:
  - name: rule.example.com
    admissionReviewVersions: [v1]
    sideEffects: None
    timeoutSeconds: 30
    clientConfig: {url: %q, caBundle: %s}
    %s
    rules:
      - {apiGroups: ["*"], apiVersions: ["*"], resources: [%s], operations: [%s]}
      - {apiGroups: [""], apiVersions: [v1], resources: [podtemplates], operations: [CREATE]}`,
		name, server.URL, base64.StdEncoding.EncodeToString(ca), selector, rule.Resource, rule.Operation)
	s.t.Cleanup(func() {
		configurations := s.Client.AdmissionregistrationV1().MutatingWebhookConfigurations()
		testbed.Must(s.t, configurations.Delete(context.WithoutCancel(s.t.Context()), name, metav1.DeleteOptions{}))
	})

	// The second rule is only for this probe, which is invalid and so is never stored.
	probe := fmt.Sprintf(`
apiVersion: v1
kind: PodTemplate
metadata: {name: probe, namespace: %[1]s, labels: {%[2]s: %[1]s}}`, s.NS, platform.SiteLabel)
	testbed.Eventually(s.t, "the webhook to be called", func() error {
		if err := platform.TryCreate(s.t, s.Cluster.Cluster, probe); !called.Load() {
			return errors.Join(errors.New("it was not"), err)
		}
		return nil
	})
	return &on
}

func (r Rule) answer(request *admissionv1.AdmissionRequest, on bool) *admissionv1.AdmissionResponse {
	response := &admissionv1.AdmissionResponse{UID: request.UID, Allowed: true}
	switch {
	case !on || request.Resource.Resource == "podtemplates":
	case r.Patch == "":
		response.Allowed, response.Result = false, &metav1.Status{Code: http.StatusForbidden, Message: "not today"}
	default:
		response.Patch, response.PatchType = []byte(r.Patch), new(admissionv1.PatchTypeJSONPatch)
	}
	return response
}
