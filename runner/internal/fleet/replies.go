package fleet

import (
	"bufio"
	"bytes"
	"context"
	stdjson "encoding/json"
	"errors"
	"fmt"
	"io"
	"mime"
	"net/http"
	"net/url"
	"path"
	"slices"
	"strings"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/json"

	"github.com/cozystack/cozymigrate/internal/kube"
)

const (
	// maxReply has room for the largest object that etcd stores.
	maxReply = 4 << 20
	// maxWeight bounds one reply once it is decoded.
	maxWeight = 24 << 20
	// A reply up to smallReply, which is the last of its list, is taken even when memory is short. A change that is
	// under way needs such replies to finish.
	smallReply = 64 << 10
	chunkSize  = 16 << 10

	// A shorter token would be found in ordinary words, and replacing it would garble the server's message.
	minToken = 12

	jsonType = "application/json"
)

// inspector is the RoundTripper next to a tenant's connection. It passes on only replies that answer their request
// and fit in memory, so that no decoder sees any other.
type inspector struct {
	next    http.RoundTripper
	server  *url.URL
	token   string
	account *account
	kinds   sync.Map // from group/version/resource to kind
}

func (in *inspector) RoundTrip(req *http.Request) (*http.Response, error) {
	q := parseQuestion(req, strings.TrimSuffix(in.server.Path, "/"))
	if accept := req.Header.Get("Accept"); q.wantsObject() {
		req = req.Clone(req.Context())
		req.Header.Set("Accept", onlyJSON(accept))
	}
	resp, err := in.next.RoundTrip(req)
	if err != nil {
		return nil, err
	}
	if resp.StatusCode/100 == 3 && resp.Header.Get("Location") != "" {
		resp.Body.Close()
		return nil, badReply(errors.New("it is a redirect, which is never followed"))
	}
	if resp.StatusCode == http.StatusOK && isWatch(req) {
		resp.Header.Set("Content-Type", jsonType)
		lines := bufio.NewReader(resp.Body)
		resp.Body = &stream{Closer: resp.Body, ctx: req.Context(), account: in.account, lines: lines}
		return resp, nil
	}
	defer resp.Body.Close()
	body, err := in.read(req.Context(), resp.Body)
	if err != nil {
		return nil, err
	}
	if resp.StatusCode/100 != 2 && len(in.token) >= minToken {
		body = bytes.ReplaceAll(body, []byte(in.token), []byte("[token]")) // the message ends up in logs and status
	}
	if err := in.inspect(req, q, resp, body); err != nil {
		return nil, err
	}
	checked := *resp
	checked.Body, checked.ContentLength = io.NopCloser(bytes.NewReader(body)), int64(len(body))
	return &checked, nil
}

// onlyJSON drops the other formats from an Accept header. What they decode to cannot be told beforehand.
func onlyJSON(accept string) string {
	types := slices.DeleteFunc(strings.Split(accept, ","), func(t string) bool {
		return !strings.HasPrefix(strings.TrimSpace(t), jsonType)
	})
	if len(types) == 0 {
		return jsonType
	}
	return strings.Join(types, ",")
}

func isWatch(req *http.Request) bool {
	query := req.URL.Query()
	return query.Get("watch") == "true" || query.Get("watch") == "1"
}

func badReply(err error) error { return fmt.Errorf("%w: %w", kube.ErrBadReply, err) }

// read charges for the bytes as they come, since many tenants may be sending their largest reply at once.
func (in *inspector) read(ctx context.Context, body io.Reader) ([]byte, error) {
	var data bytes.Buffer
	for {
		n, err := data.ReadFrom(io.LimitReader(body, chunkSize))
		if err != nil {
			return nil, err
		}
		if data.Len() > maxReply {
			return nil, fmt.Errorf("%w: over %d MiB", kube.ErrTooLarge, maxReply>>20)
		}
		// The buffer doubles as it grows, and the layers above copy it.
		if err := in.account.charge(ctx, 3*n, data.Len() <= smallReply); err != nil {
			return nil, badReply(err)
		}
		if n < chunkSize {
			return data.Bytes(), nil
		}
	}
}

