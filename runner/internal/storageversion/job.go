package storageversion

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"k8s.io/client-go/util/retry"

	"github.com/cozystack/cozymigrate/internal/kube"
	"github.com/cozystack/cozymigrate/internal/text"
	"github.com/cozystack/cozymigrate/runner"
)

// job is one pass over a resource, on behalf of its CRD, its migrations and its state together.
type job struct {
	*session
	resource
	// afresh ignores saved progress.
	afresh bool
	// open are the migrations that this job answers; spent are its own from earlier runs.
	open, spent []*migration
	state       *state
	// noted is set while the CRD has a progress annotation.
	noted bool
}

func (j *job) apply(ctx context.Context) error {
	err := j.migrate(ctx)
	switch {
	case ctx.Err() != nil && err != nil:
		return context.Cause(ctx)
	case errors.Is(err, errDeleted):
		return j.mark(ctx, failed, "ResourceNotFound", err.Error())
	case kube.IsUnauthorized(err):
		return fmt.Errorf("%w (--storage-groups can leave out the group %s)", err, groupName(j.Group))
	}
	if isPending(err) {
		if err := j.mark(ctx, running, "Waiting", err.Error()); err != nil {
			return err
		}
	}
	return err
}

func (j *job) migrate(ctx context.Context) (err error) {
	if j.resource, err = j.reread(ctx, j.api); err != nil {
		return err
	}
	if err := j.obstacle(); err != nil {
		return err
	}
	j.noted = j.crd != nil && j.crd.Metadata.Annotations.progress != ""
	p := &pass{
		writer: writer{session: j.session, resource: j.resource, fields: newFieldPolicy(j.crd, j.Retire.Version)},
		save:   j.save, progress: resume(j.saved(), j.purpose()),
	}
	if err := j.begin(ctx, p.progress); err != nil {
		return err
	}
	if err := j.settle(ctx); err != nil {
		return err
	}
	if p.guard, err = j.newLossGuard(ctx); err != nil {
		return err
	}
	if err = p.run(ctx); err == nil && p.refused.count == 0 {
		// Stopping among the last few writes would only leave a whole pass to be repeated.
		late, cancel := kube.Outlast(ctx, kube.Grace)
		defer cancel()
		if err = j.finish(late, p); err == nil {
			return nil
		}
	}
	return j.suspend(ctx, p, err)
}

// obstacle says why the resource cannot be rewritten at all.
func (r resource) obstacle() error {
	switch {
	case r.hash == "":
		return errDeleted
	case r.version == "":
		return &runner.Pending{
			Code:   codeNotServed,
			Reason: "the CRD serves no version, so its objects cannot be read",
			Remedy: "serve a version, then run again",
		}
	}
	return nil
}

// purpose names what progress is valid for. A pass that retires a version clears more than another pass does.
func (j *job) purpose() string {
	if j.Retire.Empty() {
		return j.identity()
	}
	return j.identity() + "/retire/" + j.Retire.Version
}

// saved returns the progress that counts for every request that this job answers.
func (j *job) saved() string {
	switch {
	case j.afresh:
		return ""
	case len(j.open) > 0:
		// A new request may follow a key rotation, for which earlier work is of no use.
		if slices.ContainsFunc(j.open, func(m *migration) bool { return m.saved() != j.open[0].saved() }) {
			return ""
		}
		return j.open[0].saved()
	case j.noted:
		return j.crd.Metadata.Annotations.progress
	case len(j.spent) == 1:
		return j.spent[0].saved()
	}
	return ""
}

// begin shows the job in the cluster, as far as the CRDs for that are installed.
func (j *job) begin(ctx context.Context, from progress) (err error) {
	if j.hasMigrations && len(j.open) == 0 {
		m, err := createMigration(ctx, j.api, j.resource)
		if err != nil {
			return err
		}
		j.open = []*migration{m}
	}
	// Progress that this job does not go on from must not outlive it.
	hasProgress := func(m *migration) bool { return m.Metadata.Annotations[progressKey] != "" }
	if from.Objects > 0 || j.noted || slices.ContainsFunc(j.open, hasProgress) {
		if err := j.save(ctx, from); err != nil {
			return err
		}
	}
	if err := j.mark(ctx, running, "Rewriting", ""); err != nil {
		return err
	}
	for _, m := range j.spent {
		if err := m.delete(ctx, j.api); err != nil {
			return err
		}
	}
	if !j.hasStates {
		return nil
	}
	if j.state == nil {
		if err := createState(ctx, j.api, j.resource); err != nil {
			return err
		}
	}
	return updateState(ctx, j.api, j.String(), stateStatus{Current: j.hash, Persisted: j.state.persisted(j.resource)})
}

