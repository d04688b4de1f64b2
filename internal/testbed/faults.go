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
)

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

	mu           sync.Mutex
	writes       []Write
	struck, dead bool
}

// Intercept is an Interceptor. One injector can serve the proxies of several clusters.
func (in *Injector) Intercept(w http.ResponseWriter, r *http.Request, next http.Handler) {
	switch in.fate(r) {
	case "":
		next.ServeHTTP(w, r)
	case Fail:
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

func (in *Injector) fate(r *http.Request) Mishap {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.dead {
		return KillBefore
	}
	if !IsWrite(r) {
		return ""
	}
	write := Write{r.Method + " " + r.URL.Path, 1}
	if in.Varying != nil {
		write.Request = in.Varying.ReplaceAllString(write.Request, "*")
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

// Faults lists every mishap at every write noted.
func (in *Injector) Faults() (faults []Fault) {
	in.mu.Lock()
	defer in.mu.Unlock()
	for _, write := range in.writes {
		for _, mishap := range []Mishap{KillBefore, KillAfter, Fail, DropReply} {
			faults = append(faults, Fault{mishap, write})
		}
	}
	return faults
}
