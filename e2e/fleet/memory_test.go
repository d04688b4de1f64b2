package fleet_test

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cozystack/cozymigrate/e2e/internal/binary"
)

func answering(body string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, body) }
}

// paging answers with so many pages of well-formed objects, a MiB each.
func paging(pages int) http.HandlerFunc {
	item := `{"metadata":{"namespace":"default","name":"big"},"data":{"a":"` + strings.Repeat("x", 256<<10) + `"}}`
	items := strings.Repeat(item+",", 3) + item
	return func(w http.ResponseWriter, r *http.Request) {
		page, _ := strconv.Atoi(r.URL.Query().Get("continue"))
		next := strconv.Itoa(page + 1)
		if page+1 == pages {
			next = ""
		}
		_, _ = io.WriteString(w, list(items, next))
	}
}

func TestNoTenantCanExhaustOrFoolTheRunner(t *testing.T) {
	s := newStandIns(t)
	var compressed bytes.Buffer
	zipper := gzip.NewWriter(&compressed)
	_, err := zipper.Write(make([]byte, 64<<20))
	require.NoError(t, err)
	require.NoError(t, zipper.Close())
	emptyItems := func(size int) http.HandlerFunc { return answering(list(strings.Repeat("{},", size/3-50)+"{}", "")) }

	kinds := map[string]struct {
		tenants int
		answer  http.HandlerFunc
		reason  string
	}{
		"one-mib":  {16, emptyItems(1 << 20), "too large"},
		"four-mib": {8, emptyItems(4 << 20), "too large"},
		"gzip": {4, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Encoding", "gzip")
			_, _ = w.Write(compressed.Bytes())
		}, "too large"},
		"endless":    {2, paging(-1), "does not fit in the runner's memory"},
		"null":       {1, answering("null"), "not a Kubernetes object"},
		"status":     {1, answering(`{"kind":"Status","apiVersion":"v1","status":"Success"}`), "is a Status"},
		"other-kind": {1, answering(`{"kind":"SecretList","apiVersion":"v1","items":[]}`), "not what was asked for"},
		// These are honest, and only too large to fit all at once.
		"large":    {tenants: 6, answer: paging(30)},
		"ordinary": {tenants: 10},
	}
	var want binary.Counts
	for name, kind := range kinds {
		for i := range kind.tenants {
			s.enrol(t, fmt.Sprint(name, ".", i), kind.answer)
		}
		if kind.reason != "" {
			want.Pending += kind.tenants
		}
	}
	want.Done = kinds["ordinary"].tenants

	run := binary.Start(t, s.management.Kubeconfig, "up", "-o", "json")
	peak := run.PeakMiB(t)
	var report binary.Report
	run.Wait().Expect(t, 0).Decode(t, &report)
	t.Logf("peak: %.0f MiB", peak)
	if !binary.HasRaceDetector() { // The detector's own memory is several times the program's.
		assert.Less(t, peak, 256.0)
	}
	assert.Equal(t, want, report.Migrations[0].Counts)
	for _, item := range report.Migrations[0].Changes {
		if name, _, _ := strings.Cut(strings.TrimPrefix(item.Cluster, "fleet/"), "."); item.Outcome == "pending" {
			assert.NotEmpty(t, kinds[name].reason, "%s: %s", item.Cluster, item.Reason)
			assert.Contains(t, item.Reason, kinds[name].reason, item.Cluster)
		}
	}

	status := binary.OK(t, s.management.Kubeconfig, "status").Stdout
	assert.Contains(t, status, "24 tenants")
	assert.Less(t, strings.Count(status, "why:"), 10, status)
}
