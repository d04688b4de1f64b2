package testbed

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"regexp"
	"sync"
)

// Mishap is what can happen at a write.
type Mishap string

// The mishaps of a sweep.
const (
	KillBefore Mishap = "kill before"
	KillAfter  Mishap = "kill after"
	Fail       Mishap = "500 for"
	DropReply  Mishap = "drop the reply to"

	// The outages last: every later write with the same method and path gets a 500 too. After one, the write is made.
	OutageBefore Mishap = "lasting 500 for"
	OutageAfter  Mishap = "lasting 500 after"
)

// outageLength is how many writes an outage refuses. A run that is still trying then is killed, to spare the wait.
const outageLength = 6

// Lasts tells the mishaps that no retry gets past.
func (m Mishap) Lasts() bool { return m == OutageBefore || m == OutageAfter }

// Write identifies a write across runs, however they interleave: the Nth with its method and path.
type Write struct {
	Request string
	Nth     int
}

// Fault is a mishap at one write.
type Fault struct {
	Mishap Mishap
	Write
}

func (f Fault) String() string { return fmt.Sprintf("%s %s #%d", f.Mishap, f.Request, f.Nth) }

// Injector notes the writes of one run, and brings about one fault. With the zero Fault it only notes.
type Injector struct {
	Fault Fault
	// Kill ends the run at once.
	Kill func()
	// Varying, if set, matches the parts of paths that differ from run to run.
	Varying *regexp.Regexp
	// Spare, if set, tells the writes that are neither noted nor struck.
	Spare func(*http.Request) bool

	mu           sync.Mutex
	writes       []Write
	struck, dead bool
	refused      int // by an outage
}

// Intercept is an Interceptor. One injector can serve the proxies of several clusters.
func (in *Injector) Intercept(w http.ResponseWriter, r *http.Request, next http.Handler) {
	in.In("")(w, r, next)
}

// In is Intercept for a named cluster, whose writes are told from the same ones in others.
func (in *Injector) In(cluster string) Interceptor {
	return func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		switch in.fate(r, cluster) {
		case "":
			next.ServeHTTP(w, r)
		case OutageAfter:
			next.ServeHTTP(httptest.NewRecorder(), r)
			fallthrough
		case Fail, OutageBefore:
			Refuse(w, http.StatusInternalServerError, "injected fault")
		case DropReply:
			next.ServeHTTP(httptest.NewRecorder(), r)
			panic(http.ErrAbortHandler)
		case KillAfter:
			next.ServeHTTP(httptest.NewRecorder(), r)
			fallthrough
		case KillBefore:
			in.Kill()
			Refuse(w, http.StatusGone, "the runner is dead")
		}
	}
}

func (in *Injector) fate(r *http.Request, cluster string) Mishap {
	spared := !IsWrite(r) || in.Spare != nil && in.Spare(r)
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.dead {
		return KillBefore
	}
	if spared {
		return ""
	}
	write := Write{r.Method + " " + r.URL.Path, 1}
	if in.Varying != nil {
		write.Request = in.Varying.ReplaceAllString(write.Request, "*")
	}
	if cluster != "" {
		write.Request += " in " + cluster
	}
	if in.struck && in.Fault.Mishap.Lasts() && write.Request == in.Fault.Request {
		in.refused++
		if in.dead = in.refused >= outageLength; in.dead {
			return KillBefore
		}
		return Fail
	}
	for _, earlier := range in.writes {
		if earlier.Request == write.Request {
			write.Nth++
		}
	}
	if in.writes = append(in.writes, write); write != in.Fault.Write {
		return ""
	}
	in.struck, in.dead = true, in.Fault.Mishap == KillBefore || in.Fault.Mishap == KillAfter
	return in.Fault.Mishap
}

// Struck tells whether the run came to the fault's write. One that depends on timing, such as a renewal, may not come.
func (in *Injector) Struck() bool {
	in.mu.Lock()
	defer in.mu.Unlock()
	return in.struck
}

// Faults lists each mishap at every write noted. The default mishaps are those that do not last.
func (in *Injector) Faults(mishaps ...Mishap) (faults []Fault) {
	if len(mishaps) == 0 {
		mishaps = []Mishap{KillBefore, KillAfter, Fail, DropReply}
	}
	in.mu.Lock()
	defer in.mu.Unlock()
	for _, write := range in.writes {
		for _, mishap := range mishaps {
			faults = append(faults, Fault{mishap, write})
		}
	}
	return faults
}
