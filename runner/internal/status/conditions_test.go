package status

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	kstatus "sigs.k8s.io/cli-utils/pkg/kstatus/status"

	"github.com/cozystack/cozymigrate/runner"
	"github.com/cozystack/cozymigrate/runner/internal/api"
	"github.com/cozystack/cozymigrate/runner/internal/apply"
	"github.com/cozystack/cozymigrate/runner/internal/history"
)

func pendingWith(codes ...runner.Code) []Migration {
	var items []apply.Item
	for _, code := range codes {
		items = append(items, apply.Item{Outcome: apply.Pending}.Because(runner.Pending{Code: code}))
	}
	var m Migration
	m.SetPending(items)
	return []Migration{m}
}

func TestConditionsAsKstatusReadsThem(t *testing.T) {
	failed := history.Record{State: apply.Failed, Failure: &apply.Item{Reason: "boom"}}
	for name, c := range map[string]struct {
		Status
		running string
		true    []string
		want    kstatus.Status
	}{
		"at the target": {Status{Version: 2}, "", []string{"Available", "Upgradeable", "Ready"}, kstatus.CurrentStatus},
		"above it":      {Status{Version: 9}, "", []string{"Available", "Upgradeable", "Ready"}, kstatus.CurrentStatus},
		"on the way":    {Status{Version: 1}, "m", []string{"Progressing", "Reconciling"}, kstatus.InProgressStatus},
		"left behind":   {Status{Version: 1}, "", []string{"Stalled"}, kstatus.FailedStatus},
		"refused": {
			Status{Version: 2, Obstacle: "no"}, "", []string{"Available", "Degraded", "Stalled"}, kstatus.FailedStatus},
		"a counter that is bad": {
			Status{Version: 2, Unreadable: true, Obstacle: "no"}, "", []string{"Degraded", "Stalled"}, kstatus.FailedStatus},
		"failed": {
			Status{Version: 1, Migrations: []Migration{{Record: failed}}}, "",
			[]string{"Degraded", "Stalled"}, kstatus.FailedStatus},
		"failed, and running again": {
			Status{Version: 1, Migrations: []Migration{{Record: failed}}}, "m",
			[]string{"Progressing", "Degraded", "Reconciling"}, kstatus.InProgressStatus},
		"failed, and reverted": {
			Status{Version: 2, Migrations: []Migration{{Record: failed, Abandoned: true}}}, "",
			[]string{"Available", "Upgradeable", "Ready"}, kstatus.CurrentStatus},
		"pending": {
			Status{Version: 2, Migrations: pendingWith("")}, "", []string{"Available", "Ready"}, kstatus.CurrentStatus},
		"pending, and being retried": {
			Status{Version: 2, Migrations: pendingWith("")}, "m",
			[]string{"Available", "Progressing", "Ready"}, kstatus.CurrentStatus},
		"something down": {
			Status{Version: 2, UrgentCount: 1, Migrations: pendingWith(runner.CodeStillDown)}, "",
			[]string{"Available", "Degraded", "Stalled"}, kstatus.FailedStatus},
	} {
		c.Installed, c.Target = true, 2
		resource := api.MigrationStatus{Status: c.state(api.MigrationStatus{}, c.running, time.Now())}
		var found []string
		for _, condition := range resource.Status.Conditions {
			if condition.Status == metav1.ConditionTrue {
				found = append(found, condition.Type)
			}
		}
		assert.Equal(t, c.true, found, name)
		assert.Equal(t, c.running != "", resource.Status.Deadline != nil, name)

		object, err := runtime.DefaultUnstructuredConverter.ToUnstructured(&resource)
		require.NoError(t, err)
		result, err := kstatus.Compute(&unstructured.Unstructured{Object: object})
		require.NoError(t, err)
		assert.Equal(t, c.want, result.Status, name)
	}
}

func TestWhatIsDownIsListedFirst(t *testing.T) {
	s := Status{Migrations: append(pendingWith(make([]runner.Code, 99)...), pendingWith("", runner.CodeLeftDown)...)}
	related := s.state(api.MigrationStatus{}, "", time.Now()).RelatedObjects
	assert.Len(t, related, maxRelated)
	assert.Equal(t, "LeftDown", related[0].Code)
}

func TestPendingSinceHoldsUntilNothingIsPending(t *testing.T) {
	began := time.Unix(1000, 0)
	s := Status{PendingCount: 1}
	stored := api.MigrationStatus{Status: s.state(api.MigrationStatus{}, "", began)}
	assert.Equal(t, began, s.state(stored, "", began.Add(time.Hour)).PendingSince.Time)
	assert.Equal(t, 1, (&Status{WithoutHistory: true}).state(stored, "", began).Pending)
	assert.Nil(t, (&Status{}).state(stored, "", began).PendingSince)
}
