package history

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cozystack/cozymigrate/runner"
	"github.com/cozystack/cozymigrate/runner/internal/apply"
	"github.com/cozystack/cozymigrate/runner/internal/history/historytest"
)

var m37 = ID{37, "rebind-tenant-claims"}

func placeIn(configMaps *historytest.ConfigMaps) Place {
	return Place{ConfigMaps: configMaps, Namespace: "ns", Name: "h", Confirm: func(context.Context) error { return nil }}
}

func open(t *testing.T, configMaps *historytest.ConfigMaps) *History {
	t.Helper()
	h, err := Open(t.Context(), placeIn(configMaps))
	require.NoError(t, err)
	return h
}

func withFile(t *testing.T, configMaps *historytest.ConfigMaps, key, file string) string {
	data, err := os.ReadFile("testdata/" + file)
	require.NoError(t, err)
	configMaps.Set("h", key, string(data))
	return string(data)
}

// noise is text that does not compress to less than half.
func noise(random *rand.Rand, length int) string {
	var out strings.Builder
	for out.Len() < length {
		fmt.Fprintf(&out, "%016x", random.Uint64())
	}
	return out.String()
}

func note(i int, action string) apply.Item {
	return apply.Item{Subject: runner.Subject{Kind: "HelmRelease", Name: fmt.Sprint("app-", i)}, Action: action}
}

// The file stands for what the first release has stored. Never edit it.
func TestTheFirstReleasesHistoryOpensWholeAndStaysAsItWas(t *testing.T) {
	var configMaps historytest.ConfigMaps
	stored := withFile(t, &configMaps, summaryKey, "history-1.json")
	for range 2 {
		h := open(t, &configMaps)
		notes, dropped, err := h.Notes()
		require.NoError(t, err)
		assert.Len(t, notes, 1)
		assert.Equal(t, 2, dropped)
		assert.True(t, h.IsUntracked(m37))
		assert.Equal(t, map[string]int{"acme/app": 3}, h.Lookup(m37).PendingByCluster)
		require.NoError(t, h.Save(t.Context()))
		assert.JSONEq(t, stored, configMaps.Object("h").Data[summaryKey])
	}
}

func TestAHistoryThatCannotBeReadIsRefused(t *testing.T) {
	for _, c := range []struct{ summary, state, refusal string }{
		{``, ``, "damaged"},
		{`{}`, ``, "damaged"},
		{`{"format":1,"migrations":[null]}`, ``, "damaged"},
		{`{"format":1,"runs":7}`, ``, "damaged"},
		{`{"format":2,"runs":7}`, ``, "newer build"},
		{`{"format":1}`, `{"format":2}`, "newer build"},
		{`{"format":1}`, `[]`, "damaged"},
		{`{"format":1}`, `{"format":1,"pages":[{"slot":3,"size":9,"sha256":"00"}]}`, "page h-3 is damaged"},
	} {
		var configMaps historytest.ConfigMaps
		if configMaps.Set("h", summaryKey, c.summary); c.state != "" {
			configMaps.Set("h", stateKey, c.state)
		}
		_, err := Open(t.Context(), placeIn(&configMaps))
		assert.ErrorContains(t, err, c.refusal, c)
	}
}

func TestEveryNoteIsKeptHoweverManyThereAre(t *testing.T) {
	var configMaps historytest.ConfigMaps
	h, random := open(t, &configMaps), rand.New(rand.NewPCG(1, 1))
	var want []Note
	for range 8 {
		var batch []apply.Item
		for range 1000 {
			batch = append(batch, note(len(want), "remove "+noise(random, 400)))
			want = append(want, Note{37, batch[len(batch)-1]})
		}
		for range 2 { // A run that was killed notes its changes again.
			require.NoError(t, h.Store(t.Context(), m37).Note(t.Context(), batch))
		}
	}
	notes, dropped, err := open(t, &configMaps).Notes()
	require.NoError(t, err)
	assert.Equal(t, want, notes)
	assert.Zero(t, dropped)
	assert.NotNil(t, configMaps.Object("h-2"), "they take more than one page")

	var s summary
	require.NoError(t, json.Unmarshal([]byte(configMaps.Object("h").Data[summaryKey]), &s))
	assert.NotEmpty(t, s.Migrations[0].Notes)
	assert.Equal(t, 8000, len(s.Migrations[0].Notes)+s.Migrations[0].NotesDropped, "the first release can count them")
}

