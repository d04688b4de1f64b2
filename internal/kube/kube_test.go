package kube

import (
	"errors"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/time/rate"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

func TestUnquoted(t *testing.T) {
	denied := apierrors.NewBadRequest(`admission webhook "policy.example.com" denied the request: hunter2 is weak`)
	assert.Equal(t, denied.Error(), Unquoted(denied, false))
	assert.Equal(t, `status 400 from webhook "policy.example.com" (the message is withheld, as it may quote a secret)`,
		Unquoted(denied, true))

	invalid := apierrors.NewInvalid(schema.GroupKind{}, "it",
		field.ErrorList{field.Invalid(field.NewPath("spec", "password"), "hunter2", "too short")})
	assert.Equal(t, "invalid at spec.password", Unquoted(invalid, false))
	assert.Equal(t, "no route", Unquoted(errors.New("no route"), true))
}

// busy answers every request with a 429, and notes when.
type busy struct {
	retryAfter string
	asked      []time.Time
}

func (b *busy) RoundTrip(*http.Request) (*http.Response, error) {
	b.asked = append(b.asked, time.Now())
	return &http.Response{
		StatusCode: http.StatusTooManyRequests,
		Header:     http.Header{"Retry-After": {b.retryAfter}},
		Body:       http.NoBody,
	}, nil
}

func TestRetriesAreBoundedAndKeepToRetryAfter(t *testing.T) {
	for retryAfter, pause := range map[string]time.Duration{
		"": 50 * time.Millisecond, "2": 2 * time.Second, "32": 32 * time.Second, "86400": time.Minute,
	} {
		synctest.Test(t, func(t *testing.T) { // on a fake clock
			server := &busy{retryAfter: retryAfter}
			req, err := http.NewRequestWithContext(t.Context(), http.MethodGet, "https://127.0.0.1/api", nil)
			require.NoError(t, err)
			resp, err := (&transport{next: server, limiter: rate.NewLimiter(rate.Inf, 1)}).RoundTrip(req)
			require.NoError(t, err)
			require.NoError(t, resp.Body.Close())
			assert.GreaterOrEqual(t, server.asked[1].Sub(server.asked[0]), pause)
			assert.LessOrEqual(t, time.Since(server.asked[0]), defaultPatience+pause)
		})
	}
}
