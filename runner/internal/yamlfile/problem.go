package yamlfile

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/agext/levenshtein"

	"github.com/cozystack/cozymigrate/internal/text"
)

const (
	maxProblems = 20 // of one file
	maxWords    = 400
)

// Position is a line of a file.
type Position struct {
	File string `json:"file"`
	Line int    `json:"line"`
}

func (p Position) String() string { return fmt.Sprintf("%s:%d", text.Clean(p.File, maxWords), p.Line) }

// Problem is a mistake in a file, or something that is likely to be one.
type Problem struct {
	Position
	Cause  string `json:"cause"`
	Remedy string `json:"remedy"`
}

func (p Problem) String() string { return fmt.Sprintf("%s: %s; %s", p.Position, p.Cause, p.Remedy) }

// Problems is an error with one problem on each line.
type Problems []Problem

func (p Problems) Error() string {
	lines := make([]string, len(p))
	for i, problem := range p {
		lines[i] = problem.String()
	}
	return strings.Join(lines, "\n")
}

// reader reads one file, and goes on after a mistake so that its author sees them all at once.
type reader struct {
	path     string
	problems Problems
	// mistakes also counts the problems that are not listed.
	mistakes int
}

func (r *reader) report(line int, cause, remedy string) {
	r.mistakes++
	problem := Problem{Position{r.path, max(line, 1)}, text.Clean(cause, maxWords), text.Clean(remedy, maxWords)}
	if len(r.problems) < maxProblems && !slices.Contains(r.problems, problem) { // An alias repeats its anchor's.
		r.problems = append(r.problems, problem)
	}
}

func (r *reader) sortedProblems() Problems {
	slices.SortStableFunc(r.problems, func(a, b Problem) int { return cmp.Compare(a.Line, b.Line) })
	return r.problems
}

// nearest returns the known word that a word is most likely a misspelling of, or "".
func nearest(word string, known []string) (best string) {
	if len(word) > maxWords {
		return ""
	}
	least := min(max(len(word)/2, 1), 2+len(word)/8) + 1
	for _, candidate := range known {
		if distance := levenshtein.Distance(strings.ToLower(word), strings.ToLower(candidate), nil); distance < least {
			best, least = candidate, distance
		}
	}
	return best
}

// oneOf lists words as "a, b or c".
func oneOf(words []string) string {
	if len(words) < 2 {
		return strings.Join(words, "")
	}
	return strings.Join(words[:len(words)-1], ", ") + " or " + words[len(words)-1]
}
