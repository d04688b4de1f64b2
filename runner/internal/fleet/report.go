package fleet

import (
	"cmp"
	"fmt"
	"slices"
	"sync"
	"time"
	"unsafe"

	"github.com/cozystack/cozymigrate/internal/text"
	"github.com/cozystack/cozymigrate/runner"
	"github.com/cozystack/cozymigrate/runner/internal/apply"
)

// The codes of a tenant that is pending as a whole. docs/tenants.md lists them.
const (
	codeNoKubeconfig  runner.Code = "NoKubeconfig"
	codeBadKubeconfig runner.Code = "BadKubeconfig"
	codeUnreachable   runner.Code = "Unreachable"
	codeNotSelected   runner.Code = "NotSelected"
	codePaused        runner.Code = "Paused"
	codeTenantFailed  runner.Code = "TenantFailed"
	codeBrakeOn       runner.Code = "BrakeOn"
	codeUnchecked     runner.Code = "Unchecked"
	codeUnlisted      runner.Code = "Unlisted"
)

const (
	// reportLimit bounds the memory of the listed items. One tenant may take a quarter of what is left of it.
	reportLimit = 24 << 20
	maxUnknown  = 20
)

// report gathers the results of all tenants.
type report struct {
	mu       sync.Mutex
	items    []apply.Item
	size     int64
	unlisted apply.Counts
	unknown  []string
	opaque   bool

	started                       time.Time
	total, done, pending, running int
}

// add takes a tenant's items, as many as there is room for, and returns how much memory they take.
func (r *report) add(t *tenant, result apply.Result) int64 {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, unknown := range result.Unknown {
		if len(r.unknown) < maxUnknown && !slices.Contains(r.unknown, unknown) {
			r.unknown = append(r.unknown, unknown)
		}
	}
	r.opaque = r.opaque || result.Opaque
	if slices.ContainsFunc(result.Changes, isPending) {
		r.pending++
	} else {
		r.done++
	}

	items, room := result.Changes, (reportLimit-r.size)/4
	if len(items) > 1 && sizeOf(items...) > room {
		items = r.shorten(t, items, room)
	}
	r.items = append(r.items, items...)
	r.size += sizeOf(items...)
	return sizeOf(items...)
}

// shorten keeps the gravest items, and sums up the rest in one that is as grave as they are. If that is pending it
// names no object, and so holds back later migrations in the whole tenant.
func (r *report) shorten(t *tenant, items []apply.Item, room int64) []apply.Item {
	slices.SortStableFunc(items, func(a, b apply.Item) int { return cmp.Compare(gravity(b), gravity(a)) })
	kept := 1
	for room -= sizeOf(items[0]); kept < len(items)-1 && sizeOf(items[kept]) <= room; kept++ {
		room -= sizeOf(items[kept])
	}
	rest, gravest := items[kept:], items[kept]
	summary := apply.NewItem(runner.Change{
		Subject: t.subject(), Action: text.Count(len(rest), "more change") + ", not listed for want of memory",
	}, gravest.Outcome)
	if isPending(gravest) {
		why := runner.Pending{
			Reason: "it has more pending work than can be listed", Code: codeUnlisted,
			Remedy: "see it with `plan --tenants=" + t.name + "`",
		}
		if gravest.Urgent || gravest.Code.Tolerated() {
			why.Code = gravest.Code
		}
		summary = summary.Because(why)
	}
	r.unlisted.Add(rest[1:]) // The summary is counted for the first.
	return append(items[:kept], summary)
}

func gravity(item apply.Item) int {
	switch {
	case item.Code == runner.CodeLeftDown:
		return 5
	case item.Urgent:
		return 4
	case isPending(item) && !item.Code.Tolerated():
		return 3
	case isPending(item):
		return 2
	case item.Outcome != apply.Skipped:
		return 1
	}
	return 0
}

func isPending(item apply.Item) bool { return item.Outcome == apply.Pending }

func sizeOf(items ...apply.Item) (size int64) {
	for _, item := range items {
		size += int64(unsafe.Sizeof(item))
		fields := []string{
			item.ID, item.Cluster, item.Kind, item.Namespace, item.Name, item.Action, item.Reason, item.Remedy,
		}
		for _, list := range [][]string{fields, item.Paths, item.Warnings} {
			for _, s := range list {
				size += int64(len(s))
			}
		}
	}
	return size
}

func (r *report) result(m runner.Migration) apply.Result {
	r.mu.Lock()
	defer r.mu.Unlock()
	result := apply.NewResult(m, r.items)
	result.Counts.Planned += r.unlisted.Planned
	result.Counts.Done += r.unlisted.Done
	result.Counts.Skipped += r.unlisted.Skipped
	result.Counts.Pending += r.unlisted.Pending
	result.Unknown, result.Opaque = r.unknown, r.opaque
	if r.opaque && result.Outcome == apply.Skipped {
		result.Outcome = apply.Planned
	}
	return result
}

func (r *report) isComplete() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.pending == 0
}

func (r *report) addRunning(n int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.running += n
}

// progress is the line that a terminal shows.
func (r *report) progress(now time.Time) string {
	r.mu.Lock()
	defer r.mu.Unlock()
	line := fmt.Sprintf("%s: %d done, %d pending, %d running",
		text.Count(r.total, "tenant"), r.done, r.pending, r.running)
	if ended := r.done + r.pending; ended > 0 && ended < r.total {
		left := now.Sub(r.started) / time.Duration(ended) * time.Duration(r.total-ended)
		line += fmt.Sprintf(", about %s left", max(left, time.Second).Round(time.Second))
	}
	return line
}