func (in *inspector) inspect(req *http.Request, q question, resp *http.Response, body []byte) error {
	mustAnswer := resp.StatusCode/100 == 2 && q.wantsObject()
	if mediaType, _, _ := mime.ParseMediaType(resp.Header.Get("Content-Type")); mediaType != jsonType {
		if mustAnswer {
			return badReply(errors.New("it is not JSON"))
		}
		if resp.StatusCode/100 != 2 {
			resp.Header.Set("Content-Type", "text/plain") // or client-go would decode it as YAML or protobuf
		}
		return nil
	}
	weight, err := weighWithinLimit(body)
	if err != nil {
		return err
	}
	var reply outline
	if mustAnswer {
		if reply, err = q.check(body, func() (string, error) { return in.kindOf(req, q) }); err != nil {
			return badReply(err)
		}
	}
	small := weight <= smallReply && reply.Metadata.Continue == ""
	if err := in.account.charge(req.Context(), weight, small); err != nil {
		return badReply(err)
	}
	return nil
}

func weighWithinLimit(document []byte) (int64, error) {
	weight, err := weigh(document)
	if err != nil {
		return 0, badReply(err)
	}
	if weight > maxWeight {
		return 0, fmt.Errorf("%w: over %d MiB once decoded", kube.ErrTooLarge, maxWeight>>20)
	}
	return weight, nil
}

// kindOf reads from discovery the kind of the resource that a request is for.
func (in *inspector) kindOf(req *http.Request, q question) (string, error) {
	key := path.Join(q.groupVersion, q.resource)
	if kind, known := in.kinds.Load(key); known {
		return kind.(string), nil
	}
	root := "api"
	if strings.Contains(q.groupVersion, "/") {
		root = "apis"
	}
	address := in.server.JoinPath(root, q.groupVersion).String()
	ask, err := http.NewRequestWithContext(req.Context(), http.MethodGet, address, nil)
	if err != nil {
		return "", err
	}
	ask.Header = req.Header.Clone()
	ask.Header.Set("Accept", jsonType)
	resp, err := in.RoundTrip(ask)
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if err != nil {
		return "", err
	}
	var served metav1.APIResourceList
	if resp.StatusCode == http.StatusOK && json.Unmarshal(body, &served) == nil {
		for _, resource := range served.APIResources {
			if resource.Name == q.resource {
				in.kinds.Store(key, resource.Kind)
				return resource.Kind, nil
			}
		}
	}
	return "", fmt.Errorf("its kind cannot be confirmed, since discovery does not list %s", q.resource)
}

// stream is the body of a watch, which has one event on each line. It holds each to the limits of a reply.
type stream struct {
	io.Closer
	ctx     context.Context
	account *account
	lines   *bufio.Reader
	ready   []byte
}

func (s *stream) Read(p []byte) (int, error) {
	if len(s.ready) == 0 {
		var err error
		if s.ready, err = s.next(); err != nil {
			return 0, err
		}
	}
	n := copy(p, s.ready)
	s.ready = s.ready[n:]
	return n, nil
}

func (s *stream) next() (line []byte, err error) {
	for {
		part, err := s.lines.ReadSlice('\n')
		if line = append(line, part...); len(line) > maxReply {
			return nil, kube.ErrTooLarge
		}
		if err == nil || errors.Is(err, io.EOF) && len(line) > 0 {
			break
		}
		if !errors.Is(err, bufio.ErrBufferFull) {
			return nil, err
		}
		if err := s.account.charge(s.ctx, 2*int64(len(part)), len(line) <= smallReply); err != nil {
			return nil, err
		}
	}
	// An event spread over many lines would escape the limits, which apply to one line at a time.
	if trimmed := bytes.TrimSpace(line); len(trimmed) > 0 && !stdjson.Valid(trimmed) {
		return nil, badReply(errors.New("an event of a watch is not JSON"))
	}
	weight, err := weighWithinLimit(line)
	if err != nil {
		return nil, err
	}
	return line, s.account.charge(s.ctx, weight, false)
}
