package rebind

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	admissionapply "k8s.io/client-go/applyconfigurations/admissionregistration/v1"
	metaapply "k8s.io/client-go/applyconfigurations/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/cozystack/cozymigrate/internal/kube"
	"github.com/cozystack/cozymigrate/runner"
)

// A guard is a ValidatingAdmissionPolicy, with its binding, that keeps anything else from creating a claim while it
// is away. There is one for each namespace. It is its own journal: recovery finds it by its label.
const (
	guardLabel = kube.Prefix + "rebind-guard"
	// guardWait is for the API server to begin enforcing a policy.
	guardWait = 15 * time.Second
	// guardSpread covers the other API servers of a cluster, each of which reloads its policies once a second.
	guardSpread = 1200 * time.Millisecond
)

// errNoGuards says that this cluster cannot be guarded, as opposed to a request that failed.
var errNoGuards = errors.New("no ValidatingAdmissionPolicy can be used")

func guardName(namespace string) string { return "cozymigrate-rebind-" + namespace }

// guards knows which names are guarded, and which still have to be.
type guards struct {
	client kubernetes.Interface

	mu          sync.Mutex
	byNamespace map[string]*guard
	// needs has the claims that each open journal waits for. It is nil until recovery has listed the journals.
	needs map[runner.Subject][]string
}

type guard struct {
	planned sets.Set[string] // under guards.mu

	mu       sync.Mutex
	exists   bool
	enforced sets.Set[string]
	since    time.Time
	failure  error // an errNoGuards
}

func newGuards(client kubernetes.Interface) *guards {
	return &guards{client: client, byNamespace: map[string]*guard{}}
}

// of needs g.mu to be held.
func (g *guards) of(namespace string) *guard {
	if g.byNamespace[namespace] == nil {
		g.byNamespace[namespace] = &guard{planned: sets.New[string]()}
	}
	return g.byNamespace[namespace]
}

// list returns the namespaces that have a guard.
func (g *guards) list(ctx context.Context) ([]string, error) {
	policies, err := collect(ctx, g.client.AdmissionregistrationV1().ValidatingAdmissionPolicies().List, guardLabel,
		func(policy *admissionv1.ValidatingAdmissionPolicy) bool {
			policy.Spec, policy.ManagedFields = admissionv1.ValidatingAdmissionPolicySpec{}, nil
			return policy.Name == guardName(policy.Labels[guardLabel])
		})
	if apierrors.IsNotFound(err) || apierrors.IsForbidden(err) {
		return nil, nil // Then none was created either.
	}
	var namespaces []string
	for _, policy := range policies {
		namespaces = append(namespaces, policy.Labels[guardLabel])
	}
	return namespaces, err
}

// inherit takes over the guards of earlier runs, with what their journals need.
func (g *guards) inherit(namespaces []string, needs map[runner.Subject][]string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.needs = needs
	for _, namespace := range namespaces {
		g.of(namespace).exists = true
	}
}

func (g *guards) knowsNeeds() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.needs != nil
}

// expect notes a claim that is to move, so that one policy covers the whole plan.
func (g *guards) expect(claim metav1.Object) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.of(claim.GetNamespace()).planned.Insert(claim.GetName())
}

// need keeps claims guarded beyond this run, for a subject in their namespace. With no claims, it ends that.
func (g *guards) need(subject runner.Subject, claims ...string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.needs[subject] = claims; len(claims) == 0 {
		delete(g.needs, subject)
	}
}

func (g *guards) isNeeded(subject runner.Subject) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return len(g.needs[subject]) > 0
}

// needed needs g.mu to be held.
func (g *guards) needed(namespace string) sets.Set[string] {
	names := sets.New[string]()
	for subject, claims := range g.needs {
		if subject.Namespace == namespace {
			names.Insert(claims...)
		}
	}
	return names
}

// raise returns once the server refuses intruder, which is a claim as someone else would create it.
// It tells when the policy was written.
func (g *guards) raise(ctx context.Context, intruder *corev1.PersistentVolumeClaim) (time.Time, error) {
	g.mu.Lock()
	guard := g.of(intruder.Namespace)
	g.mu.Unlock()
	guard.mu.Lock()
	defer guard.mu.Unlock()
	if guard.failure != nil || guard.enforced.Has(intruder.Name) {
		return guard.since, guard.failure
	}

	g.mu.Lock()
	names := g.needed(intruder.Namespace).Union(guard.planned).Insert(intruder.Name)
	g.mu.Unlock()
	err := g.write(ctx, guard, intruder.Namespace, names)
	if err == nil {
		guard.since = time.Now()
		err = g.awaitEnforced(ctx, intruder, refusalFor(intruder.Namespace, names))
	}
	if errors.Is(err, errNoGuards) {
		guard.failure = err
	}
	if err == nil {
		guard.enforced = names
	}
	return guard.since, err
}

// enforces tells whether this run has seen the server guard a claim's name.
func (g *guards) enforces(claim metav1.Object) bool {
	g.mu.Lock()
	guard := g.of(claim.GetNamespace())
	g.mu.Unlock()
	guard.mu.Lock()
	defer guard.mu.Unlock()
	return guard.enforced.Has(claim.GetName())
}

