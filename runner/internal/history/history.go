// Package history keeps what the runner remembers between runs. docs/formats.md describes how it is stored.
//
// One ConfigMap holds a summary that every release understands, the state that the summary has no field for, and the
// end of a log of notes and stored values. The rest of the log is in further ConfigMaps, its pages. A write counts
// once the first ConfigMap has it, so a kill leaves either all of it or none.
package history

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/cozystack/cozymigrate/internal/kube"
	"github.com/cozystack/cozymigrate/runner/internal/apply"
)

// ConfigMaps is the part of a client, for one namespace, that the counter and the history need.
type ConfigMaps interface {
	Get(ctx context.Context, name string, opts metav1.GetOptions) (*corev1.ConfigMap, error)
	Create(ctx context.Context, object *corev1.ConfigMap, opts metav1.CreateOptions) (*corev1.ConfigMap, error)
	Update(ctx context.Context, object *corev1.ConfigMap, opts metav1.UpdateOptions) (*corev1.ConfigMap, error)
}

// Place is where a history is stored.
type Place struct {
	ConfigMaps      ConfigMaps
	Namespace, Name string
	// Confirm asks the server whether this process still holds the lock.
	Confirm func(context.Context) error
}

// History is a history as it was read, with the changes made to it since. Only the holder of the lock may write it.
// Its Stores are safe for concurrent use; nothing else of it may be used while they are.
type History struct {
	// InstalledAt is the version of a fresh install. Earlier migrations were never needed.
	InstalledAt int
	// Pin is the true version while a script, which may stamp the counter itself, is not accounted for.
	Pin     *int
	Records []*Record
	Runs    []Run
	Choice  Choice

	place         Place
	stored        *corev1.ConfigMap // nil if there is none yet
	state         state
	summary       string // as last written
	mirroredBytes int
	log           log
	// carried are entries that count already, and go out with the next write.
	carried []entry
	// doubtful says that the last write failed, so the cluster may or may not have it. confirmed is the data before it.
	doubtful  atomic.Bool
	confirmed map[string]string
	// restAt is when a Store may write again.
	restAt time.Time

	turn chan struct{} // holds a token during a write
	mu   sync.Mutex    // guards next, and guards log and contents against all but the writer
	next *batch
	contents
}

// Open reads a history. There need not be one yet.
func Open(ctx context.Context, place Place) (*History, error) {
	var previous string
	for {
		h := &History{place: place, turn: make(chan struct{}, 1), contents: newContents()}
		var err error
		if h.stored, err = place.Get(ctx, place.Name); err != nil || h.stored == nil {
			return h, err
		}
		err = h.decode(ctx)
		// A reader without the lock may find a page that a run has put to another use meanwhile.
		if errors.Is(err, errPageDiffers) && h.stored.ResourceVersion != previous {
			previous = h.stored.ResourceVersion
			continue
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", place, err)
		}
		return h, nil
	}
}

// Exists tells whether the cluster has a history.
func (h *History) Exists() bool { return h.stored != nil }

func (h *History) decode(ctx context.Context) error {
	if err := h.decodeSummary(h.stored.Data[summaryKey]); err != nil {
		return err
	}
	if data, found := h.stored.Data[stateKey]; found {
		if err := decodeVersioned(stateKey, data, stateFormat, &h.state); err != nil {
			return err
		}
	}
	h.Choice, h.confirmed = h.state.Choice, h.stored.Data
	h.collectStamps()
	if err := h.readLog(ctx); err != nil {
		return err
	}
	for _, r := range h.Records {
		if err := h.complete(r); err != nil {
			return err
		}
	}
	return nil
}

