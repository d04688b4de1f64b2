package kube

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"strconv"
	"strings"
	"time"

	"golang.org/x/time/rate"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"

	"github.com/cozystack/cozymigrate/internal/build"
)

var (
	// ErrReadOnly is the answer to a write made while planning.
	ErrReadOnly = errors.New("a plan may only read: make this write in a change's Apply, with the context it is given")

	// ErrTooLarge says that a reply is over its limit. Each then asks for a smaller page.
	ErrTooLarge = errors.New("the reply is too large")
	// ErrBadReply says that a reply is not what was asked for. Asking again would not help.
	ErrBadReply = errors.New("the reply is not what was asked for")

	errRedirect = errors.New("the server answered with a redirect, which is never followed")
)

// Limits bound what one cluster is asked, and what it may answer. Zero values mean no limit.
type Limits struct {
	QPS      float32
	Timeout  time.Duration // of one attempt
	MaxReply int64         // bytes
}

// Configure returns a copy of cfg whose clients retry transient errors, keep to limits, and obey the context's
// Writable and Guarded. All clients made from it share one rate.
func Configure(cfg *rest.Config, limits Limits) *rest.Config {
	limiter := rate.NewLimiter(rate.Inf, 1)
	if limits.QPS > 0 {
		limiter.SetLimit(rate.Limit(limits.QPS))
	}
	cfg = rest.CopyConfig(cfg)
	cfg.QPS = -1 // client-go's own limiter would not count retries
	cfg.UserAgent = "cozymigrate/" + build.Version()
	cfg.WarningHandler = rest.NoWarnings{}
	cfg.Wrap(func(next http.RoundTripper) http.RoundTripper { return &transport{next, limits, limiter} })
	return cfg
}

type transport struct {
	next    http.RoundTripper
	limits  Limits
	limiter *rate.Limiter
}

func (t *transport) RoundTrip(req *http.Request) (*http.Response, error) {
	ctx := req.Context()
	if writable, _ := ctx.Value(writableKey{}).(bool); !writable && writes(req) {
		return nil, ErrReadOnly
	}
	giveUp := time.Now().Add(patience(ctx))
	backoff := wait.Backoff{Duration: 50 * time.Millisecond, Factor: 2, Jitter: 0.3, Steps: 6}
	for {
		if err := t.admit(ctx); err != nil {
			return nil, err
		}
		if query := req.URL.Query(); query.Has("watch") || query.Has("follow") || req.Body != nil && req.GetBody == nil {
			return t.next.RoundTrip(req) // a stream cannot be replayed
		}
		resp, err := t.attempt(req)
		if ctx.Err() != nil || !transient(resp, err) {
			return resp, err
		}
		pause, asked := backoff.Step(), takeRetryAfter(resp)
		if time.Now().Add(pause).After(giveUp) {
			if err != nil {
				return nil, errors.New(err.Error()) // unwrapped, or client-go would start retrying it afresh
			}
			return resp, nil
		}
		if err := Sleep(ctx, max(pause, asked)); err != nil {
			return nil, err
		}
	}
}

// WrappedRoundTripper lets client-go reach the connections, to close them.
func (t *transport) WrappedRoundTripper() http.RoundTripper { return t.next }

func (t *transport) admit(ctx context.Context) error {
	turn := t.limiter.Reserve()
	if delay := turn.Delay(); delay > 0 {
		if err := Sleep(ctx, delay); err != nil {
			turn.Cancel()
			return err
		}
	}
	return Guard(ctx)
}

// attempt reads the whole reply, so that a connection dropped half-way is retried too.
func (t *transport) attempt(req *http.Request) (resp *http.Response, err error) {
	ctx := req.Context()
	if t.limits.Timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, t.limits.Timeout, fmt.Errorf("no answer within %s", t.limits.Timeout))
		defer cancel()
	}
	req = req.WithContext(ctx)
	if req.GetBody != nil {
		if req.Body, err = req.GetBody(); err != nil {
			return nil, err
		}
	}
	if resp, err = t.next.RoundTrip(req); err != nil {
		return nil, causeOr(ctx, err)
	}
	defer resp.Body.Close()
	if resp.Header.Get("Location") != "" && resp.StatusCode/100 == 3 {
		return nil, errRedirect // a tenant's server could steer a write elsewhere
	}
	limit := t.limits.MaxReply
	if limit == 0 {
		limit = math.MaxInt64
	}
	page, isPage := ctx.Value(pageKey{}).(*pageSize)
	if isPage && page.limit > 0 {
		limit = min(limit, page.limit)
	}
	body, err := io.ReadAll(io.LimitReader(resp.Body, limit))
	if err != nil {
		return nil, causeOr(ctx, err)
	}
	if int64(len(body)) == limit {
		return nil, fmt.Errorf("%w: %d MiB or more", ErrTooLarge, limit>>20)
	}
	if isPage {
		page.bytes = len(body)
	}
	resp.Body = io.NopCloser(bytes.NewReader(body))
	return resp, nil
}

func causeOr(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

func writes(req *http.Request) bool {
	dryRun := req.URL.Query().Get("dryRun") == "All"
	switch req.Method {
	case http.MethodGet, http.MethodHead:
		return false
	case http.MethodDelete:
		return !dryRun || req.ContentLength != 0 // the server ignores the query if there is a body
	default:
		return !dryRun && !strings.HasSuffix(req.URL.Path, "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews")
	}
}

func transient(resp *http.Response, err error) bool {
	if err != nil {
		_, badCertificate := errors.AsType[*tls.CertificateVerificationError](err)
		return !badCertificate && !errors.Is(err, ErrTooLarge) &&
			!errors.Is(err, ErrBadReply) && !errors.Is(err, errRedirect)
	}
	return resp.StatusCode == http.StatusTooManyRequests || resp.StatusCode >= http.StatusInternalServerError
}

// takeRetryAfter removes the header, or client-go would add ten retries of its own to ours.
func takeRetryAfter(resp *http.Response) time.Duration {
	if resp == nil {
		return 0
	}
	seconds, _ := strconv.Atoi(resp.Header.Get("Retry-After")) // absent or malformed: our own backoff applies
	resp.Header.Del("Retry-After")
	return time.Duration(min(seconds, 60)) * time.Second
}
