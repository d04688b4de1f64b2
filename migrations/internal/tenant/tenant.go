// Package tenant takes rebinding into each tenant cluster. Nothing that a tenant holds is trusted.
package tenant

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/spf13/pflag"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/cozystack/cozymigrate/internal/kube"
	"github.com/cozystack/cozymigrate/migrations/internal/flux"
	"github.com/cozystack/cozymigrate/runner"
	"github.com/cozystack/cozymigrate/runner/volumes"
)

// Rebinding moves the claims of one class, in every tenant, to the class of the infra volume behind each.
type Rebinding struct {
	From string

	choices  volumes.Rebinding
	canaries []string
	fallback string
	timeout  time.Duration
}

// Flags adds the operator's controls.
func (r *Rebinding) Flags(flags *pflag.FlagSet) {
	r.choices.Flags(flags)
	flags.StringSliceVar(&r.canaries, "tenants", nil, "rebind only in these tenants (namespace/name, or namespace); the rest stay pending")
	flags.StringVar(&r.fallback, "fallback-class", "", "class for volumes whose infra class cannot be found, or "+volumes.DefaultClass+" for the tenant's default")
	flags.DurationVar(&r.timeout, "tenant-timeout", 3*time.Minute, "most time for one tenant in one run; 0 is no limit")
}

// Plan returns one group for each tenant, so that each is planned and applied at its own pace.
func (r *Rebinding) Plan(env *runner.Env, releases []*flux.Release) (changes []runner.Change) {
	unmatched := slices.Clone(r.canaries)
	for _, release := range releases {
		// Only the name is kept: a fleet's HelmReleases are large.
		app := &metav1.ObjectMeta{Namespace: release.Object.GetNamespace(), Name: release.Object.GetName()}
		subject := runner.Subject{Cluster: app.Namespace + "/" + app.Name, Kind: "Cluster"}
		names := func(canary string) bool { return canary == subject.Cluster || canary == app.Namespace }
		unmatched = slices.DeleteFunc(unmatched, names)

		var excuse *runner.Change
		if volumes.OptedOut(release.Object) {
			excuse = &runner.Change{Subject: subject, Action: "skipped: opted out by " + volumes.OptOutAnnotation}
		} else if len(r.canaries) > 0 && !slices.ContainsFunc(r.canaries, names) {
			excuse = &runner.Change{Subject: subject, Err: &runner.Pending{Reason: "it is not among --tenants", Remedy: "run again without --tenants"}}
		}
		changes = append(changes, runner.Change{
			Subject: subject, Independent: true, Once: true, Timeout: r.timeout,
			Plan: func(ctx context.Context) ([]runner.Change, error) {
				return r.planTenant(ctx, env, app, excuse)
			},
		})
	}
	for _, canary := range unmatched {
		changes = append(changes, runner.Change{
			Subject: runner.Subject{Kind: "HelmRelease", Name: canary}, Independent: true,
			Action: "skipped: no such tenant", Warnings: []string{"--tenants takes namespace/name, or a namespace"},
		})
	}
	return changes
}

// planTenant visits even an excused tenant, to restore what a killed run left there.
func (r *Rebinding) planTenant(ctx context.Context, env *runner.Env, app metav1.Object, excuse *runner.Change) ([]runner.Change, error) {
	client, err := connect(ctx, env, app)
	if unreachable, ok := errors.AsType[*runner.Pending](err); ok && excuse != nil {
		excuse.Warnings = []string{"not checked for unfinished work: " + unreachable.Reason}
		return []runner.Change{*excuse}, nil
	}
	if err != nil {
		return nil, err
	}
	infra := sync.OnceValues(func() (map[string]string, error) { return infraClasses(ctx, env, app.GetNamespace()) })
	rebinding := r.choices
	rebinding.From = r.From
	rebinding.Target = func(_ context.Context, volume *corev1.PersistentVolume) (string, error) {
		classes, err := infra()
		if err != nil {
			return "", err
		}
		return r.target(volume, classes, app.GetNamespace())
	}
	inside := *env
	inside.Client = client
	inside.Tenant = &runner.Tenant{ObjectMeta: metav1.ObjectMeta{Namespace: app.GetNamespace(), Name: app.GetName()}}
	if excuse != nil {
		changes, err := rebinding.Recover(ctx, &inside)
		return append(changes, *excuse), err
	}
	return rebinding.Plan(ctx, &inside)
}

// target never guesses: a wrong class would file the volume under storage that it is not on.
func (r *Rebinding) target(volume *corev1.PersistentVolume, infra map[string]string, namespace string) (string, error) {
	csi := cmp.Or(volume.Spec.CSI, &corev1.CSIPersistentVolumeSource{})
	if class := cmp.Or(infra[csi.VolumeHandle], csi.VolumeAttributes["infraStorageClassName"], r.fallback); class != "" {
		return class, nil
	}
	return "", &runner.Pending{
		Reason: fmt.Sprintf("its infra class is unknown: the management cluster has no PersistentVolumeClaim/%s/%s with a class", namespace, csi.VolumeHandle),
		Remedy: "name the class with --fallback-class",
	}
}

// infraClasses maps the management cluster's claims in the tenant's own namespace to their classes.
func infraClasses(ctx context.Context, env *runner.Env, namespace string) (map[string]string, error) {
	classes := map[string]string{}
	err := kube.Each(ctx, env.Client.CoreV1().PersistentVolumeClaims(namespace).List, metav1.ListOptions{}, func(claim *corev1.PersistentVolumeClaim) error {
		classes[claim.Name] = volumes.ClassOf(claim)
		return nil
	})
	if err != nil {
		return nil, fmt.Errorf("listing the infra claims in namespace %s: %w", namespace, err)
	}
	return classes, nil
}
