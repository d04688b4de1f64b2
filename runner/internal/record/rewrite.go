package record

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/retry"

	"github.com/cozystack/cozymigrate/internal/kube"
	"github.com/cozystack/cozymigrate/internal/text"
	"github.com/cozystack/cozymigrate/runner"
)

// The type of the Secret that keeps a record's old text, and the label that names the release.
const (
	backupType  = kube.Prefix + "helm-record.v1"
	backupLabel = kube.Prefix + "backup-of"
)

// Rewrite is an edit to all the revisions of one release.
type Rewrite struct {
	History *History
	Editor  Editor
	// Action says what the edit does, and Key tells it from other edits to the release.
	Action, Key string
	// Caveat, if set, is a warning for when the newest revision needs the edit.
	Caveat string
	// WhenLocked is the pending code for while Helm is at work on the release.
	WhenLocked runner.Code
	// StopUninstall fails the run that edits a revision which Helm is uninstalling. Helm deletes what it read before
	// its pre-delete hook began, so only the hook's failure stops it.
	StopUninstall bool
	// Then, if set, is called once no revision needs the edit any more.
	Then func(context.Context) error

	mu       sync.Mutex
	needed   []Revision
	failures map[Revision]*runner.Pending
}

// Consider notes whether a record needs the edit. It is safe for concurrent use.
func (r *Rewrite) Consider(revision Revision, record *Record) error {
	edited, err := record.Edited(r.Editor)
	if edited != nil {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.needed = append(r.needed, revision)
	}
	return err
}

// Fail notes a record that cannot be read or edited. It is safe for concurrent use.
func (r *Rewrite) Fail(revision Revision, why *runner.Pending) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.failures == nil {
		r.failures = map[Revision]*runner.Pending{}
	}
	r.failures[revision] = why
}

// Finished tells that every record considered is as it should be.
func (r *Rewrite) Finished() bool { return len(r.needed)+len(r.failures) == 0 }

// Try considers every revision of the release.
func (s *Store) Try(ctx context.Context, r *Rewrite) error {
	for _, revision := range r.History.Revisions {
		secret, err := s.secret(ctx, r.History, revision)
		if err == nil && secret != nil {
			consider := func(record *Record) error { return r.Consider(revision, record) }
			err = r.History.lend(ctx, revision, secret, consider)
		}
		if pending, ok := errors.AsType[*runner.Pending](err); ok {
			r.Fail(revision, pending)
		} else if err != nil {
			return err
		}
	}
	return nil
}

// Changes returns the independent changes that follow from the records considered: one that edits those that need
// it, and a pending one for each that cannot be edited.
func (s *Store) Changes(ctx context.Context, r *Rewrite) []runner.Change {
	var changes []runner.Change
	if len(r.needed) > 0 {
		changes = append(changes, s.change(ctx, r))
	}
	for _, revision := range r.History.Revisions {
		if why := r.failures[revision]; why != nil {
			changes = append(changes, runner.Block(r.History.secretOf(revision), why))
		}
	}
	for i := range changes {
		changes[i].Independent = true
	}
	return changes
}

func (s *Store) change(ctx context.Context, r *Rewrite) runner.Change {
	change := runner.Change{
		Subject: r.History.Subject(), Verb: runner.VerbEdit, Key: r.Key,
		Action: fmt.Sprintf("%s, in Helm's record of %s", r.Action, Numbers(r.needed)),
	}
	if r.History.Locked() {
		change.Err = r.locked(r.History)
		return change
	}
	paced := false
	if newest := r.History.Newest(); slices.Contains(r.needed, newest) && newest.Status != Uninstalled {
		underFlux, helmRelease, err := s.UnderFlux(ctx, r.History)
		if change.Err = err; underFlux {
			change.Warnings = append(change.Warnings, fluxWarning(helmRelease))
			paced = helmRelease == nil || !helmRelease.Suspended
		}
		if r.Caveat != "" {
			change.Warnings = append(change.Warnings, r.Caveat)
		}
	}
	// A dry run does not hold edited records in memory, so its next plan would ask for the edit again.
	change.Preview, change.Once = func(context.Context) error { return nil }, s.env.DryRun
	change.Apply = func(ctx context.Context) error {
		if paced {
			if err := kube.Sleep(ctx, fluxPace.Reserve().Delay()); err != nil {
				return err
			}
		}
		return s.apply(ctx, r)
	}
	return change
}

func fluxWarning(helmRelease *HelmRelease) string {
	switch {
	case helmRelease == nil:
		return "Flux will notice the edit, and upgrade the release"
	case helmRelease.Suspended:
		return fmt.Sprintf("Flux will upgrade %s once it is resumed", helmRelease)
	}
	return fmt.Sprintf("Flux will notice the edit, and upgrade %s", helmRelease)
}

// Numbers words revisions as "revision 3" or "revisions 1, 2".
func Numbers(revisions []Revision) string {
	var numbers []string
	for _, revision := range slices.SortedFunc(slices.Values(revisions), Revision.compare) {
		numbers = append(numbers, strconv.Itoa(revision.Number))
	}
	if len(numbers) == 1 {
		return "revision " + numbers[0]
	}
	return "revisions " + text.Some(numbers)
}

