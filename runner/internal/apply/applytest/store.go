// Package applytest has what tests need to run the apply loop by itself.
package applytest

import (
	"context"
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/cozystack/cozymigrate/runner/internal/apply"
)

// Store is an apply.Store in memory.
type Store struct {
	Notes []apply.Item
	// Refusal, if set, is the answer to every note.
	Refusal error

	mu     sync.Mutex
	values map[string][]byte
}

// Note keeps notes, or refuses them all.
func (s *Store) Note(_ context.Context, notes []apply.Item) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.Refusal == nil {
		s.Notes = append(s.Notes, notes...)
	}
	return s.Refusal
}

// Load decodes the value under a key.
func (s *Store) Load(key string, into any) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if data, found := s.values[key]; found {
		return json.Unmarshal(data, into)
	}
	return nil
}

// Save keeps a value, or with nil removes it.
func (s *Store) Save(_ context.Context, key string, value any) (err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.values == nil {
		s.values = map[string][]byte{}
	}
	if s.values[key], err = json.Marshal(value); value == nil {
		delete(s.values, key)
	}
	return err
}

// Keys lists the keys that start with a prefix.
func (s *Store) Keys(prefix string) []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.DeleteFunc(slices.Sorted(maps.Keys(s.values)), func(key string) bool {
		return !strings.HasPrefix(key, prefix)
	})
}
