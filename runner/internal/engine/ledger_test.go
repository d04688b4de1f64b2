package engine

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/cozystack/cozymigrate/runner"
)

func TestALargeFleetFitsAndItsCountsStayTrue(t *testing.T) {
	for _, wordy := range []int{1, 20} {
		var pending, notes []Item
		for i := range 50_000 {
			change := runner.Change{Action: `remove storageClass: "replicated" from spec.values`, Subject: runner.Subject{
				Cluster: fmt.Sprintf("tenant-%04d/kubernetes-production", i%1000), Kind: "PersistentVolumeClaim", Namespace: "default", Name: fmt.Sprint("data-", i),
			}}
			pending = append(pending, newItem(change, Pending).because(strings.Repeat(`in use by "Pod/<a>", `, 2*wordy), strings.Repeat("stop the pods; ", 3*wordy)))
			if i < 1000 {
				notes = append(notes, newItem(change, ""))
			}
		}
		l, step := &ledger{Format: ledgerFormat}, Step{Migration: numbered(37)[0]}
		l.record(step).addNotes(notes)
		l.Runs = make([]Run, 300)
		l.finish(step, newResult(step, pending))

		data, err := l.encode()
		require.NoError(t, err)
		assert.Less(t, len(data), corev1.MaxSecretSize) // a ConfigMap's limit too
		l, err = decodeLedger(data)
		require.NoError(t, err)
		record := l.lookup(37, "m37")
		assert.Equal(t, 50_000, record.PendingCount)
		assert.Len(t, record.PendingByCluster, 1000)
		assert.Equal(t, 50, record.PendingByCluster["tenant-0999/kubernetes-production"])
		assert.NotEqual(t, record.Pending[0].Cluster, record.Pending[1].Cluster, "the list covers many tenants")
		assert.Equal(t, notes, record.Notes)
		assert.Len(t, l.Runs, maxRuns)
	}
}

// The file stands for what released builds have stored. Never edit it: add one for a new format.
func TestFormatOneOpensWhole(t *testing.T) {
	stored, err := os.ReadFile("testdata/history-1.json")
	require.NoError(t, err)
	l, err := decodeLedger(string(stored))
	require.NoError(t, err)
	again, err := l.encode()
	require.NoError(t, err)
	assert.JSONEq(t, string(stored), again)
}

func TestAHistoryThatCannotBeReadIsRefused(t *testing.T) {
	for data, refusal := range map[string]string{
		``: "damaged", `{}`: "damaged", `{"format":1,"migrations":[null]}`: "damaged", `{"format":1,"runs":7}`: "damaged", `{"format":2,"runs":7}`: "newer build",
	} {
		_, err := decodeLedger(data)
		assert.ErrorContains(t, err, refusal, data)
	}
}
