package simulation_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/cozystack/cozymigrate/e2e/internal/binary"
	"github.com/cozystack/cozymigrate/e2e/internal/lived"
	"github.com/cozystack/cozymigrate/e2e/internal/platform"
	"github.com/cozystack/cozymigrate/internal/kube"
	"github.com/cozystack/cozymigrate/internal/testbed"
)

const (
	// lastingTimeout is the deadline of a run whose fault lasts.
	lastingTimeout = 10 * time.Second
	outageLength   = 2 * time.Second
	// calmRuns is how many undisturbed runs may be needed to finish.
	calmRuns = 4
)

type program struct {
	path string
	env  []string
}

// player plays one scenario in a site of its own.
type player struct {
	*lived.Site
	t        *testing.T
	scenario scenario
	program  program
	apps     []*app
	webhooks map[lived.Rule]*atomic.Bool

	transcript       strings.Builder
	violations       []string
	struck, leftDown int64
}

func (p *player) bed() *testbed.Cluster { return p.Cluster.Cluster }

func (p *player) violated(format string, args ...any) {
	p.violations = append(p.violations, fmt.Sprintf(format, args...))
}

func play(t *testing.T, cluster *lived.Cluster, s scenario, program program) *player {
	p := &player{Site: cluster.NewSite(t), t: t, scenario: s, program: program, webhooks: map[lived.Rule]*atomic.Bool{}}
	defer func() {
		if t.Failed() { // A wait has ended the test.
			t.Logf("%s\n%s", s, &p.transcript)
		}
	}()
	for _, known := range appKinds {
		if s.has(known.kind) {
			p.apps = append(p.apps, known.install(p))
		}
	}
	for i, r := range s.rounds {
		p.disturbedRun(r, rand.New(rand.NewPCG(s.seed, uint64(i+1))))
		p.actorsAct()
		for _, a := range p.apps {
			if r.userActs && a.userActs != nil {
				a.userActs()
				a.userActs = nil
			}
		}
	}
	p.finish()
	p.checkEnd()
	return p
}

func (p *player) actorsAct() {
	for _, a := range p.apps {
		if a.actor != nil {
			_ = a.actor.Reconcile() // Being refused is an actor's own problem.
		}
	}
}

func (p *player) start(more ...string) *binary.Process {
	args := []string{"rebind", "--from=kubevirt", "--to=fast", "-n", p.NS, "-o=json", "--in-use=restart"}
	if p.scenario.moveDeclared {
		args = append(args, "--declared=move")
	}
	env := append([]string{"KUBECONFIG=" + p.Proxy.Kubeconfig}, p.program.env...)
	return binary.Exec(p.t, env, p.program.path, append(args, more...)...)
}

// await returns the report of a run, and checks that it tells of everything that is down.
func (p *player) await(run *binary.Process) (report binary.Migration) {
	result := run.Wait()
	fmt.Fprintf(&p.transcript, "--- exit code %d\n%s", result.Code, result.Stderr)
	down := p.whatIsDown()
	if len(down) > 0 {
		p.leftDown++
	}
	if result.Code == -1 {
		return report // It was killed, and so could say nothing.
	}
	if err := json.Unmarshal([]byte(result.Stdout), &report); err != nil {
		p.violated("exit code %d, with no report: %v", result.Code, err)
	}
	for _, item := range report.Changes {
		fmt.Fprintln(&p.transcript, item.Kind, item.Name, item.Outcome, item.Code, item.Action, item.Reason)
	}
	for a, why := range down {
		if !slices.ContainsFunc(report.Changes, func(item binary.Item) bool {
			ofApp := item.Name == a.workload || slices.Contains(a.claims, item.Name)
			return item.Urgent && (ofApp || item.Kind == "Cluster")
		}) {
			p.violated("%v, and that is not reported as urgent", why)
		}
	}
	left := slices.ContainsFunc(report.Changes, func(item binary.Item) bool { return item.Code == "LeftDown" })
	if left != (result.Code == 4) {
		p.violated("exit code %d, though LeftDown is reported: %t", result.Code, left)
	}
	return report
}

func (p *player) whatIsDown() map[*app]error {
	down := map[*app]error{}
	for _, a := range p.apps {
		if err := p.checkUp(a); err != nil && !a.removed {
			down[a] = err
		}
	}
	return down
}

func (p *player) checkUp(a *app) error {
	for _, claim := range a.claims {
		if err := p.CheckData(claim); err != nil {
			return err
		}
	}
	if a.workload == "" {
		return nil
	}
	workload := p.Get(p.t, "apps/v1", a.kind, p.NS+"/"+a.workload)
	if workload == nil {
		return fmt.Errorf("%s %s is missing", a.kind, a.workload)
	}
	if ready, _, _ := unstructured.NestedInt64(workload.Object, "status", "readyReplicas"); ready < int64(a.replicas) {
		return fmt.Errorf("%s %s has %d of %d pods Ready", a.kind, a.workload, ready, a.replicas)
	}
	return nil
}

// webhook registers each rule once.
func (p *player) webhook(rule lived.Rule) *atomic.Bool {
	if p.webhooks[rule] == nil {
		p.webhooks[rule] = p.Webhook(rule)
	}
	return p.webhooks[rule]
}

