package values

import (
	"crypto/sha256"
	"sync"
)

const maxCachedBytes = 16 << 20

// recent spares most of the parsing: planning, proving and applying one edit read the same two texts a dozen times.
var recent cache

// cache holds what convert made of texts. It starts afresh when it is full.
type cache struct {
	mu        sync.Mutex
	converted map[[sha256.Size]byte][][]byte
	bytes     int
}

func (c *cache) convert(text []byte) ([][]byte, error) {
	key := sha256.Sum256(text)
	c.mu.Lock()
	documents, found := c.converted[key]
	c.mu.Unlock()
	if found {
		return documents, nil
	}
	documents, err := convert(text)
	if err != nil {
		return nil, err
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	if c.converted == nil || c.bytes > maxCachedBytes {
		c.converted, c.bytes = map[[sha256.Size]byte][][]byte{}, 0
	}
	c.converted[key] = documents
	for _, data := range documents {
		c.bytes += len(key) + len(data)
	}
	return documents, nil
}
