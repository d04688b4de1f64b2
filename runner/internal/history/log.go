package history

import (
	"bytes"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
)

const (
	logKey = "log.gz"
	// tailLimit leaves room for the largest summary that the first release writes, in a ConfigMap of 1 MiB.
	tailLimit = 64 << 10
	pageLimit = 900 << 10
	// maxSlots is the number of names that pages can have. They are fixed so that RBAC can list them.
	maxSlots = 32
	// maxPagesForNotes leaves enough slots to compact the log, and to record that the run failed.
	maxPagesForNotes = 12
)

var errPageDiffers = errors.New("it does not hold what the history says")

// log is a stream of gzip members, each with some entries as JSON lines. It runs through the pages, then the tail.
type log struct {
	pages []page
	tail  []byte
}

// page is a ConfigMap with a part of the log. Only its first Size bytes count, so adding to it harms nothing.
type page struct {
	Slot   int    `json:"slot"`
	Size   int    `json:"size"`
	SHA256 string `json:"sha256"`

	data  []byte
	dirty bool // the cluster does not have it yet
}

func newPage(slot int, data []byte) page {
	sum := sha256.Sum256(data)
	return page{Slot: slot, Size: len(data), SHA256: hex.EncodeToString(sum[:]), data: data, dirty: true}
}

func (h *History) readLog(ctx context.Context) error {
	h.log = log{pages: h.state.Pages, tail: h.stored.BinaryData[logKey]}
	for i, p := range h.log.pages {
		name := pageName(h.place.Name, p.Slot)
		object, err := h.place.Get(ctx, name)
		if err != nil {
			return err
		}
		var data []byte
		if object != nil {
			data = object.BinaryData[logKey]
		}
		data = data[:min(len(data), max(p.Size, 0))]
		if newPage(p.Slot, data).SHA256 != p.SHA256 {
			return fmt.Errorf("%w (%w)", damaged("its page "+name), errPageDiffers)
		}
		h.log.pages[i].data = data
	}
	err := h.log.each(func(e entry) error {
		h.add(e)
		return nil
	})
	if err != nil {
		return fmt.Errorf("%w (%w)", damaged("key "+logKey), err)
	}
	return nil
}

// each visits the entries in order.
func (l log) each(visit func(entry) error) error {
	var parts []io.Reader
	for _, p := range l.pages {
		parts = append(parts, bytes.NewReader(p.data))
	}
	if len(parts) == 0 && len(l.tail) == 0 {
		return nil
	}
	lines, err := gzip.NewReader(io.MultiReader(append(parts, bytes.NewReader(l.tail))...))
	if err != nil {
		return err
	}
	for decoder := json.NewDecoder(lines); ; {
		var e entry
		if err := decoder.Decode(&e); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if err := visit(e); err != nil {
			return err
		}
	}
}

// source is anything that can visit entries in order.
type source func(visit func(entry) error) error

func listed(entries []entry) source {
	return func(visit func(entry) error) error {
		for _, e := range entries {
			if err := visit(e); err != nil {
				return err
			}
		}
		return nil
	}
}

// A compressor has most of a megabyte of tables.
var compressors = sync.Pool{New: func() any { return gzip.NewWriter(nil) }}

// compress makes one member of the entries of some sources.
func compress(sources ...source) ([]byte, error) {
	var member bytes.Buffer
	compressor := compressors.Get().(*gzip.Writer)
	defer compressors.Put(compressor)
	compressor.Reset(&member)
	encoder := json.NewEncoder(compressor)
	for _, each := range sources {
		if err := each(func(e entry) error { return encoder.Encode(e) }); err != nil {
			return nil, err
		}
	}
	err := compressor.Close()
	return member.Bytes(), err
}

// extended returns the log with more entries. When the tail is full, it moves to the pages; if most of the log has
// been replaced by then, the log is compacted instead.
func (h *History) extended(entries []entry) (next log, compacted bool, err error) {
	if len(entries) == 0 {
		return h.log, false, nil
	}
	member, err := compress(listed(entries))
	if err != nil {
		return log{}, false, err
	}
	if len(h.log.tail)+len(member) <= tailLimit {
		return log{h.log.pages, slices.Concat(h.log.tail, member)}, false, nil
	}

	kept, older := h.log.pages, source(log{tail: h.log.tail}.each)
	if compacted = h.deadBytes > h.liveBytes; compacted {
		kept, older = nil, h.live
	}
	// Entries that came one by one compress far better together.
	together, err := compress(older)
	if err != nil {
		return log{}, false, err
	}
	together = append(together, member...)
	if len(together) <= tailLimit/2 {
		return log{kept, together}, compacted, nil
	}
	pages, err := h.paged(kept, together)
	return log{pages: pages}, compacted, err
}

// live visits the stored notes and the current values. Only the writer changes those, so it needs no lock.
func (h *History) live(visit func(entry) error) error {
	err := h.log.each(func(e entry) error {
		if e.Note == nil {
			return nil
		}
		return visit(e)
	})
	if err != nil {
		return err
	}
	for id, values := range h.values {
		for key, value := range values {
			if err := visit(entry{ID: id, Key: key, Value: value}); err != nil {
				return err
			}
		}
	}
	return nil
}

// paged adds data to some pages. New ones get slots that the stored log does not use.
func (h *History) paged(pages []page, data []byte) ([]page, error) {
	pages = slices.Clone(pages)
	if last := len(pages) - 1; last >= 0 && pages[last].Size < pageLimit {
		n := min(len(data), pageLimit-pages[last].Size)
		pages[last], data = newPage(pages[last].Slot, slices.Concat(pages[last].data, data[:n])), data[n:]
	}
	for slot := 1; len(data) > 0; slot++ {
		if slot > maxSlots {
			return nil, fmt.Errorf("it would need more than %d further ConfigMaps", maxSlots)
		}
		if !h.log.uses(slot) {
			n := min(len(data), pageLimit)
			pages, data = append(pages, newPage(slot, data[:n])), data[n:]
		}
	}
	return pages, nil
}

func (l log) uses(slot int) bool {
	return slices.ContainsFunc(l.pages, func(p page) bool { return p.Slot == slot })
}