func (p *player) disturbedRun(r round, random *rand.Rand) {
	d := &disturbance{player: p, round: r, random: random, started: make(chan struct{})}
	rules := map[fault]lived.Rule{refuseClaims: lived.RefuseClaims, refusePods: lived.RefusePods}
	if rule, needed := rules[r.fault]; needed {
		d.refusing = p.webhook(rule)
	}
	if r.weather == forceDelete {
		p.webhook(lived.ForceDelete).Store(true)
	}
	var flags []string
	if r.fault.lasts() || r.weather != calm {
		flags = append(flags, "--timeout="+lastingTimeout.String())
	}

	p.Intercept(d.intercept)
	d.run = p.start(flags...)
	close(d.started)
	p.await(d.run)

	// A write that the run sent before it died still lands, before anything else happens.
	d.inFlight.Lock()
	defer d.inFlight.Unlock()
	p.Intercept(nil)
	for _, on := range p.webhooks {
		on.Store(false)
	}
	p.FreeLease()
	if d.writes >= r.at {
		p.struck++
	}
}

// disturbance stands between one run and the cluster.
type disturbance struct {
	*player
	round
	run      *binary.Process
	started  chan struct{}
	refusing *atomic.Bool
	inFlight sync.RWMutex

	mu        sync.Mutex
	random    *rand.Rand
	writes    int
	awayUntil atomic.Pointer[time.Time]
}

func (d *disturbance) intercept(w http.ResponseWriter, r *http.Request, next http.Handler) {
	d.inFlight.RLock()
	defer d.inFlight.RUnlock()
	<-d.started
	if until := d.awayUntil.Load(); until != nil && time.Now().Before(*until) {
		panic(http.ErrAbortHandler)
	}
	if !testbed.IsWrite(r) || strings.Contains(r.URL.Path, "/leases") {
		next.ServeHTTP(w, r)
		return
	}
	switch nth := d.beforeWrite(r); {
	case nth >= d.at && d.fault == refuseWrites, nth > d.at && (d.fault == killBefore || d.fault == killAfter):
		testbed.Refuse(w, http.StatusForbidden, "denied")
	case nth == d.at:
		d.strike(w, r, next)
	default:
		next.ServeHTTP(w, r)
	}
}

// beforeWrite counts a write, and lets the actors in first: always when a claim is certain to be away, and by the
// seed's choice at other times.
func (d *disturbance) beforeWrite(r *http.Request) (nth int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.random.IntN(6) == 0 || testbed.Matches(r, http.MethodPost, "/persistentvolumeclaims") {
		d.actorsAct()
	}
	d.writes++
	return d.writes
}

func (d *disturbance) strike(w http.ResponseWriter, r *http.Request, next http.Handler) {
	switch d.fault {
	case killBefore:
		d.run.Kill()
	case killAfter:
		next.ServeHTTP(httptest.NewRecorder(), r)
		d.run.Kill()
	case hangUp:
		d.run.Signal(syscall.SIGHUP)
		next.ServeHTTP(w, r)
	case dropReply, briefOutage:
		next.ServeHTTP(httptest.NewRecorder(), r)
		if d.fault == briefOutage {
			d.awayUntil.Store(new(time.Now().Add(outageLength)))
		}
		panic(http.ErrAbortHandler)
	case refuseClaims, refusePods:
		d.refusing.Store(true)
		next.ServeHTTP(w, r)
	}
}

// finish runs undisturbed until only what is declared is pending.
func (p *player) finish() {
	unfinished := func(item binary.Item) bool { return item.Outcome == "pending" && item.Code != "Declared" }
	for run := 1; len(p.Harm()) == 0; run++ {
		report := p.await(p.start("--timeout=2m"))
		if !slices.ContainsFunc(report.Changes, unfinished) {
			break
		}
		if run == calmRuns {
			p.violated("work is still pending after %d undisturbed runs", calmRuns)
			break
		}
	}
	for _, a := range p.apps {
		if a.afterwards != nil {
			a.afterwards()
		}
	}
	p.actorsAct()
}

func (p *player) checkEnd() {
	// What an actor has just done takes a moment to show.
	var err error
	_ = kube.Await(p.t.Context(), 30*time.Second, func() (bool, error) { // Running out of time leaves err set.
		err = p.checkApps()
		return err == nil || len(p.Harm()) > 0, nil
	})
	if err != nil {
		p.violated("in the end: %v", err)
	}
	p.violations = append(p.violations, p.Harm()...)
	if traces := p.Traces(); len(traces) > 0 {
		p.violated("left behind: %v", traces)
	}
}

func (p *player) checkApps() error {
	var errs []error
	for _, a := range p.apps {
		if a.check != nil {
			errs = append(errs, a.check())
		}
		if !a.removed {
			errs = append(errs, p.checkUp(a), p.checkClasses(a))
		}
	}
	return errors.Join(errs...)
}

func (p *player) checkClasses(a *app) error {
	for _, name := range a.claims {
		class := "fast"
		if a.declared && !p.scenario.moveDeclared {
			class = "kubevirt"
		}
		if a.declared && p.scenario.moveDeclared { // Its owner restores the policy, as the warning says.
			p.Patch(p.t, "v1", "PersistentVolume", platform.VolumeName(p.NS, name),
				`{"spec":{"persistentVolumeReclaimPolicy":"Delete"}}`)
		}
		if err := platform.CheckClaim(p.t, p.bed(), p.NS, name, class); err != nil {
			return err
		}
	}
	return nil
}

func containsText(lines []string, text string) bool {
	return slices.ContainsFunc(lines, func(line string) bool { return strings.Contains(line, text) })
}