// write creates the policy before its binding, and remove deletes it after, so a list of policies finds every trace.
func (g *guards) write(ctx context.Context, guard *guard, namespace string, names sets.Set[string]) error {
	name, labels := guardName(namespace), map[string]string{guardLabel: namespace}
	rule := admissionapply.NamedRuleWithOperations().WithOperations(admissionv1.Create).
		WithAPIGroups("").WithAPIVersions("v1").WithResources("persistentvolumeclaims").
		WithResourceNames(sets.List(names)...)
	// The released build's claims have the mark too, so it can finish this build's journals.
	marked := fmt.Sprintf("has(object.metadata.annotations) && %q in object.metadata.annotations", markAnnotation)
	validation := admissionapply.Validation().WithExpression(marked).
		WithMessage(refusalFor(namespace, names)).
		WithReason(metav1.StatusReasonForbidden) // After an "Invalid", a forced apply deletes things.
	policy := admissionapply.ValidatingAdmissionPolicy(name).WithLabels(labels).WithSpec(
		admissionapply.ValidatingAdmissionPolicySpec().WithValidations(validation).WithMatchConstraints(
			admissionapply.MatchResources().WithResourceRules(rule).WithNamespaceSelector(
				metaapply.LabelSelector().WithMatchLabels(map[string]string{corev1.LabelMetadataName: namespace}))))
	binding := admissionapply.ValidatingAdmissionPolicyBinding(name).WithLabels(labels).WithSpec(
		admissionapply.ValidatingAdmissionPolicyBindingSpec().WithPolicyName(name).
			WithValidationActions(admissionv1.Deny))

	admission, opts := g.client.AdmissionregistrationV1(), metav1.ApplyOptions{FieldManager: fieldManager, Force: true}
	_, err := admission.ValidatingAdmissionPolicies().Apply(ctx, policy, opts)
	if !impossible(err) {
		guard.exists = true // Even after an error, only the reply may have been lost.
	}
	if err == nil {
		_, err = admission.ValidatingAdmissionPolicyBindings().Apply(ctx, binding, opts)
	}
	if impossible(err) {
		return fmt.Errorf("%w: %w", errNoGuards, err)
	}
	return err
}

func impossible(err error) bool {
	return apierrors.IsNotFound(err) || apierrors.IsForbidden(err) || kube.IsRefusal(err)
}

// refusalFor ends in a digest of the names, which tells this policy's refusals from those of an earlier one.
func refusalFor(namespace string, names sets.Set[string]) string {
	digest := sha256.Sum256([]byte(strings.Join(sets.List(names), " ")))
	return fmt.Sprintf("cozymigrate is moving this PVC to another StorageClass, and will bring it back with its data. "+
		"If no run is under way, run it again. If no PersistentVolume has the annotation %s, "+
		"the ValidatingAdmissionPolicy %s and its binding are left over and can be deleted (%x)",
		journalAnnotation, guardName(namespace), digest[:4])
}

func (g *guards) awaitEnforced(ctx context.Context, intruder *corev1.PersistentVolumeClaim, refusal string) error {
	claims := g.client.CoreV1().PersistentVolumeClaims(intruder.Namespace)
	for start := time.Now(); ; {
		_, err := claims.Create(ctx, intruder, metav1.CreateOptions{DryRun: dryRun})
		switch {
		case err != nil && strings.Contains(err.Error(), refusal):
			return nil
		case err != nil && !apierrors.IsAlreadyExists(err) && !exceedsQuota(err) &&
			!strings.Contains(err.Error(), guardName(intruder.Namespace)):
			return refused(ctx, "the new PVC", err)
		case time.Since(start) > guardWait:
			return fmt.Errorf("%w: the API server did not enforce one within %s", errNoGuards, guardWait)
		}
		if err := kube.Sleep(ctx, 50*time.Millisecond); err != nil {
			return err
		}
	}
}

// tidy leaves guarded only the claims that are still away. No move may be under way.
func (g *guards) tidy(ctx context.Context) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.needs == nil {
		return nil
	}
	for subject := range g.needs {
		g.of(subject.Namespace)
	}
	var failure error
	for _, namespace := range slices.Sorted(maps.Keys(g.byNamespace)) {
		guard, names := g.byNamespace[namespace], g.needed(namespace)
		guard.enforced = nil
		var err error
		if len(names) > 0 {
			err = g.write(ctx, guard, namespace, names)
		} else if guard.exists {
			err = g.remove(ctx, guard, namespace)
		}
		if failure == nil && err != nil && !errors.Is(err, errNoGuards) {
			failure = fmt.Errorf("ValidatingAdmissionPolicy/%s is out of date: %w", guardName(namespace), err)
		}
	}
	return failure
}

func (g *guards) remove(ctx context.Context, guard *guard, namespace string) error {
	admission, name := g.client.AdmissionregistrationV1(), guardName(namespace)
	err := ignoreGone(admission.ValidatingAdmissionPolicyBindings().Delete(ctx, name, metav1.DeleteOptions{}))
	if err == nil {
		err = ignoreGone(admission.ValidatingAdmissionPolicies().Delete(ctx, name, metav1.DeleteOptions{}))
	}
	guard.exists = err != nil
	return err
}
