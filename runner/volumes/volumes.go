// Package volumes moves bound PVCs to another StorageClass, on the same PersistentVolumes. It moves no data.
//
// A PVC's class is immutable, so the PVC is deleted and created again. Every step is journalled in the cluster, and
// whatever cannot be moved safely is pending. docs/rebinding.md describes the checks and the steps.
package volumes

import (
	"context"
	"errors"

	"github.com/spf13/pflag"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/cozystack/cozymigrate/runner"
	"github.com/cozystack/cozymigrate/runner/internal/rebind"
)

const (
	// OptOutAnnotation leaves alone a PVC, or the PVCs of a namespace, on which it is "true".
	OptOutAnnotation = rebind.OptOutAnnotation
	// DefaultClass is the target that stands for the cluster's default StorageClass.
	DefaultClass = rebind.DefaultClass
)

// Rebinding says which PVCs move where. Its Plan, Recover and Flags are meant for the fields of runner.Migration
// that have those names.
type Rebinding struct {
	// From is the class that the PVCs have.
	From string
	// Target gives the new class of a volume. A *runner.Pending leaves that volume's PVC for later.
	Target func(context.Context, *corev1.PersistentVolume) (string, error)
	// Namespace and Selector, if set, narrow the PVCs. What an earlier run began is finished regardless.
	Namespace string
	Selector  labels.Selector
	// InUse says what becomes of a PVC that a pod uses. The default is to leave it pending.
	InUse InUse
	// Declared says what becomes of a PVC whose class Git, Helm or an operator declares. The default is to leave it
	// pending.
	Declared Declared
}

// Flags adds --in-use and --declared, which set InUse and Declared.
func (r *Rebinding) Flags(flags *pflag.FlagSet) {
	flags.Var(&r.InUse, "in-use", "leave PVCs that pods use pending, or restart their workloads")
	flags.Var(&r.Declared, "declared",
		"leave PVCs whose class Git, Helm or an operator declares pending, or move them and leave their volumes Retain")
}

// Plan finishes what earlier runs began in the cluster, and then moves its PVCs.
func (r *Rebinding) Plan(_ context.Context, env *runner.Env) ([]runner.Change, error) {
	if r.From == "" || r.Target == nil {
		return nil, errors.New("a volumes.Rebinding needs both From and Target")
	}
	return []runner.Change{rebind.Plan(env, r.options())}, nil
}

// Recover only finishes what earlier runs began, whichever classes they moved between. It needs no field to be set.
func (r *Rebinding) Recover(_ context.Context, env *runner.Env) ([]runner.Change, error) {
	return []runner.Change{rebind.Recover(env, r.options())}, nil
}

func (r *Rebinding) options() rebind.Options {
	return rebind.Options{
		From: r.From, Target: r.Target, Namespace: r.Namespace, Selector: r.Selector,
		Restart: r.InUse == InUseRestart, MoveDeclared: r.Declared == DeclaredMove,
	}
}

// ClassOf returns the class of a PVC. The beta annotation takes precedence over the field, as it does in Kubernetes.
func ClassOf(claim *corev1.PersistentVolumeClaim) string { return rebind.ClassOf(claim) }

// OptedOut tells whether an object has OptOutAnnotation, plainly or with the prefix that Cozystack gives an app's
// annotations on its HelmRelease.
func OptedOut(object metav1.Object) bool { return rebind.OptedOut(object) }
