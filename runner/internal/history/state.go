package history

import (
	"encoding/json"
	"fmt"
	"slices"
	"strconv"

	"github.com/cozystack/cozymigrate/runner/internal/apply"
)

const (
	stateKey    = "state.json"
	stateFormat = 1
)

// Choice is what the cluster remembers of the flags that say which migrations it runs.
type Choice struct {
	// Builtin is the built-in set, or empty if none was chosen or run yet.
	Builtin string `json:"builtin,omitempty"`
	// Folder says that some migrations come from a folder.
	Folder       bool  `json:"folder,omitempty"`
	ScriptsStamp *bool `json:"scriptsStamp,omitempty"`
}

// state is what the summary has no field for. The first release leaves its key alone.
type state struct {
	Format int `json:"format"`
	Choice
	// Began is the counter when the history began, and Version the counter when it was last written.
	Began   *int `json:"began,omitempty"`
	Version *int `json:"version,omitempty"`
	// Stamped are the numbers that `stamp` took the counter past.
	Stamped    []span           `json:"stamped,omitempty"`
	Migrations []migrationState `json:"migrations,omitempty"`
	Pages      []page           `json:"pages,omitempty"`
}

// span holds the numbers from From up to, but not including, To.
type span struct {
	From int `json:"from"`
	To   int `json:"to"`
}

type migrationState struct {
	ID
	Checksum string `json:"checksum,omitempty"`
	// Holder is that of the migration's latest line. Another one there shows that the first release has run it since.
	Holder string `json:"holder,omitempty"`
}

func (h *History) encodeState(pages []page) (string, error) {
	s := h.state
	s.Format, s.Choice, s.Pages, s.Migrations = stateFormat, h.Choice, pages, nil
	for _, r := range h.Records {
		s.Migrations = append(s.Migrations, migrationState{r.ID, r.Checksum, h.LastRun(r.ID).Holder})
	}
	data, err := json.Marshal(s)
	return string(data), err
}

// The lines that are about no migration.
var (
	installID = ID{apply.Unnumbered, "install"}
	stampID   = ID{apply.Unnumbered, "stamp"}
)

// stampMessage is a stored format: it is all that the first release records of a stamp.
const stampMessage = "version set to %d by hand; it was %s"

// InstallRun is the line for a fresh install.
func InstallRun(version int) Run {
	message := fmt.Sprintf("fresh install at version %d", version)
	return Run{Command: CommandUp, ID: installID, Outcome: apply.Done, Message: message}
}

// StampRun is the line for a counter that is set by hand. was is its old value in quotes, or "missing".
func StampRun(version int, was string) Run {
	return Run{Command: CommandStamp, ID: stampID, Outcome: apply.Done, Message: fmt.Sprintf(stampMessage, version, was)}
}

// stamp reads a line that StampRun made. Where the counter held no version before, it passed nothing.
func (r Run) stamp() (passed span, isStamp bool) {
	var was string
	if _, err := fmt.Sscanf(r.Message, stampMessage, &passed.To, &was); err != nil || r.Command != CommandStamp {
		return span{}, false
	}
	if _, err := fmt.Sscanf(was, `"%d`, &passed.From); err != nil || passed.From < 0 {
		passed.From = passed.To
	}
	return passed, true
}

// collectStamps keeps what the stamps passed, since their lines will be dropped one day.
func (h *History) collectStamps() {
	for _, run := range h.Runs {
		passed, isStamp := run.stamp()
		if !isStamp {
			continue
		}
		var spans []span
		for _, s := range append(h.state.Stamped, passed) {
			if s.To = min(s.To, passed.To); s.From < s.To && !slices.Contains(spans, s) {
				spans = append(spans, s)
			}
		}
		h.state.Stamped = spans
	}
}

// StampedPast tells whether `stamp` took the counter past a number.
func (h *History) StampedPast(from int) bool {
	return slices.ContainsFunc(h.state.Stamped, func(s span) bool { return s.From <= from && from < s.To })
}

// Began is the counter's version when the history began, given the one that it has now.
func (h *History) Began(current int) int {
	if h.state.Began != nil {
		return *h.state.Began
	}
	began := current
	for _, run := range h.Runs {
		if passed, isStamp := run.stamp(); isStamp {
			began = min(began, passed.From)
		}
	}
	for _, r := range h.Records {
		if r.From >= 0 && h.LastRun(r.ID).Command != CommandRun {
			began = min(began, r.From)
		}
	}
	if h.InstalledAt > 0 {
		began = min(began, h.InstalledAt)
	}
	return began
}

// SawVersion tells the history where the counter is, or is about to be.
func (h *History) SawVersion(version int) {
	h.state.Began, h.state.Version = new(h.Began(version)), &version
}

// LastVersion is the counter's latest version that the history knows of.
func (h *History) LastVersion() (version int, known bool) {
	version, known = h.InstalledAt, h.InstalledAt > 0
	stampedLast := false
	for _, run := range h.Runs {
		var passed span
		if passed, stampedLast = run.stamp(); stampedLast {
			version, known = passed.To, true
		} else if run.Command == CommandUp && run.From >= 0 {
			reached := run.From
			if slices.Contains([]apply.Outcome{apply.Done, apply.Skipped, apply.Pending}, run.Outcome) {
				reached++
			}
			version, known = max(version, reached), true
		}
	}
	if h.state.Version != nil && !stampedLast {
		version, known = max(version, *h.state.Version), true
	}
	return version, known
}

// OnlyInstalledAt tells that nothing has happened but a fresh install at a version, which a kill may have cut short.
func (h *History) OnlyInstalledAt(version int) bool {
	return h.InstalledAt == version && len(h.Records) == 0 && len(h.Runs) > 0 &&
		!slices.ContainsFunc(h.Runs, func(run Run) bool { return run.ID != installID })
}

func pageName(history string, slot int) string { return history + "-" + strconv.Itoa(slot) }

// HasState is false for a history that only the first release has written.
func (h *History) HasState() bool { return h.state.Format != 0 }