func TestANoteThatCannotBeStoredIsAnError(t *testing.T) {
	var configMaps historytest.ConfigMaps
	h := open(t, &configMaps)
	store := h.Store(t.Context(), m37)
	configMaps.Around = func(int, func() error) error { return errors.New("no room") }
	require.ErrorContains(t, store.Note(t.Context(), []apply.Item{note(1, "x")}), "no room")

	configMaps.Around = nil
	require.NoError(t, store.Note(t.Context(), []apply.Item{note(1, "x")}))
	notes, dropped, err := open(t, &configMaps).Notes()
	require.NoError(t, err)
	assert.Len(t, notes, 1, "the failed attempt does not pass for stored")
	assert.Zero(t, dropped)

	h.log.pages = make([]page, maxPagesForNotes)
	assert.ErrorContains(t, store.Note(t.Context(), []apply.Item{note(2, "x")}), "no room for more notes")
}

func TestManyMigrationsPendingInALargeFleetFit(t *testing.T) {
	var configMaps historytest.ConfigMaps
	h := open(t, &configMaps)
	items := func(from int) (pending []apply.Item) {
		for i := range 1000 {
			subject := runner.Subject{Cluster: fmt.Sprintf("tenant-%04d/kubernetes-production", i), Kind: "Cluster"}
			why := runner.Pending{Reason: fmt.Sprint(from, strings.Repeat(" it is away", 20)), Remedy: "wait"}
			if i >= 990 {
				why.Code = runner.CodeStillDown
			}
			pending = append(pending, apply.Item{Subject: subject, Outcome: apply.Pending}.Because(why))
		}
		return pending
	}
	for from := range 23 {
		h.Record(ID{from, "m"}).SetPending(items(from))
		h.Runs = append(h.Runs, make([]Run, 10)...)
		require.NoError(t, h.Save(t.Context()))
	}
	h = open(t, &configMaps)
	for from := range 23 {
		r, want := h.Lookup(ID{from, "m"}), items(from)
		assert.Equal(t, append(want[990:], want[:990]...), r.Pending)
		assert.Len(t, r.PendingByCluster, 1000)
	}
	assert.Len(t, h.Runs, maxRuns)
}

func TestAListThatIsCutKeepsWhatIsUrgentAndItsCounts(t *testing.T) {
	var items []apply.Item
	for i := range 50_000 {
		items = append(items, apply.Item{Subject: runner.Subject{Cluster: fmt.Sprint(i / 50), Name: fmt.Sprint(i)}})
	}
	items[49_999].Urgent = true
	var r Record
	r.SetPending(items)
	r.ReplacePending([]apply.Item{{Subject: items[0].Subject, Urgent: true}})
	assert.Equal(t, 50_000, r.PendingCount)
	assert.Equal(t, 50, r.PendingByCluster["999"])
	assert.Len(t, r.Urgent(), 2)
	assert.NotEqual(t, r.Pending[5].Cluster, r.Pending[6].Cluster, "the list covers many tenants")
}

func TestCallsThatOverlapShareAWrite(t *testing.T) {
	configMaps := &historytest.ConfigMaps{}
	h := open(t, configMaps)
	const callers = 200
	// The first write lasts until every other caller is waiting.
	first := make(chan struct{})
	configMaps.Around = func(n int, write func() error) error {
		if n == 1 {
			close(first)
			assert.Eventually(t, func() bool {
				h.mu.Lock()
				defer h.mu.Unlock()
				return h.next != nil && len(h.next.entries) == callers-1
			}, time.Minute, time.Millisecond)
		}
		return write()
	}
	var wait sync.WaitGroup
	for i := range callers {
		wait.Go(func() { assert.NoError(t, h.Store(t.Context(), m37).Save(t.Context(), fmt.Sprint("k/", i), i)) })
		<-first
	}
	wait.Wait()
	assert.Equal(t, 2, configMaps.Writes())
	assert.Len(t, open(t, configMaps).ReadOnlyStore(m37).Keys("k/"), callers)

	require.NoError(t, h.Store(t.Context(), m37).Save(t.Context(), "k/1", 1))
	require.NoError(t, h.Store(t.Context(), m37).Save(t.Context(), "absent", nil))
	assert.Equal(t, 2, configMaps.Writes(), "a call that changes nothing writes nothing")
}

func values(t *testing.T, h *History) map[string]string {
	found, store := map[string]string{}, h.ReadOnlyStore(m37)
	for _, key := range store.Keys("k") {
		var value string
		require.NoError(t, store.Load(key, &value))
		found[key] = value
	}
	return found
}