func (r *Rewrite) locked(history *History) *runner.Pending {
	return &runner.Pending{
		Code: r.WhenLocked,
		Reason: fmt.Sprintf("revision %d is %s, so Helm's records are left alone, and this is yet to be done: %s",
			history.Newest().Number, history.Newest().Status, r.Action),
		Remedy: "run again when Helm has finished, and until then do not uninstall the release",
	}
}

// apply edits the records, the newest first, since an uninstall reads that one.
func (s *Store) apply(ctx context.Context, r *Rewrite) error {
	history, err := s.History(ctx, r.History.Release)
	if err != nil || history == nil {
		return err
	}
	if history.Locked() {
		return r.locked(history)
	}
	for _, revision := range slices.Backward(history.Revisions) {
		if slices.Contains(r.History.Revisions, revision) && !slices.Contains(r.needed, revision) {
			continue
		}
		err := retry.RetryOnConflict(kube.Conflicts, func() error { return s.edit(ctx, r, history, revision) })
		if apierrors.IsConflict(err) {
			return r.overtaken()
		}
		if err != nil {
			return err
		}
	}
	wasNeeded := func(revision Revision) bool { return revision.Number == history.Newest().Number }
	if r.StopUninstall && history.Newest().Status == Uninstalling && slices.ContainsFunc(r.needed, wasNeeded) {
		return fmt.Errorf("the record of %s is edited, but an uninstall that is under way has read the old one, "+
			"so this run fails to stop it; run again, or uninstall again", history.Release)
	}
	// Helm's own writes have no precondition. If it has begun since, it may put back a record that it read earlier.
	if err := s.undisturbed(ctx, r, history); err != nil {
		return err
	}
	if r.Then == nil || len(r.failures) > 0 {
		return nil
	}
	return r.Then(ctx)
}

// undisturbed fails if Helm has begun to work on a release since its history was read.
func (s *Store) undisturbed(ctx context.Context, r *Rewrite, before *History) error {
	now, err := s.History(ctx, before.Release)
	switch {
	case err != nil || now == nil:
		return err
	case now.Locked():
		return r.locked(now)
	case now.Newest() != before.Newest():
		return r.overtaken()
	}
	return nil
}

func (r *Rewrite) overtaken() *runner.Pending {
	return &runner.Pending{
		Code:   r.WhenLocked,
		Reason: "Helm changed the release meanwhile, so this may be yet to be done: " + r.Action, Remedy: "run again",
	}
}

// edit changes one record, once its old text is safe.
func (s *Store) edit(ctx context.Context, r *Rewrite, history *History, revision Revision) error {
	secret, err := s.secret(ctx, history, revision)
	if err != nil || secret == nil {
		return err
	}
	var edited []byte
	var status string
	err = history.lend(ctx, revision, secret, func(record *Record) (err error) {
		status = record.Status
		edited, err = record.Edited(r.Editor)
		return err
	})
	if err != nil || edited == nil {
		return err
	}
	if revision == history.Newest() && isPending(status) { // Helm believes the JSON, should the label differ
		revision.Status = status
		return r.locked(&History{Revisions: []Revision{revision}})
	}

	secrets := s.env.Client.CoreV1().Secrets(secret.Namespace)
	_, err = secrets.Create(ctx, backupOf(secret), metav1.CreateOptions{})
	if err != nil && !apierrors.IsAlreadyExists(err) {
		return refused("the Secret for the old text of "+history.secretOf(revision).String(), err)
	}
	if err := s.undisturbed(ctx, r, history); err != nil {
		return err
	}
	patch, err := json.Marshal(corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{ResourceVersion: secret.ResourceVersion},
		Data:       map[string][]byte{dataKey: edited},
	})
	if err != nil {
		return err
	}
	_, err = secrets.Patch(ctx, secret.Name, types.MergePatchType, patch, metav1.PatchOptions{})
	if apierrors.IsNotFound(err) && !kube.IsUnserved(err) {
		return nil // Helm has trimmed the history
	}
	return refused("the edit to "+history.secretOf(revision).String(), err)
}

// backupOf holds a record's text, and goes when the record does. Its name follows from that text, so a second
// attempt finds the first one's, and a later edit makes another.
func backupOf(record *corev1.Secret) *corev1.Secret {
	sum := sha256.Sum256(append([]byte(record.UID), record.Data[dataKey]...))
	return &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{
			Name:   fmt.Sprintf("cozymigrate.%.200s.%.5x", record.Name, sum),
			Labels: map[string]string{backupLabel: record.Labels["name"]},
			OwnerReferences: []metav1.OwnerReference{
				{APIVersion: "v1", Kind: "Secret", Name: record.Name, UID: record.UID},
			},
		},
		Type: backupType, Immutable: new(true), Data: map[string][]byte{dataKey: record.Data[dataKey]},
	}
}

func refused(what string, err error) error {
	if !kube.IsRefusal(err) {
		return err
	}
	return &runner.Pending{
		Code:   runner.CodeRefused,
		Reason: fmt.Sprintf("the API server refused %s: %s", what, kube.Unquoted(err, true)),
		Remedy: "make room for it in the namespace's quota, or exempt it from the policy, then run again",
	}
}
