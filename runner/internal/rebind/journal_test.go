package rebind

import (
	"encoding/json"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// The files stand for what released builds have stored. Never edit them: add new ones for a new format.

func TestAVolumeJournalOfFormatOneOpensWhole(t *testing.T) {
	stored, err := os.ReadFile("testdata/volume-journal-1.json")
	require.NoError(t, err)
	j, err := readJournal(&corev1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{Name: "pv", UID: "volume-uid",
			Annotations: map[string]string{"cozymigrate.cozystack.io/rebind-journal": string(stored)}},
		Spec: corev1.PersistentVolumeSpec{ClaimRef: &corev1.ObjectReference{Namespace: "default", Name: "data"}},
	})
	require.NoError(t, err)
	assert.JSONEq(t, string(stored), string(encode(j)))
	assert.Equal(t, map[string]string{"cozymigrate.cozystack.io/rebinding": "claim-uid"},
		successorOf(j.Claim, j.To).Annotations)
}

func TestWorkloadJournalsOfFormatOneOpenWhole(t *testing.T) {
	file, err := os.ReadFile("testdata/workload-journals-1.json")
	require.NoError(t, err)
	var journals []json.RawMessage
	require.NoError(t, json.Unmarshal(file, &journals))
	require.Len(t, journals, 2)
	for _, stored := range journals {
		j, err := readWorkloadJournal(&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "cozymigrate-uid"},
			Data: map[string][]byte{"journal.json": stored}})
		require.NoError(t, err)
		assert.JSONEq(t, string(stored), string(encode(j)))
	}
}
