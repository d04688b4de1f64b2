package history

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/cozystack/cozymigrate/runner/internal/apply"
)

// entry is a line of the log. It adds a note, sets a key, or, with neither Note nor Value, removes a key.
type entry struct {
	ID
	Key   string          `json:"key,omitempty"`
	Value json.RawMessage `json:"value,omitempty"`
	Note  *apply.Item     `json:"note,omitempty"`
}

// contents is what the log adds up to. The notes themselves stay compressed, since only `history` reads them.
type contents struct {
	values map[ID]map[string]json.RawMessage
	noted  map[digest]bool
	// liveBytes and deadBytes estimate how much of the log still counts, and how much later entries have replaced.
	liveBytes, deadBytes int
}

type digest [16]byte

// entryOverhead is about what an entry takes besides its value or action.
const entryOverhead = 100

func newContents() contents {
	return contents{values: map[ID]map[string]json.RawMessage{}, noted: map[digest]bool{}}
}

func (c *contents) add(e entry) {
	if e.Note != nil {
		c.noted[noteID(e.ID, *e.Note)] = true
		c.liveBytes += entryOverhead + len(e.Note.Action)
		return
	}
	if old, found := c.values[e.ID][e.Key]; found {
		c.liveBytes -= entryOverhead + len(old)
		c.deadBytes += entryOverhead + len(old)
	}
	if e.Value == nil {
		delete(c.values[e.ID], e.Key)
		return
	}
	if c.values[e.ID] == nil {
		c.values[e.ID] = map[string]json.RawMessage{}
	}
	c.values[e.ID][e.Key] = e.Value
	c.liveBytes += entryOverhead + len(e.Value)
}

func noteID(id ID, note apply.Item) digest {
	sum := sha256.Sum256(fmt.Appendf(nil, "%d %q %q %q %q", id.From, id.Name, note.Cluster, note.Subject, note.Action))
	return digest(sum[:len(digest{})])
}

// carry makes an entry count at once, and leaves storing it to the next write.
func (h *History) carry(e entry) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.add(e)
	h.carried = append(h.carried, e)
}

func (h *History) value(id ID, key string) json.RawMessage {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.values[id][key]
}

func (h *History) load(id ID, key string, into any) error {
	value := h.value(id, key)
	if value == nil {
		return nil
	}
	if err := json.Unmarshal(value, into); err != nil {
		return fmt.Errorf("reading %q of %s from the history: %w", key, id, err)
	}
	return nil
}

func (h *History) keys(id ID, prefix string) (keys []string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for key := range h.values[id] {
		if strings.HasPrefix(key, prefix) {
			keys = append(keys, key)
		}
	}
	slices.Sort(keys)
	return keys
}

// valueEntry makes the entry that sets a key, and tells whether that would change anything.
func (h *History) valueEntry(id ID, key string, value any) (e entry, changes bool, err error) {
	e = entry{ID: id, Key: key}
	if value != nil {
		if e.Value, err = json.Marshal(value); err != nil {
			return e, false, err
		}
	}
	return e, !bytes.Equal(e.Value, h.value(id, key)), nil
}

// Store returns a migration's own part of the history. Calls that overlap share a write, so every write is made with
// the run's context and not with a caller's: one tenant's deadline must not fail another's write.
func (h *History) Store(run context.Context, id ID) apply.Store {
	return store{h, id, func(entries []entry) error { return h.append(run, entries) }}
}

// ReadOnlyStore is a Store for a dry run.
func (h *History) ReadOnlyStore(id ID) apply.Store {
	return store{h, id, func([]entry) error { return errors.New("a dry run cannot write the history") }}
}

type store struct {
	history *History
	id      ID
	append  func([]entry) error
}

func (s store) Load(key string, into any) error { return s.history.load(s.id, key, into) }

func (s store) Keys(prefix string) []string { return s.history.keys(s.id, prefix) }

func (s store) Save(_ context.Context, key string, value any) error {
	e, changes, err := s.history.valueEntry(s.id, key, value)
	if err != nil || !changes && !s.history.doubtful.Load() {
		return err
	}
	return s.append([]entry{e})
}

func (s store) Note(_ context.Context, notes []apply.Item) error {
	var entries []entry
	s.history.mu.Lock()
	for i, note := range notes {
		if !s.history.noted[noteID(s.id, note)] {
			entries = append(entries, entry{ID: s.id, Note: &notes[i]})
		}
	}
	full := len(s.history.log.pages) >= maxPagesForNotes
	s.history.mu.Unlock()
	switch {
	case len(entries) == 0:
		return nil
	case full:
		return fmt.Errorf("%s has no room for more notes; save the output of `history -o json`, "+
			"and delete that ConfigMap once `status` shows nothing else unfinished", s.history.place)
	}
	return s.append(entries)
}

// Note is a change that was recorded before it was applied.
type Note struct {
	From int `json:"from"`
	apply.Item
}

// Notes returns the notes, oldest first, and counts those that the first release dropped for lack of room.
func (h *History) Notes() (notes []Note, dropped int, err error) {
	notes, kept := []Note{}, map[ID]int{}
	collect := func(e entry) error {
		if e.Note != nil {
			notes = append(notes, Note{e.From, *e.Note})
			kept[e.ID]++
		}
		return nil
	}
	if err := h.log.each(collect); err != nil {
		return nil, 0, err
	}
	for _, e := range h.carried {
		_ = collect(e) // it cannot fail
	}
	for _, r := range h.Records {
		dropped += max(0, len(r.mirrored)+r.unmirrored-kept[r.ID])
	}
	return notes, dropped, nil
}
