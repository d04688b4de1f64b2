package storageversion

import (
	"encoding/json"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func entry(manager, version, fields string) metav1.ManagedFieldsEntry {
	return metav1.ManagedFieldsEntry{
		Manager: manager, Operation: metav1.ManagedFieldsOperationUpdate, APIVersion: "example.com/" + version,
		FieldsType: "FieldsV1", FieldsV1: metav1.NewFieldsV1(fields),
	}
}

func TestRepair(t *testing.T) {
	type entries = []metav1.ManagedFieldsEntry
	const a, b = `{"f:spec":{"f:a":{}}}`, `{"f:spec":{"f:b":{}}}`
	plain := &fieldPolicy{group: "example.com", storage: "v2"}
	webhook := &fieldPolicy{group: "example.com", storage: "v2", served: []string{"v2", "v1"}}
	status := entry("x", "v2", b)
	status.Subresource = "status"

	for name, tc := range map[string]struct {
		policy    *fieldPolicy
		in, want  entries
		lingering []string
	}{
		"built-in": {in: entries{entry("x", "v1", a)}},
		"none":     {policy: plain},
		"current":  {policy: plain, in: entries{entry("x", "v2", a)}},
		"relabelled": {policy: plain, in: entries{entry("x", "v1", a), entry("y", "v2", b)},
			want: entries{entry("x", "v2", a), entry("y", "v2", b)}},
		"twins": {policy: plain, in: entries{entry("x", "v1", a), entry("x", "v2", b)},
			want: entries{entry("x", "v2", `{"f:spec":{"f:a":{},"f:b":{}}}`)}},
		"subresource":  {policy: plain, in: entries{entry("x", "v1", a), status}, want: entries{entry("x", "v2", a), status}},
		"still served": {policy: webhook, in: entries{entry("x", "v1", a)}, lingering: []string{"v1"}},
		"retired": {policy: webhook, in: entries{entry("x", "v0", a), entry("y", "v1", b)},
			want: entries{entry("y", "v1", b)}, lingering: []string{"v1"}},
		"the last one": {policy: webhook, in: entries{entry("x", "v0", a)}, want: entries{webhook.placeholder()}},
		"webhook since removed": {
			policy: &fieldPolicy{group: "example.com", storage: "v2", converted: []string{"v1"}},
			in:     entries{entry("x", "v1", a), entry("y", "v2", b)}, want: entries{entry("y", "v2", b)},
		},
	} {
		t.Run(name, func(t *testing.T) {
			got, lingering, err := tc.policy.repair(tc.in)
			require.NoError(t, err)
			assert.Equal(t, tc.want, got)
			assert.Equal(t, tc.lingering, lingering)
		})
	}
}

func TestTimeToSettle(t *testing.T) {
	now := time.Date(2026, 1, 1, 12, 0, 0, 0, time.UTC)
	const versions, other = `{"f:spec":{"f:versions":{}}}`, `{"f:spec":{"f:conversion":{}}}`
	ago := func(age time.Duration, fields string) metav1.ManagedFieldsEntry {
		e := entry("x", "v1", fields)
		e.Time = &metav1.Time{Time: now.Add(-age)}
		return e
	}
	for name, tc := range map[string]struct {
		entries []metav1.ManagedFieldsEntry
		want    time.Duration
	}{
		"long ago":            {[]metav1.ManagedFieldsEntry{ago(time.Hour, versions)}, 0},
		"just now":            {[]metav1.ManagedFieldsEntry{ago(0, versions)}, settleTime},
		"a moment ago":        {[]metav1.ManagedFieldsEntry{ago(4*time.Second, versions)}, 2 * time.Second},
		"the latest owner":    {[]metav1.ManagedFieldsEntry{ago(0, versions), ago(time.Hour, versions)}, settleTime},
		"another field since": {[]metav1.ManagedFieldsEntry{ago(time.Hour, versions), ago(0, other)}, 0},
		"dated in the future": {[]metav1.ManagedFieldsEntry{ago(-time.Hour, versions)}, settleTime},
		"no owner":            {[]metav1.ManagedFieldsEntry{ago(time.Hour, other)}, settleTime},
		"an owner has no date": {[]metav1.ManagedFieldsEntry{ago(time.Hour, versions), entry("y", "v1", versions)},
			settleTime},
	} {
		assert.Equal(t, tc.want, timeToSettle(tc.entries, now), name)
	}
	assert.Equal(t, settleTime, timeToSettle([]metav1.ManagedFieldsEntry{ago(time.Hour, versions)}, time.Time{}),
		"no clock")
}

func TestNeedsPass(t *testing.T) {
	for name, tc := range map[string]struct {
		stored, note string
		want         bool
	}{
		"clean":              {`["v2"]`, ``, false},
		"old stored version": {`["v1","v2"]`, ``, true},
		"lingering, served":  {`["v2"]`, `{"format":1,"versions":["v1"]}`, false},
		"lingering, retired": {`["v2"]`, `{"format":1,"versions":["v1","v0"]}`, true},
		"unknown format":     {`["v2"]`, `{"format":2,"versions":["v1"]}`, true},
	} {
		var d definition
		require.NoError(t, json.Unmarshal(fmt.Appendf(nil, `{
			"metadata": {"annotations": {%q: %q}}, "status": {"storedVersions": %s},
			"spec": {"versions": [{"name": "v0"}, {"name": "v1", "served": true},
				{"name": "v2", "served": true, "storage": true}]}
		}`, lingeringKey, tc.note, tc.stored), &d))
		assert.Equal(t, tc.want, d.needsPass(), name)
	}
}

func TestResume(t *testing.T) {
	saved := progress{Format: format, Storage: "uid/2", Token: "t", Objects: 8, Refused: []objectKey{{"ns", "a"}}}
	assert.Equal(t, saved, resume(*encode(saved), "uid/2"))
	for _, unusable := range []string{"", "{", `{"format":2,"storage":"uid/2","token":"t"}`,
		`{"format":1,"storage":"uid/1","token":"t"}`} {
		assert.Equal(t, progress{Format: format, Storage: "uid/2"}, resume(unusable, "uid/2"), unusable)
	}
}

func TestPersistedHashes(t *testing.T) {
	r := resource{hash: "new"}
	for _, tc := range []struct {
		state *state
		want  []string
	}{
		{nil, []string{unknownHash}},
		{&state{}, []string{unknownHash}},
		{&state{Status: stateStatus{Current: "old", Persisted: []string{"old"}}}, []string{"old", "new"}},
		{&state{Status: stateStatus{Current: "new", Persisted: []string{"old", "new"}}}, []string{"old", "new"}},
	} {
		assert.Equal(t, tc.want, tc.state.persisted(r))
		assert.False(t, tc.state.migrated(r.hash))
	}
}

func TestReading(t *testing.T) {
	for want, r := range map[string]reading{
		"[                    ] 0/0 objects, 0/s":                 {},
		"[=====               ] 250/1000 objects, 50/s, 15s left": {250, 1000, 50},
		"[====================] 12/10 objects, 4/s":               {12, 10, 4},
	} {
		assert.Equal(t, want, r.bar()+" "+r.String())
	}
}
