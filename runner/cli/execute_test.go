package cli

import (
	"bytes"
	"encoding/json"
	"testing"

	"github.com/spf13/cobra"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAPanicIsLoggedAsJSONToo(t *testing.T) {
	root := &cobra.Command{Use: "platform"}
	broken := &cobra.Command{Use: "broken", RunE: func(*cobra.Command, []string) error { panic("boom") }}
	broken.Flags().String("log-format", "text", "")
	root.AddCommand(broken)
	var stderr bytes.Buffer
	root.SetErr(&stderr)
	root.SetArgs([]string{"broken", "--log-format=json"})

	assert.Equal(t, exitFailed, Execute(root))
	var entry struct{ Error, Stack string }
	require.NoError(t, json.Unmarshal(stderr.Bytes(), &entry))
	assert.Equal(t, "boom", entry.Error)
	assert.Contains(t, entry.Stack, "TestAPanicIsLoggedAsJSONToo")
}
