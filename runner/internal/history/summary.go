package history

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/cozystack/cozymigrate/runner/internal/apply"
)

const (
	summaryKey    = "history.json"
	summaryFormat = 1
	maxRuns       = 100
	maxListed     = 1000

	// The summary is sent with every write, so its lists have budgets, in bytes, far below its limit.
	summaryLimit   = 900 << 10
	pendingBudget  = 192 << 10
	clustersBudget = 128 << 10
	notesBudget    = 256 << 10
)

// summary is the part of the history that every release reads and writes. The first release drops the fields that
// it does not know and refuses another format, so nothing may be added to it.
type summary struct {
	Format      int              `json:"format"`
	InstalledAt int              `json:"installedAt,omitempty"`
	Pin         *int             `json:"pin,omitempty"`
	Migrations  []*summaryRecord `json:"migrations"`
	Runs        []Run            `json:"runs"`
}

type summaryRecord struct {
	Record
	Notes        []apply.Item `json:"notes,omitempty"`
	NotesDropped int          `json:"notesDropped,omitempty"`
}

func (h *History) decodeSummary(data string) error {
	var s summary
	if err := decodeVersioned(summaryKey, data, summaryFormat, &s); err != nil {
		return err
	}
	if slices.Contains(s.Migrations, nil) {
		return damaged("key " + summaryKey)
	}
	h.InstalledAt, h.Pin, h.Runs = s.InstalledAt, s.Pin, s.Runs
	for _, m := range s.Migrations {
		m.mirrored, m.unmirrored = m.Notes, m.NotesDropped
		h.Records = append(h.Records, &m.Record)
		for _, note := range m.Notes {
			h.mirroredBytes += size(note)
		}
	}
	return nil
}

func (h *History) encodeSummary() (string, error) {
	h.Runs = h.Runs[max(0, len(h.Runs)-maxRuns):]
	s := summary{Format: summaryFormat, InstalledAt: h.InstalledAt, Pin: h.Pin, Runs: h.Runs}
	shares := 0
	for _, r := range h.Records {
		shares += min(r.PendingCount, 1)
	}
	for _, r := range h.Records {
		m := &summaryRecord{Record: *r, Notes: r.mirrored, NotesDropped: r.unmirrored}
		m.Pending = firstItems(r.Pending, pendingBudget/max(shares, 1))
		m.PendingByCluster = firstClusters(r.PendingByCluster, clustersBudget/max(shares, 1))
		s.Migrations = append(s.Migrations, m)
	}
	for {
		data, err := json.Marshal(s)
		if err != nil || len(data) <= summaryLimit {
			return string(data), err
		}
		// Only the first release fills the summary with so many notes. The log has them too.
		most := slices.MaxFunc(s.Migrations, func(a, b *summaryRecord) int { return len(a.Notes) - len(b.Notes) })
		if len(most.Notes) == 0 {
			return "", fmt.Errorf("%d bytes do not fit in a ConfigMap", len(data))
		}
		drop := (len(most.Notes) + 3) / 4
		most.Notes, most.NotesDropped = most.Notes[drop:], most.NotesDropped+drop
	}
}

// mirror shows a note in the summary while there is room, for whoever reads the history with the first release.
func (h *History) mirror(id ID, note apply.Item) {
	r := h.Record(id)
	if h.mirroredBytes >= notesBudget {
		r.unmirrored++
		return
	}
	note = summarize(note)
	r.mirrored, h.mirroredBytes = append(r.mirrored, note), h.mirroredBytes+size(note)
}

func firstItems(items []apply.Item, budget int) (listed []apply.Item) {
	for _, item := range items {
		if budget <= 0 || len(listed) == maxListed {
			break
		}
		item = summarize(item)
		listed, budget = append(listed, item), budget-size(item)
	}
	return listed
}

func firstClusters(counts map[string]int, budget int) map[string]int {
	listed := map[string]int{}
	for _, cluster := range slices.Sorted(maps.Keys(counts)) {
		if budget -= len(cluster) + len(`"":10,`); budget < 0 {
			break
		}
		listed[cluster] = counts[cluster]
	}
	return listed
}

// summarize keeps the fields of an item that the first release knows.
func summarize(item apply.Item) apply.Item {
	return apply.Item{
		Subject: item.Subject, Outcome: item.Outcome, Action: item.Action, Warnings: item.Warnings,
		Reason: item.Reason, Remedy: item.Remedy,
	}
}

func size(item apply.Item) int {
	data, _ := json.Marshal(item) // an item holds only strings
	return len(data)
}

// ErrUnreadable says that a history is damaged, or newer than this build.
var ErrUnreadable = errors.New("it cannot be read")

// decodeVersioned reads JSON that has a format, and tells a newer format from damage.
func decodeVersioned(key, data string, format int, into any) error {
	var header struct{ Format int }
	err := json.Unmarshal([]byte(data), &header)
	if err == nil && header.Format > format {
		return fmt.Errorf("%w: key %s has format %d and this build reads up to %d; use a newer build",
			ErrUnreadable, key, header.Format, format)
	}
	if err != nil || header.Format != format || json.Unmarshal([]byte(data), into) != nil {
		return damaged("key " + key)
	}
	return nil
}

func damaged(what string) error {
	return fmt.Errorf("%w: %s is damaged; restore it, or delete the history's ConfigMap and use `run N` "+
		"for each migration that had pending work", ErrUnreadable, what)
}
