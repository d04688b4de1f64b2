package manual_test

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cozystack/cozymigrate/e2e/internal/binary"
)

var (
	link        = regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]+))?\)`)
	heading     = regexp.MustCompile(`(?m)^#+ (.*)$`)
	punctuation = regexp.MustCompile(`[^\w -]`)
)

func anchors(markdown []byte) (all []string) {
	for _, match := range heading.FindAllSubmatch(markdown, -1) {
		words := punctuation.ReplaceAllString(strings.ToLower(string(match[1])), "")
		all = append(all, strings.ReplaceAll(words, " ", "-"))
	}
	return all
}

func TestEveryLinkInTheManualLeadsSomewhere(t *testing.T) {
	root, err := binary.Root()
	require.NoError(t, err)
	for _, pattern := range []string{"*.md", "docs/*.md", "examples/*/*.md"} {
		pages, err := filepath.Glob(filepath.Join(root, pattern))
		require.NoError(t, err)
		require.NotEmpty(t, pages)
		for _, from := range pages {
			markdown, err := os.ReadFile(from)
			require.NoError(t, err)
			for _, match := range link.FindAllStringSubmatch(string(markdown), -1) {
				to, anchor := from, match[2]
				if match[1] != "" {
					to = filepath.Join(filepath.Dir(from), match[1])
				}
				if _, err := os.Stat(to); assert.NoError(t, err, from) && anchor != "" {
					target, err := os.ReadFile(to)
					require.NoError(t, err)
					assert.Contains(t, anchors(target), anchor, "%s links to %s", from, to)
				}
			}
		}
	}
}
