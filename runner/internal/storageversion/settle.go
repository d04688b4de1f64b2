package storageversion

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/cozystack/cozymigrate/internal/kube"
	"github.com/cozystack/cozymigrate/runner"
)

const (
	// settleTime is what Kubernetes itself allows for every API server to see a new CRD.
	settleTime = 5 * time.Second
	// catchUpTime bounds the wait for discovery, and for a conversion webhook that is starting.
	catchUpTime = 30 * time.Second
)

// settle waits until API servers have stopped writing a CRD's previous storage version.
// They go on for a moment after the switch, even once discovery shows it (kubernetes/kubernetes#130235).
func (j *job) settle(ctx context.Context) error {
	if j.crd == nil || len(j.crd.oldVersions()) == 0 {
		return nil
	}
	now, err := j.api.clock(ctx)
	if err != nil {
		return fmt.Errorf("reading the API server's clock: %w", err)
	}
	wait := timeToSettle(j.crd.Metadata.ManagedFields, now)

	want := j.hash
	if j.version != j.crd.storage() {
		want = "" // discovery shows no hash for a version that is not served
	}
	err = kube.Await(ctx, catchUpTime, func() (bool, error) {
		shown, err := j.discoveredHash(ctx, j.api)
		if isPending(err) || err == nil && shown != want {
			wait = settleTime // this server is behind, so the time counts from when it catches up
			_, err := j.unchanged(ctx)
			return false, err
		}
		return true, err
	})
	if errors.Is(err, kube.ErrTimeout) {
		return &runner.Pending{
			Code:   runner.CodeTimedOut,
			Reason: fmt.Sprintf("after %s, discovery still does not show storage version %s", catchUpTime, j.crd.storage()),
			Remedy: "check that every API server is healthy, then run again",
		}
	}
	if err != nil || wait == 0 {
		return err
	}
	j.log.Info("the CRD has just changed; waiting for API servers to follow", "resource", j.String(), "for", wait)
	return kube.Sleep(ctx, wait)
}

// timeToSettle dates the last switch by a CRD's managedFields: whoever made it owns spec.versions.
func timeToSettle(entries []metav1.ManagedFieldsEntry, now time.Time) time.Duration {
	var switched time.Time
	for _, entry := range entries {
		if !ownsVersions(entry) {
			continue
		}
		if entry.Time == nil {
			return settleTime
		}
		if entry.Time.After(switched) {
			switched = entry.Time.Time
		}
	}
	if switched.IsZero() {
		return settleTime
	}
	const rounding = time.Second
	return min(max(switched.Add(rounding+settleTime).Sub(now), 0), settleTime)
}

func ownsVersions(entry metav1.ManagedFieldsEntry) bool {
	var fields struct {
		Spec struct {
			Versions *struct{} `json:"f:versions"`
		} `json:"f:spec"`
	}
	if entry.FieldsV1 == nil || json.Unmarshal(entry.FieldsV1.GetRawBytes(), &fields) != nil {
		return false
	}
	return fields.Spec.Versions != nil
}
