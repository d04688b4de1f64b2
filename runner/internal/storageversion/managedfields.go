package storageversion

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"
)

type fieldsEntry = metav1.ManagedFieldsEntry

// fieldPolicy says what becomes of managedFields entries that name another version than the storage version.
// Server-side apply fails on an object once one of them names a version that the CRD has dropped.
type fieldPolicy struct {
	group, storage string
	// served is set for a CRD with a conversion webhook. Its versions differ in shape, so an entry
	// cannot be relabelled: it stays for as long as its version is served.
	served []string
	// converted are retired versions that had a webhook, which may have been removed along with them.
	converted []string
}

// newFieldPolicy treats the version named by retiring, if any, as one that is no longer served.
func newFieldPolicy(d *definition, retiring string) *fieldPolicy {
	if d == nil {
		return nil // the API server looks after built-in versions by itself
	}
	policy := &fieldPolicy{group: d.Spec.Group, storage: d.storage()}
	if d.hasWebhook() {
		policy.served = slices.DeleteFunc(d.served(), func(v string) bool { return v == retiring })
	}
	policy.converted = slices.DeleteFunc(d.lingering(), func(v string) bool { return !d.retired(v) })
	return policy
}

// repair returns the entries to write, or nil if they can stay as they are, and the other versions they still name.
func (p *fieldPolicy) repair(entries []fieldsEntry) (repaired []fieldsEntry, lingering []string, err error) {
	if p == nil {
		return nil, nil, nil
	}
	changed := false
	for _, entry := range entries {
		switch version := strings.TrimPrefix(entry.APIVersion, p.group+"/"); {
		case version == p.storage:
		case slices.Contains(p.served, version):
			lingering = append(lingering, version)
		case p.served != nil || slices.Contains(p.converted, version):
			changed = true
			continue
		default:
			changed = true
			entry.APIVersion = p.group + "/" + p.storage
		}
		if repaired, err = addEntry(repaired, entry); err != nil {
			return nil, nil, err
		}
	}
	switch {
	case !changed:
		return nil, lingering, nil
	case len(repaired) == 0:
		return []fieldsEntry{p.placeholder()}, nil, nil
	}
	return repaired, lingering, nil
}

// placeholder keeps the list from being empty. If it were, the next apply would give every field to the
// manager "before-first-apply", and then conflict with it.
func (p *fieldPolicy) placeholder() fieldsEntry {
	return fieldsEntry{
		Manager: fieldManager, Operation: metav1.ManagedFieldsOperationUpdate, APIVersion: p.group + "/" + p.storage,
		FieldsType: "FieldsV1", FieldsV1: metav1.NewFieldsV1(`{"f:metadata":{"f:name":{}}}`),
	}
}

// addEntry merges entries that relabelling has made twins, of which the server would keep only the last.
func addEntry(entries []fieldsEntry, entry fieldsEntry) ([]fieldsEntry, error) {
	i := slices.IndexFunc(entries, func(e fieldsEntry) bool {
		return e.Manager == entry.Manager && e.Operation == entry.Operation &&
			e.Subresource == entry.Subresource && e.APIVersion == entry.APIVersion
	})
	if i < 0 {
		return append(entries, entry), nil
	}
	twin := &entries[i]
	ours, err1 := fieldSet(entry)
	theirs, err2 := fieldSet(*twin)
	union, err3 := ours.Union(theirs).ToJSON()
	if err := errors.Join(err1, err2, err3); err != nil {
		return nil, fmt.Errorf("merging the managedFields of %q: %w", entry.Manager, err)
	}
	twin.FieldsV1 = metav1.NewFieldsV1(string(union))
	if twin.Time == nil || twin.Time.Before(entry.Time) {
		twin.Time = entry.Time
	}
	return entries, nil
}

func fieldSet(entry fieldsEntry) (*fieldpath.Set, error) {
	set := fieldpath.NewSet()
	if entry.FieldsV1 == nil {
		return set, nil
	}
	return set, set.FromJSON(bytes.NewReader(entry.FieldsV1.GetRawBytes()))
}
