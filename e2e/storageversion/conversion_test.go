package storageversion

import (
	"encoding/json"
	"fmt"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/cozystack/cozymigrate/e2e/internal/binary"
	"github.com/cozystack/cozymigrate/e2e/internal/platform"
	"github.com/cozystack/cozymigrate/internal/testbed"
)

// useConversionWebhook has convert change each object, which has its new apiVersion already.
func useConversionWebhook(t *testing.T, w platform.Widgets, convert func(object map[string]any)) {
	config := webhook(t, func(review *apiextensionsv1.ConversionReview) {
		review.Response = &apiextensionsv1.ConversionResponse{
			UID: review.Request.UID, Result: metav1.Status{Status: metav1.StatusSuccess},
		}
		for _, object := range review.Request.Objects {
			var fields map[string]any
			assert.NoError(t, json.Unmarshal(object.Raw, &fields))
			fields["apiVersion"] = review.Request.DesiredAPIVersion
			convert(fields)
			raw, err := json.Marshal(fields)
			assert.NoError(t, err)
			review.Response.ConvertedObjects = append(review.Response.ConvertedObjects, runtime.RawExtension{Raw: raw})
		}
	})
	w.PatchCRD(t, fmt.Sprintf(`{"spec":{"conversion":{"strategy":"Webhook",
		"webhook":{"conversionReviewVersions":["v1"],"clientConfig":%s}}}}`, config))
}

// convertedWidgets are old widgets behind a conversion webhook, which drops connections until up is set.
func convertedWidgets(t *testing.T, c *testbed.Cluster, group string) (w platform.Widgets, up *atomic.Bool) {
	t.Helper()
	w, up = platform.OldWidgets(t, c, group, 5), new(atomic.Bool)
	useConversionWebhook(t, w, func(map[string]any) {
		if !up.Load() {
			panic(http.ErrAbortHandler)
		}
	})
	testbed.Eventually(t, "the webhook to be needed", func() error {
		if _, err := w.Client("v1").Get(t.Context(), "w-00000", metav1.GetOptions{}); err == nil {
			return fmt.Errorf("a read works without it")
		}
		return nil
	})
	return w, up
}

func conversionStartsLate(t *testing.T, c *testbed.Cluster, group string) {
	w, up := convertedWidgets(t, c, group)
	time.AfterFunc(10*time.Second, func() { up.Store(true) })
	binary.OK(t, c.Kubeconfig, only(group)...)
	assertMigrated(t, w, 5)
}

func conversionNeverStarts(t *testing.T, c *testbed.Cluster, group string) {
	w, _ := convertedWidgets(t, c, group)
	assert.Contains(t, binary.Run(t, c.Kubeconfig, only(group)...).Expect(t, 3).Stdout,
		"bring up the CRD's conversion webhook")
	assert.Equal(t, map[string]int{"v1alpha1": 5}, w.InEtcd(t))
	assert.Equal(t, untrimmed, w.StoredVersions(t))
}

func webhookFieldsWait(t *testing.T, c *testbed.Cluster, group string) {
	w, up := convertedWidgets(t, c, group)
	up.Store(true)
	assert.Contains(t, binary.OK(t, c.Kubeconfig, only(group)...).Stderr, "run again once it is not served")
	assertMigrated(t, w, 5)
	for key, raw := range c.Raw(t, group+"/") {
		assert.Contains(t, raw, group+"/v1alpha1", key)
	}
	proxy := record(t, c, nil)
	binary.OK(t, proxy.Kubeconfig, only(group)...)
	assert.Zero(t, proxy.count(""), "nothing can be done while v1alpha1 is served")

	w.Define(t, "v1alpha1, served: false, storage: false", "v1, served: true, storage: true")
	binary.OK(t, c.Kubeconfig, only(group)...)
	for key, raw := range c.Raw(t, group+"/") {
		assert.NotContains(t, raw, "v1alpha1", key)
	}
	assert.Empty(t, w.CRD(t).GetAnnotations())
	dropOldVersion(t, w)
	applyChange(t, w, "w-00001")
}
