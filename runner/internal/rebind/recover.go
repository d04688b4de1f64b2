package rebind

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/cozystack/cozymigrate/runner"
)

// These bound the time that each phase of recovery may take, so that what stays stuck in one cluster does not use up
// the time of every later run.
const (
	recoveryShare   = 3 // of the time that the run has left
	maxRecoveryTime = 30 * time.Second
	minRecoveryTime = 2 * time.Second // for each journal
)

// leftovers is what earlier runs began and did not end.
type leftovers struct {
	volumes   []*corev1.PersistentVolume
	workloads []*corev1.Secret
	guarded   []string // namespaces
}

func (l leftovers) journals() int { return len(l.volumes) + len(l.workloads) }

func (l leftovers) none() bool { return l.journals()+len(l.guarded) == 0 }

// findLeftovers goes by the cluster alone, whatever this run's options are.
func (c *cluster) findLeftovers(ctx context.Context) (left leftovers, err error) {
	core := c.client.CoreV1()
	if left.volumes, err = collect(ctx, core.PersistentVolumes().List, "", journalled); err != nil {
		return left, fmt.Errorf("listing PersistentVolumes: %w", err)
	}
	secrets := core.Secrets(workloadNamespace)
	if left.workloads, err = collect[*corev1.Secret](ctx, secrets.List, workloadLabel, nil); err != nil {
		return left, fmt.Errorf("listing workload journals: %w", err)
	}
	if left.guarded, err = c.guards.list(ctx); err != nil {
		return left, fmt.Errorf("listing ValidatingAdmissionPolicies: %w", err)
	}
	return left, nil
}

// planRecovery brings back the claims, then the workloads, which need them, and then goes on to next.
// The journals are independent changes, so one that is pending holds back nothing; the brake sees to that.
func (c *cluster) planRecovery(ctx context.Context, next runner.Change) ([]runner.Change, error) {
	left, err := c.findLeftovers(ctx)
	if err != nil {
		return nil, err
	}
	r := &recovery{cluster: c, needs: map[runner.Subject][]string{}}
	claims, workloads := r.planClaims(left.volumes), r.planWorkloads(ctx, left.workloads)
	if _, err := c.brake.check(); err != nil {
		left.guarded = nil // A journal that cannot be read may need any of them.
	}
	c.guards.inherit(left.guarded, r.needs)

	// The zero change ends one stretch of independent changes, so the next waits for it.
	return slices.Concat(claims, []runner.Change{{}}, workloads, []runner.Change{next}), nil
}

type recovery struct {
	*cluster
	needs map[runner.Subject][]string
}

// work counts a journal as untouched until its change begins.
func (r *recovery) work(subject runner.Subject, key, action string, apply func(context.Context) error) runner.Change {
	r.untouched.Add(1)
	return work(subject, key, action, func(ctx context.Context) error {
		r.untouched.Add(-1)
		return apply(ctx)
	})
}

func (r *recovery) planClaims(volumes []*corev1.PersistentVolume) (changes []runner.Change) {
	var phase timeShare
	for _, volume := range volumes {
		j, err := readJournal(volume)
		if err != nil {
			changes = append(changes, r.unreadable(subjectOf("PersistentVolume", volume), err))
			continue
		}
		change := r.work(claimSubject(j.Claim), "finish", "settle the interrupted rebinding to "+j.To,
			func(ctx context.Context) error {
				err := bringBack(ctx, finishing{mover: mover{r.cluster}, j: j, wary: true}, phase.left(ctx))
				if errors.Is(err, errUndone) {
					return nil // It is checked afresh with the other claims.
				}
				return err
			})
		if j.OriginalPolicy != "" {
			change.Warnings = []string{"its class is declared; " + afterDeclaredMove(j.To, volume, j.OriginalPolicy)}
		}
		r.needs[change.Subject] = []string{j.Claim.Name}
		changes = append(changes, change)
	}
	return changes
}

func (r *recovery) planWorkloads(ctx context.Context, secrets []*corev1.Secret) (changes []runner.Change) {
	var phase timeShare
	restarts := restarter{r.cluster}
	for _, secret := range secrets {
		j, err := readWorkloadJournal(secret)
		if err != nil {
			changes = append(changes, r.unreadable(subjectOf("Secret", secret), err))
			continue
		}
		change := r.work(j.subject(), "restore", "restore it after an interrupted run", func(ctx context.Context) error {
			return restarts.bringBack(ctx, j, phase.left(ctx))
		})
		// This only words the change. Applying it looks again, and meets any error again.
		if how, _ := restarts.removal(ctx, j); how != "" {
			change.Action = "end its journal without restoring it, since " + how
		}
		if !j.Restored {
			r.needs[change.Subject] = slices.Collect(maps.Keys(j.Volumes))
		}
		changes = append(changes, change)
	}
	return changes
}

func (r *recovery) unreadable(subject runner.Subject, err error) runner.Change {
	if codeOf(err).Urgent() {
		r.brake.lock(subject)
	}
	return blocked(subject, err)
}

// timeShare is the time that one phase of recovery may take, from when its first journal is taken up.
type timeShare struct {
	start sync.Once
	end   time.Time
}

func (t *timeShare) left(ctx context.Context) time.Duration {
	t.start.Do(func() {
		share := maxRecoveryTime
		if deadline, bounded := ctx.Deadline(); bounded {
			share = min(share, time.Until(deadline)/recoveryShare)
		}
		t.end = time.Now().Add(share)
	})
	return max(time.Until(t.end), minRecoveryTime)
}
