package migrations

import (
	"context"
	"fmt"
	"sync"

	"github.com/spf13/pflag"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/cozystack/cozymigrate/runner"
	"github.com/cozystack/cozymigrate/runner/volumes"
)

// rebindTenantClaims moves tenants' PVCs from the catch-all class kubevirt to the class of their infra volume.
func rebindTenantClaims() runner.Migration {
	rebinding := &volumes.Rebinding{From: "kubevirt"}
	var fallback string
	return runner.Migration{
		From: 37, Name: "rebind-tenant-claims", Deferrable: true, InTenants: true,
		Description: "Tenants' PVCs move from the class kubevirt to the class of their infra volume.",
		Flags: func(flags *pflag.FlagSet) {
			rebinding.Flags(flags)
			flags.StringVar(&fallback, "fallback-class", "", "class for volumes whose infra class cannot be found, or "+
				volumes.DefaultClass+" for the tenant's default")
		},
		SkipTenant: func(tenant *runner.Tenant) string {
			if volumes.OptedOut(tenant) {
				return "opted out by " + volumes.OptOutAnnotation
			}
			return ""
		},
		Plan: func(ctx context.Context, env *runner.Env) ([]runner.Change, error) {
			here := *rebinding
			here.Target = (&infraClasses{tenant: env.Tenant, fallback: fallback}).of
			return here.Plan(ctx, env)
		},
		Recover: rebinding.Recover,
	}
}

// infraClasses finds the class of the PVC, in the management cluster, behind each volume of one tenant.
type infraClasses struct {
	tenant   *runner.Tenant
	fallback string

	once    sync.Once
	byClaim map[string]string
	err     error
}

// of never guesses: a wrong class would file the volume under storage that it is not on.
func (c *infraClasses) of(ctx context.Context, volume *corev1.PersistentVolume) (string, error) {
	if c.once.Do(func() { c.err = c.read(ctx) }); c.err != nil {
		return "", fmt.Errorf("reading the infra PVCs in namespace %s: %w", c.tenant.Namespace, c.err)
	}
	var csi corev1.CSIPersistentVolumeSource
	if volume.Spec.CSI != nil {
		csi = *volume.Spec.CSI
	}
	candidates := []string{c.byClaim[csi.VolumeHandle], csi.VolumeAttributes["infraStorageClassName"], c.fallback}
	for _, class := range candidates {
		if class != "" {
			return class, nil
		}
	}
	return "", &runner.Pending{
		Reason: fmt.Sprintf("its infra class is unknown: the management cluster has no PersistentVolumeClaim/%s/%s "+
			"with a class", c.tenant.Namespace, csi.VolumeHandle),
		Remedy: "name the class with --fallback-class", Code: "UnknownInfraClass",
	}
}

// read looks only in the tenant's own namespace, since the tenant chooses what its volumes' handles say.
func (c *infraClasses) read(ctx context.Context) error {
	claims, err := c.tenant.Management.List(ctx, corev1.SchemeGroupVersion.WithResource("persistentvolumeclaims"),
		c.tenant.Namespace, "")
	if err != nil {
		return err
	}
	c.byClaim = map[string]string{}
	for _, object := range claims {
		var claim corev1.PersistentVolumeClaim
		if err := runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &claim); err != nil {
			return err
		}
		c.byClaim[claim.Name] = volumes.ClassOf(&claim)
	}
	return nil
}