// complete adds to a record what the summary lacks, unless the first release has made that out of date.
func (h *History) complete(r *Record) error {
	for _, note := range r.mirrored {
		if !h.noted[noteID(r.ID, note)] {
			h.carry(entry{ID: r.ID, Note: &note})
		}
	}
	i := slices.IndexFunc(h.state.Migrations, func(m migrationState) bool { return m.ID == r.ID })
	if i < 0 || h.state.Migrations[i].Holder != h.LastRun(r.ID).Holder {
		h.carry(entry{ID: r.ID, Key: untrackedKey, Value: []byte("true")})
		if i >= 0 {
			h.carry(entry{ID: r.ID, Key: takenOverKey, Value: []byte("true")})
		}
		return h.carryPending(r)
	}
	r.Checksum = h.state.Migrations[i].Checksum
	var stored pending
	if err := h.load(r.ID, pendingKey, &stored); err != nil || stored.Items == nil {
		return err
	}
	r.Pending, r.PendingByCluster = stored.Items, stored.ByCluster
	return nil
}

// The keys that the history itself has in each migration's Store.
const (
	pendingKey   = "history/pending"
	untrackedKey = "history/untracked"
	takenOverKey = "history/taken-over"
)

type pending struct {
	Items     []apply.Item   `json:"items"`
	ByCluster map[string]int `json:"byCluster"`
}

func (h *History) carryPending(r *Record) error {
	var value any
	if len(r.Pending) > 0 {
		value = pending{r.Pending, r.PendingByCluster}
	}
	e, changes, err := h.valueEntry(r.ID, pendingKey, value)
	if err != nil {
		return err
	}
	if r.pendingChanged = false; changes {
		h.carry(e)
	}
	return nil
}

// IsUntracked tells that the first release, which keeps no Store, has run a migration since Tracked was last called.
// What the Store says is done cannot be trusted then.
func (h *History) IsUntracked(id ID) bool { return len(h.keys(id, untrackedKey)) > 0 }

// WasTakenOver tells that the first release has run a migration after a later one, whose traces it may not know.
func (h *History) WasTakenOver(id ID) bool { return len(h.keys(id, takenOverKey)) > 0 }

// Tidied says that nothing is left of a migration that was taken over. It is stored with the next write.
func (h *History) Tidied(id ID) { h.Forget(id, takenOverKey) }

// Tracked says that a migration's Store is complete again. It is stored with the next write.
func (h *History) Tracked(id ID) { h.Forget(id, untrackedKey) }

// Forget removes the keys with a prefix from a migration's Store. That is stored with the next write.
func (h *History) Forget(id ID, prefix string) {
	for _, key := range h.keys(id, prefix) {
		h.carry(entry{ID: id, Key: key})
	}
}

// Save writes the history. It goes on for a while after ctx has ended, so that a stopped run is recorded too.
func (h *History) Save(ctx context.Context) error {
	h.collectStamps()
	for _, r := range h.Records {
		if !r.pendingChanged {
			continue
		}
		if err := h.carryPending(r); err != nil {
			return err
		}
	}
	h.turn <- struct{}{}
	defer func() { <-h.turn }()
	h.summary = ""
	return h.write(ctx, nil)
}

// Get reads a ConfigMap. It returns nil only if the API server says that this very object is missing: a bare 404, as
// from a proxy, must not pass for a fresh install.
func (p Place) Get(ctx context.Context, name string) (*corev1.ConfigMap, error) {
	object, err := kube.Get(ctx, p.ConfigMaps.Get, name)
	if err != nil {
		return nil, fmt.Errorf("reading ConfigMap/%s/%s: %w; check the connection and the runner's permissions",
			p.Namespace, name, err)
	}
	return object, nil
}

// Put creates a ConfigMap, or updates it if it was read from the cluster.
func (p Place) Put(ctx context.Context, object *corev1.ConfigMap) (*corev1.ConfigMap, error) {
	if object.ResourceVersion == "" {
		return p.ConfigMaps.Create(ctx, object, metav1.CreateOptions{})
	}
	return p.ConfigMaps.Update(ctx, object, metav1.UpdateOptions{})
}

func (p Place) String() string { return "ConfigMap/" + p.Namespace + "/" + p.Name }

// LostRace tells that a write failed because the object is no longer as it was read.
func LostRace(err error) bool { return apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) }
