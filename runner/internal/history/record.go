package history

import (
	"slices"
	"time"

	"github.com/cozystack/cozymigrate/runner"
	"github.com/cozystack/cozymigrate/runner/internal/apply"
)

// Running is the outcome of a run that has not recorded another yet.
const Running apply.Outcome = "running"

// maxPending is how many pending items of one migration are stored, besides the urgent ones.
const maxPending = 20_000

// ID names a migration by number and name, since a number may have meant another migration in another build.
type ID struct {
	From int    `json:"from"`
	Name string `json:"name"`
}

func (id ID) String() string { return apply.Label(id.From, id.Name) }

// Record is the lasting state of one migration.
type Record struct {
	ID
	State apply.Outcome `json:"state"`
	// Failure is why the latest run failed or stopped.
	Failure          *apply.Item    `json:"failure,omitempty"`
	PendingCount     int            `json:"pendingCount"`
	PendingByCluster map[string]int `json:"pendingByCluster,omitempty"`
	// Pending has the urgent items first. It may be shorter than PendingCount, but never lacks an urgent item.
	Pending []apply.Item `json:"pending,omitempty"`
	// Checksum is that of the file that last ran to its end.
	Checksum string `json:"-"`

	pendingChanged bool
	// mirrored are the notes that the summary shows, and unmirrored counts the others.
	mirrored   []apply.Item
	unmirrored int
}

// Unfinished tells whether a migration has more to do. It is false for a nil record.
func (r *Record) Unfinished() bool {
	return r != nil && (r.PendingCount > 0 || r.State == Running || r.Broken())
}

// Broken tells whether the latest run failed or was stopped.
func (r *Record) Broken() bool { return r.State == apply.Failed || r.State == apply.Interrupted }

// Urgent returns the pending items that say that something is down.
func (r *Record) Urgent() []apply.Item {
	end := slices.IndexFunc(r.Pending, func(item apply.Item) bool { return !item.Urgent })
	if end < 0 {
		end = len(r.Pending)
	}
	return r.Pending[:end:end]
}

// SetPending replaces the pending work.
func (r *Record) SetPending(items []apply.Item) {
	r.PendingCount, r.PendingByCluster, r.pendingChanged = len(items), nil, true
	if len(items) > 0 {
		r.PendingByCluster = map[string]int{}
	}
	// Each cluster has its turn, so that a list that is cut still covers as many as it can.
	var urgent []apply.Item
	var turns [][]apply.Item
	turnOf := map[string]int{}
	for _, item := range items {
		r.PendingByCluster[item.Cluster]++
		if item.Urgent {
			urgent = append(urgent, item)
			continue
		}
		turn := turnOf[item.Cluster]
		turnOf[item.Cluster]++
		if turn == len(turns) {
			turns = append(turns, nil)
		}
		turns[turn] = append(turns[turn], item)
	}
	rest := slices.Concat(turns...)
	r.Pending = slices.Concat(urgent, rest[:min(len(rest), maxPending)])
}

// ReplacePending puts items in place of the pending work on the same subjects, and keeps the rest, listed or not.
func (r *Record) ReplacePending(items []apply.Item) {
	if len(items) == 0 {
		return
	}
	replaced := map[runner.Subject]bool{}
	for _, item := range items {
		replaced[item.Subject] = true
	}
	unlistedCount, unlisted := r.PendingCount-len(r.Pending), r.PendingByCluster
	items = slices.Clone(items)
	for _, item := range r.Pending {
		if unlisted[item.Cluster] > 0 {
			unlisted[item.Cluster]--
		}
		if !replaced[item.Subject] {
			items = append(items, item)
		}
	}
	r.SetPending(items)
	r.PendingCount += unlistedCount
	for cluster, count := range unlisted {
		if count > 0 {
			r.PendingByCluster[cluster] += count
		}
	}
}

// The commands that a Run can have.
const (
	CommandUp      = "up"
	CommandRun     = "run"
	CommandStamp   = "stamp"
	CommandRecover = "recover"
)

// Run is one line of the history.
type Run struct {
	Started  time.Time `json:"started"`
	Finished time.Time `json:"finished,omitzero"`
	Command  string    `json:"command"`
	ID
	Outcome apply.Outcome `json:"outcome"`
	Counts  apply.Counts  `json:"counts"`
	Message string        `json:"message,omitempty"`
	// Attempts is above one when identical runs in a row share the line.
	Attempts int    `json:"attempts"`
	Build    string `json:"build"`
	Holder   string `json:"holder"`
}

// Lookup returns a migration's record, or nil if it has never run.
func (h *History) Lookup(id ID) *Record {
	for _, r := range h.Records {
		if r.ID == id {
			return r
		}
	}
	return nil
}

// Record returns a migration's record, which it adds if there is none.
func (h *History) Record(id ID) *Record {
	r := h.Lookup(id)
	if r == nil {
		r = &Record{ID: id}
		h.Records = append(h.Records, r)
	}
	return r
}

// LastRun returns a migration's latest line. It is empty if the history has none, or none any more.
func (h *History) LastRun(id ID) Run {
	for _, run := range slices.Backward(h.Runs) {
		if run.ID == id {
			return run
		}
	}
	return Run{}
}

// Start adds a line for a run that begins now.
func (h *History) Start(run Run) {
	run.Started, run.Attempts = now(), 1
	if run.Outcome != Running {
		run.Finished = run.Started
	}
	h.Runs = append(h.Runs, run)
}

// Finish completes the latest line. If the run changed nothing and ended as the migration's previous one did, the
// two share a line, so that endless retries do not push real history out.
func (h *History) Finish(result apply.Result) {
	latest := &h.Runs[len(h.Runs)-1]
	latest.Finished, latest.Outcome, latest.Counts = now(), result.Outcome, result.Counts
	if result.Failure != nil {
		latest.Message = result.Failure.Problem()
	}
	for i, run := range slices.Backward(h.Runs[:len(h.Runs)-1]) {
		if run.ID != latest.ID || (run.Command == CommandRecover) != (latest.Command == CommandRecover) {
			continue
		}
		if latest.Counts.Done == 0 && run.Counts == latest.Counts && run.Outcome == latest.Outcome &&
			run.Message == latest.Message && run.Command == latest.Command && run.Build == latest.Build {
			latest.Attempts += run.Attempts
			h.Runs = slices.Delete(h.Runs, i, i+1)
		}
		return
	}
}

// MarkInterrupted settles what a killed runner left as running.
func (h *History) MarkInterrupted(remedy func(ID) string) {
	const reason = "the runner died before it could record an outcome"
	for _, r := range h.Records {
		if r.State == Running {
			r.State = apply.Interrupted
			r.Failure = &apply.Item{Outcome: apply.Failed, Reason: reason, Remedy: remedy(r.ID)}
		}
	}
	for i := range h.Runs {
		if run := &h.Runs[i]; run.Outcome == Running {
			run.Outcome, run.Message = apply.Interrupted, reason
		}
	}
}

func now() time.Time { return time.Now().UTC().Truncate(time.Second) }