// Writes fail before or after they arrive, and the run then goes on or is killed. After every single write, a reader
// finds a state that some call has asked for, and after a call that succeeded, exactly that call's.
func TestTheStoreIsWholeAtEveryInstant(t *testing.T) {
	for seed := range uint64(2) {
		random, configMaps := rand.New(rand.NewPCG(seed, 2)), &historytest.ConfigMaps{}
		h, model := open(t, configMaps), map[string]string{}
		possible, paged := []map[string]string{model}, false
		configMaps.Around = func(_ int, write func() error) error {
			fault := random.IntN(8)
			if fault == 0 {
				return errors.New("refused")
			}
			err := write()
			require.Contains(t, possible, values(t, open(t, configMaps)), "seed %d", seed)
			if fault == 1 {
				return errors.New("the reply was lost")
			}
			return err
		}
		for range 50 {
			key, next := fmt.Sprint("k", random.IntN(3)), maps.Clone(model)
			var value any
			if delete(next, key); random.IntN(5) > 0 {
				next[key] = noise(random, []int{10, 40_000, 100_000}[random.IntN(3)])
				value = next[key]
			}
			possible = append(possible, next)
			if err := h.Store(t.Context(), m37).Save(t.Context(), key, value); err == nil {
				model, possible = next, []map[string]string{next}
				require.True(t, maps.Equal(model, values(t, open(t, configMaps))), "seed %d", seed)
			} else if random.IntN(3) == 0 {
				h = open(t, configMaps)
				model = values(t, h)
			}
			paged = paged || len(h.log.pages) > 0
		}
		assert.True(t, paged)
		assert.Nil(t, configMaps.Object("h-4"), "replaced values are compacted away")
	}
}

func TestWhatTheFirstReleaseRanMeanwhileIsNotTrusted(t *testing.T) {
	var configMaps historytest.ConfigMaps
	h, other := open(t, &configMaps), ID{36, "other"}
	for _, id := range []ID{other, m37} {
		h.Record(id).SetPending([]apply.Item{{Subject: runner.Subject{Name: "ours"}, Code: "Mine"}})
		h.Start(Run{ID: id, Holder: "new"})
	}
	require.NoError(t, h.Save(t.Context()))
	require.NoError(t, h.Store(t.Context(), m37).Save(t.Context(), apply.UnsettledKey, "held"))

	var s summary
	require.NoError(t, json.Unmarshal([]byte(configMaps.Object("h").Data[summaryKey]), &s))
	s.Migrations[1].Pending[0].Name, s.Runs = "theirs", append(s.Runs, Run{ID: m37, Holder: "released"})
	data, err := json.Marshal(s)
	require.NoError(t, err)
	configMaps.Set("h", summaryKey, string(data))

	for i := range 2 { // That has to outlast a write.
		h = open(t, &configMaps)
		assert.True(t, h.IsUntracked(m37))
		assert.Equal(t, "theirs", h.Lookup(m37).Pending[0].Name)
		assert.NotEmpty(t, h.ReadOnlyStore(m37).Keys(apply.UnsettledKey))
		assert.False(t, h.IsUntracked(other))
		assert.Equal(t, runner.Code("Mine"), h.Lookup(other).Pending[0].Code)
		require.NoError(t, h.Store(t.Context(), other).Save(t.Context(), "any", i))
	}
	h.Tracked(m37)
	require.NoError(t, h.Save(t.Context()))
	assert.False(t, open(t, &configMaps).IsUntracked(m37))
}

func TestAWriterThatLostTheLockOverwritesNothing(t *testing.T) {
	var configMaps historytest.ConfigMaps
	require.NoError(t, open(t, &configMaps).Save(t.Context()))
	place := placeIn(&configMaps)
	place.Confirm = func(context.Context) error { return errors.New("lost the lock") }
	stale, err := Open(t.Context(), place)
	require.NoError(t, err)
	require.NoError(t, open(t, &configMaps).Store(t.Context(), m37).Save(t.Context(), "k", "successor"))

	for _, value := range []string{"small", noise(rand.New(rand.NewPCG(3, 3)), 200_000)} {
		assert.ErrorContains(t, stale.Store(t.Context(), m37).Save(t.Context(), "k", value), "lost the lock")
	}
	assert.Equal(t, map[string]string{"k": "successor"}, values(t, open(t, &configMaps)))
	assert.Nil(t, configMaps.Object("h-1"))
}

func TestAPageIsNotReusedWhileALostWriteMayCountOnIt(t *testing.T) {
	random, configMaps := rand.New(rand.NewPCG(4, 4)), &historytest.ConfigMaps{}
	store := open(t, configMaps).Store(t.Context(), m37)
	configMaps.Around = func(n int, write func() error) error {
		err := write()
		open(t, configMaps)
		if n == 2 { // The first wrote the page, and this one makes it count.
			return errors.New("the reply was lost")
		}
		return err
	}
	require.Error(t, store.Save(t.Context(), "k", noise(random, 200_000)))
	second := noise(random, 200_000)
	require.NoError(t, store.Save(t.Context(), "k", second))
	assert.True(t, values(t, open(t, configMaps))["k"] == second)
}
