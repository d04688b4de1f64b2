package preview

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cozystack/cozymigrate/internal/kube"
)

func TestAFullPictureSaysSoAndKeepsWhatItHas(t *testing.T) {
	var picture Picture
	secrets, half := collection{resource: "secrets"}, planned{data: make([]byte, maxBytes/2)}
	for _, key := range []string{"a", "b", "a"} {
		require.NoError(t, picture.put(secrets, key, half))
	}
	var gap kube.Unforeseen
	require.ErrorAs(t, picture.put(secrets, "c", planned{data: []byte("{}")}), &gap)
	assert.Len(t, picture.where(secrets, func(string) bool { return true }), 2)

	require.NoError(t, picture.put(secrets, "a", planned{}), "a deletion makes room")
	assert.NoError(t, picture.put(secrets, "c", half))
}
