package status

import (
	"fmt"
	"strconv"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/cozystack/cozymigrate/internal/build"
	"github.com/cozystack/cozymigrate/runner"
	"github.com/cozystack/cozymigrate/runner/internal/api"
	"github.com/cozystack/cozymigrate/runner/internal/apply"
)

const maxRelated = 50

// state turns a status into that of the custom resource, and keeps the times that still hold.
// running names what a run is at, and is empty between runs.
func (s *Status) state(stored api.MigrationStatus, running string, now time.Time) api.State {
	current := strconv.Itoa(s.Version)
	if !s.Installed || s.Unreadable {
		current = "unknown"
	}
	state := api.State{
		Conditions: append([]metav1.Condition{}, stored.Status.Conditions...),
		Pending:    s.PendingCount,
		Urgent:     s.UrgentCount,
		Versions: []api.Version{
			{Name: "runner", Version: build.Version()},
			{Name: "current", Version: current},
			{Name: "target", Version: strconv.Itoa(s.Target)},
		},
	}
	if s.PendingCount > 0 {
		if state.PendingSince = stored.Status.PendingSince; state.PendingSince == nil {
			state.PendingSince = &metav1.Time{Time: now}
		}
	}
	if running != "" {
		state.Deadline = &metav1.Time{Time: now.Add(overdueAfter)}
	}
	for _, condition := range s.conditions(running) {
		condition.ObservedGeneration = stored.Generation
		meta.SetStatusCondition(&state.Conditions, condition)
	}
	for _, item := range s.attention() {
		state.RelatedObjects = append(state.RelatedObjects, api.RelatedObject{
			Cluster: item.Cluster, Kind: item.Kind, Namespace: item.Namespace, Name: item.Name,
			Code: string(item.Code), Reason: item.Reason, Remedy: item.Remedy,
		})
	}
	if old := stored.Status; s.WithoutHistory {
		state.Pending, state.PendingSince = old.Pending, old.PendingSince
		state.Urgent, state.RelatedObjects = old.Urgent, old.RelatedObjects
	}
	return state
}

// attention lists the first objects that an operator should look at: what is down, what failed, and what is pending.
func (s *Status) attention() []apply.Item {
	var urgent, failed, pending []apply.Item
	for _, m := range s.Migrations {
		urgent = append(urgent, m.Urgent()...)
		if m.Abandoned {
			continue
		}
		if m.Failure != nil && m.Failure.Subject != (runner.Subject{}) {
			failed = append(failed, *m.Failure)
		}
		rest := m.Pending[len(m.Urgent()):]
		pending = append(pending, rest[:min(len(rest), maxRelated)]...)
	}
	all := append(append(urgent, failed...), pending...)
	return all[:min(len(all), maxRelated)]
}

// finding is the reason and the message of a condition.
type finding struct{ reason, message string }

// conditions derives all the conditions from four findings, each of which is nil where all is well.
func (s *Status) conditions(running string) []metav1.Condition {
	position := fmt.Sprintf("Version %d, target %d.", s.Version, s.Target)
	var behind, progress *finding
	switch {
	case !s.Installed || s.Unreadable:
		behind = &finding{"VersionUnknown", "The counter holds no version."}
	case s.Version < s.Target:
		behind = &finding{"BehindTarget", position + " Run `up` before the next upgrade."}
	}
	if running != "" {
		progress = &finding{"Migrating", "Running " + running + "."}
	}
	trouble, pending := s.trouble(), s.pending()

	// kstatus takes Reconciling for "wait" and Stalled for "failed". Pending work alone holds nothing up.
	unready := first(trouble, behind)
	var reconciling, stalled *finding
	switch {
	case unready != nil && progress != nil:
		reconciling = progress
	case unready != nil:
		stalled = first(trouble, pending, behind)
	}
	atTarget, idle := finding{"AtTarget", position}, finding{"Idle", "No migration is running."}
	return []metav1.Condition{
		trueUnless("Available", behind, atTarget),
		trueIf("Progressing", progress, idle),
		trueIf("Degraded", trouble, finding{"AsExpected", "No migration has failed."}),
		trueUnless("Upgradeable", first(trouble, pending, behind), finding{"AsExpected", "No work is pending."}),
		trueUnless("Ready", unready, atTarget),
		trueIf("Reconciling", reconciling, finding{"AsExpected", "There is no run to wait for."}),
		trueIf("Stalled", stalled, finding{"AsExpected", "Nothing keeps the counter from its target."}),
	}
}

// trouble finds the worst of something that is down, a refusal and a failure.
func (s *Status) trouble() *finding {
	if s.UrgentCount > 0 {
		return &finding{"SomethingDown", fmt.Sprintf("%d down, such as %s", s.UrgentCount, s.attention()[0].Problem())}
	}
	if s.Obstacle != "" {
		return &finding{"Refused", s.Obstacle}
	}
	for _, m := range s.Migrations {
		// A failure is kept while its retry runs, so that the condition does not flap.
		if m.Failure != nil && !m.Abandoned {
			return &finding{"MigrationFailed", m.String() + ": " + m.Failure.Problem()}
		}
	}
	return nil
}

func (s *Status) pending() *finding {
	for _, m := range s.Migrations {
		if len(m.Pending) > 0 && !m.Abandoned {
			return &finding{"WorkPending", fmt.Sprintf(
				"%d pending. Apply the remedies that `status` lists, then run `up`. For example, %s",
				s.PendingCount, m.Pending[0].Problem())}
		}
	}
	return nil
}

func first(findings ...*finding) *finding {
	for _, f := range findings {
		if f != nil {
			return f
		}
	}
	return nil
}

func trueIf(conditionType string, found *finding, otherwise finding) metav1.Condition {
	if found != nil {
		return found.condition(conditionType, metav1.ConditionTrue)
	}
	return otherwise.condition(conditionType, metav1.ConditionFalse)
}

func trueUnless(conditionType string, found *finding, otherwise finding) metav1.Condition {
	if found != nil {
		return found.condition(conditionType, metav1.ConditionFalse)
	}
	return otherwise.condition(conditionType, metav1.ConditionTrue)
}

func (f finding) condition(conditionType string, status metav1.ConditionStatus) metav1.Condition {
	return metav1.Condition{Type: conditionType, Status: status, Reason: f.reason, Message: f.message}
}
