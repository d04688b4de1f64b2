package history

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"

	"github.com/cozystack/cozymigrate/internal/kube"
)

// bytesPerSecond paces the writes of Stores. Each sends the whole ConfigMap, and etcd keeps every version for a while.
const bytesPerSecond = 4 << 20

// Recording is the context for writing down what happened, which goes on for a while after a run is stopped.
func Recording(ctx context.Context) (context.Context, context.CancelFunc) {
	return kube.Outlast(kube.Writable(ctx), 10*time.Second)
}

// batch is the entries that one write will store.
type batch struct {
	entries []entry
	done    chan struct{}
	err     error
}

// append stores entries, together with all the others that arrive while an earlier write is under way.
func (h *History) append(ctx context.Context, entries []entry) error {
	h.mu.Lock()
	b, first := h.next, h.next == nil
	if first {
		b = &batch{done: make(chan struct{})}
		h.next = b
	}
	b.entries = append(b.entries, entries...)
	h.mu.Unlock()
	if !first {
		<-b.done
		return b.err
	}

	h.turn <- struct{}{}
	defer func() { <-h.turn }()
	time.Sleep(time.Until(h.restAt))
	h.mu.Lock()
	h.next = nil
	h.mu.Unlock()
	defer close(b.done)
	b.err = h.write(ctx, b.entries)
	return b.err
}

// write stores the history with more entries. They count only if it succeeds.
func (h *History) write(ctx context.Context, entries []entry) error {
	ctx, cancel := Recording(ctx)
	defer cancel()
	started := time.Now()
	entries, unmirror := h.mirrorNotes(entries)
	next, compacted, err := h.extended(slices.Concat(h.carried, entries))
	if err == nil {
		err = h.commit(ctx, next)
	}
	h.doubtful.Store(err != nil)
	if err != nil {
		unmirror()
		return fmt.Errorf("recording the run in %s: %w", h.place, err)
	}
	h.restAt = started.Add(time.Duration(len(h.summary)+len(next.tail)) * time.Second / bytesPerSecond)

	previous := h.log
	h.mu.Lock()
	h.log, h.carried = next, nil
	if compacted {
		h.deadBytes = 0
	}
	for _, e := range entries {
		h.add(e)
	}
	h.mu.Unlock()
	for _, p := range previous.pages {
		if !next.uses(p.Slot) {
			_ = h.putPage(ctx, page{Slot: p.Slot}) // a page that stays full only wastes space until it is used again
		}
	}
	return nil
}

// mirrorNotes puts the new notes among some entries in the summary, and drops those that are known.
func (h *History) mirrorNotes(entries []entry) (fresh []entry, undo func()) {
	before, bytesBefore := map[*Record]Record{}, h.mirroredBytes
	seen := map[digest]bool{}
	for _, e := range entries {
		if e.Note != nil {
			id := noteID(e.ID, *e.Note)
			if seen[id] || h.noted[id] {
				continue
			}
			seen[id], h.summary = true, ""
			if r := h.Record(e.ID); before[r].Name == "" {
				before[r] = *r
			}
			h.mirror(e.ID, *e.Note)
		}
		fresh = append(fresh, e)
	}
	return fresh, func() {
		for r, old := range before {
			r.mirrored, r.unmirrored = old.mirrored, old.unmirrored
		}
		h.mirroredBytes, h.summary = bytesBefore, ""
	}
}

// commit writes the pages that have changed, and then the ConfigMap that makes them count.
func (h *History) commit(ctx context.Context, next log) error {
	for i, p := range next.pages {
		if !p.dirty {
			continue
		}
		// If the write that failed did arrive, the cluster's history uses pages that are about to be overwritten.
		if h.doubtful.Load() {
			if err := h.disavow(ctx); err != nil {
				return err
			}
		}
		if err := h.putPage(ctx, p); err != nil {
			return err
		}
		next.pages[i].dirty = false
	}
	if h.summary == "" {
		var err error
		if h.summary, err = h.encodeSummary(); err != nil {
			return err
		}
	}
	state, err := h.encodeState(next.pages)
	if err != nil {
		return err
	}
	return h.putHead(ctx, map[string]string{summaryKey: h.summary, stateKey: state}, next.tail)
}

// disavow puts back the ConfigMap as it was after the last write that is known to have arrived.
func (h *History) disavow(ctx context.Context) error {
	data := map[string]string{summaryKey: fmt.Sprintf(`{"format":%d}`, summaryFormat)}
	if h.confirmed != nil {
		data = h.confirmed
	}
	err := h.putHead(ctx, data, h.log.tail)
	h.doubtful.Store(err != nil)
	return err
}

func (h *History) putHead(ctx context.Context, data map[string]string, tail []byte) error {
	return retry.OnError(kube.Conflicts, LostRace, func() error {
		object := withLog(h.stored, h.place.Name, tail)
		delete(object.Data, stateKey)
		maps.Copy(object.Data, data)
		written, err := h.place.Put(ctx, object)
		if err == nil {
			h.stored, h.confirmed = written, data
			return nil
		}
		if !LostRace(err) {
			return err
		}
		// If the lock is still ours, so was the other write, or it touched only metadata.
		latest, readErr := h.place.Get(ctx, h.place.Name)
		if readErr != nil {
			return readErr
		}
		if lockErr := h.place.Confirm(ctx); lockErr != nil {
			return lockErr
		}
		h.stored = latest
		return err
	})
}

func (h *History) putPage(ctx context.Context, p page) error {
	name := pageName(h.place.Name, p.Slot)
	return retry.OnError(kube.Conflicts, LostRace, func() error {
		object, err := h.place.Get(ctx, name)
		if err != nil {
			return err
		}
		// The page was read after the history, so its resourceVersion does not fence off a successor's writes.
		if err := h.place.Confirm(ctx); err != nil {
			return err
		}
		_, err = h.place.Put(ctx, withLog(object, name, p.data))
		return err
	})
}

// withLog returns a copy of a ConfigMap, or a new one, that holds a part of the log.
func withLog(object *corev1.ConfigMap, name string, data []byte) *corev1.ConfigMap {
	changed := &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Name: name}, Data: map[string]string{}, BinaryData: map[string][]byte{},
	}
	if object != nil {
		changed.ObjectMeta = *object.ObjectMeta.DeepCopy()
		maps.Copy(changed.Data, object.Data)
		maps.Copy(changed.BinaryData, object.BinaryData)
	}
	if delete(changed.BinaryData, logKey); len(data) > 0 {
		changed.BinaryData[logKey] = data
	}
	return changed
}