// save keeps progress on the migrations or, without any, on the CRD.
func (j *job) save(ctx context.Context, p progress) error {
	for _, m := range j.open {
		if err := m.save(ctx, j.api, &p); err != nil {
			return err
		}
	}
	if j.crd == nil || len(j.open) > 0 && !j.noted {
		return nil
	}
	j.noted = true
	err := j.crd.annotate(ctx, j.api, progressKey, encode(p))
	if isPending(err) {
		j.log.Warn("progress cannot be saved, so an interrupted run starts over", "resource", j.String(), "error", err)
		return nil
	}
	return err
}

// suspend keeps what an unfinished pass has done, and returns why it is unfinished. A nil cause is its refusals.
func (j *job) suspend(ctx context.Context, p *pass, cause error) error {
	late, cancel := kube.Outlast(ctx, kube.Grace)
	defer cancel()
	// A change to the CRD voids the progress, and is the likely reason for any other error.
	if _, err := j.unchanged(late); errors.Is(err, errChanged) || errors.Is(err, errDeleted) {
		return err
	}
	if p.progress.Objects > 0 {
		if err := j.save(late, p.progress); err != nil && cause == nil {
			return err
		} else if err != nil {
			j.log.Warn("the latest progress is not saved", "resource", j.String(), "error", err)
		}
	}
	if cause != nil {
		return cause
	}
	refused := p.refused.pending()
	if p.lost.count > 0 {
		refused = p.lost.pending(j.crd)
		if others := p.refused.count - p.lost.count; others > 0 {
			refused.Reason += "; the server also refused " + text.Count(others, "object")
		}
	}
	if err := j.mark(late, failed, objectsRefused, refused.Error()); err != nil {
		return err
	}
	return refused
}

var errChanged = &runner.Pending{
	Code:   codeDefinitionChanged,
	Reason: "its definition or storage version changed while its objects were being rewritten",
	Remedy: "run again, which starts over",
}

// unchanged returns the resource as it is now, if its storage version has certainly been the same all along.
func (j *job) unchanged(ctx context.Context) (resource, error) {
	now, err := j.reread(ctx, j.api)
	if err == nil && now.identity() != j.identity() {
		err = errChanged
	}
	return now, err
}

// finish records a clean pass. Migrations come last, so whoever waits for one finds the rest done.
func (j *job) finish(ctx context.Context, p *pass) error {
	if err := j.noteLingering(ctx, p.progress.Lingering); err != nil {
		return err
	}
	err := retry.RetryOnConflict(kube.Conflicts, func() error {
		now, err := j.unchanged(ctx)
		if err != nil || now.crd == nil {
			return err
		}
		return now.crd.trim(ctx, j.api)
	})
	if err != nil {
		return err
	}
	if j.noted {
		if err := j.crd.annotate(ctx, j.api, progressKey, nil); err != nil {
			return err
		}
	}
	if j.hasStates {
		if err := updateState(
			ctx,
			j.api,
			j.String(),
			stateStatus{Current: j.hash, Persisted: []string{j.hash}},
		); err != nil {
			return err
		}
	}
	for _, m := range j.open {
		if err := m.save(ctx, j.api, nil); err != nil {
			return err
		}
	}
	summary := "rewrote " + text.Count(int(p.progress.Objects), "object")
	if p.progress.Objects > 0 {
		j.log.Info("rewritten", "resource", j.String(), "objects", p.progress.Objects,
			"took", time.Since(p.meter.started).Round(time.Millisecond))
	}
	return j.mark(ctx, succeeded, "Rewritten", summary)
}

// noteLingering leaves word for the run that comes after these versions are retired. It precedes the trim,
// after which nothing else would bring a run back to this CRD.
func (j *job) noteLingering(ctx context.Context, versions []string) error {
	switch {
	case len(versions) > 0:
		j.log.Warn("managedFields still name a version that the conversion webhook serves",
			"resource", j.String(), "versions", text.Some(versions),
			"remedy", "run again once it is not served, before removing it")
		return j.crd.annotate(ctx, j.api, lingeringKey, encode(lingering{format, versions}))
	case j.crd != nil && j.crd.Metadata.Annotations.lingering != "":
		return j.crd.annotate(ctx, j.api, lingeringKey, nil)
	}
	return nil
}

func isPending(err error) bool {
	_, pending := errors.AsType[*runner.Pending](err)
	return pending
}

func (j *job) mark(ctx context.Context, state, reason, message string) error {
	for _, m := range j.open {
		if err := m.mark(ctx, j.api, state, reason, message); err != nil {
			return err
		}
	}
	return nil
}
