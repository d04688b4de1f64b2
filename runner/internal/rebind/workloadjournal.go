package rebind

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/cozystack/cozymigrate/internal/kube"
	"github.com/cozystack/cozymigrate/runner"
)

// A workload's journal is a Secret, because a pod template can hold credentials. It is in kube-system, because
// whoever can write one can have a StatefulSet created.
const (
	workloadNamespace = metav1.NamespaceSystem
	workloadLabel     = kube.Prefix + "workload-journal"
	workloadKey       = "journal.json"
	workloadFormat    = 1

	// acceptLossAnnotation, set to "true" on that Secret, lets the workload start without data that is lost.
	acceptLossAnnotation = kube.Prefix + "accept-data-loss"
)

// workloadJournal is how to put a workload back. Its JSON is a stored format: see docs/formats.md.
type workloadJournal struct {
	Format    int       `json:"format"`
	Kind      string    `json:"kind"`
	Namespace string    `json:"namespace"`
	Name      string    `json:"name"`
	UID       types.UID `json:"uid"`
	// Replicas is for a Deployment or a ReplicaSet.
	Replicas int32 `json:"replicas,omitempty"`
	// StatefulSet is the object as it was, and Classes the new class of each of its templates.
	StatefulSet *appsv1.StatefulSet `json:"statefulSet,omitempty"`
	Classes     map[string]string   `json:"classes,omitempty"`

	// The released build neither writes nor reads the rest.
	origin
	// Volumes has the volume of each claim that moves. The other claims of a StatefulSet's replicas have "".
	Volumes map[string]string `json:"volumes,omitempty"`
	// Ready is how many pods were Ready.
	Ready      *int32      `json:"ready,omitempty"`
	Dependents []dependent `json:"dependents,omitempty"`
	// Companions existed beside a StatefulSet, and would go with its app.
	Companions []address `json:"companions,omitempty"`
	// Revision is a StatefulSet's ControllerRevision, which outlives our deletion but not an ordinary one.
	Revision string `json:"revision,omitempty"`
	// Restored says that only the wait for Ready is left. Whatever happens to the workload from then on is not ours.
	Restored bool `json:"restored,omitempty"`

	lossAccepted bool
	removed      bool // Its owner has removed it.
	deletedByUs  bool // This run has seen its own deletion of the StatefulSet succeed.
	// changed says what admission made of the StatefulSet that this run created.
	changed error
}

func newWorkloadJournal(subject runner.Subject, uid types.UID, moves []*candidate) *workloadJournal {
	j := &workloadJournal{
		Format: workloadFormat, Kind: subject.Kind, Namespace: subject.Namespace, Name: subject.Name, UID: uid,
		Volumes: map[string]string{},
	}
	for _, m := range moves {
		j.NamespaceUID, j.Volumes[m.claim.Name] = m.namespaceUID, m.volume.Name
	}
	return j
}

func (j *workloadJournal) subject() runner.Subject {
	return runner.Subject{Kind: j.Kind, Namespace: j.Namespace, Name: j.Name}
}

func (j *workloadJournal) secretName() string { return "cozymigrate-" + string(j.UID) }

// fromReleasedBuild tells a journal that has only the first fields.
func (j *workloadJournal) fromReleasedBuild() bool { return j.Ready == nil }

// howToEnd is the command that gives up on the workload.
func (j *workloadJournal) howToEnd() string {
	return fmt.Sprintf("kubectl -n %s delete secret %s", workloadNamespace, j.secretName())
}

// howToForce is the command that has the workload started whatever is missing.
func (j *workloadJournal) howToForce() string {
	return fmt.Sprintf("kubectl -n %s annotate secret %s %s=true",
		workloadNamespace, j.secretName(), acceptLossAnnotation)
}

func restartPermissions(namespace string, more ...permission) []permission {
	for _, verb := range []string{"create", "get", "update", "delete"} {
		more = append(more, permission{workloadNamespace, "", "secrets", verb})
	}
	return append(more, permission{namespace, "", "pods", "delete"})
}

func (j *workloadJournal) secret() *corev1.Secret {
	return &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: j.secretName(), Labels: map[string]string{workloadLabel: "true"}},
		Data:       map[string][]byte{workloadKey: encode(j)},
	}
}

func (r restarter) openJournal(ctx context.Context, j *workloadJournal) error {
	secrets, secret := r.client.CoreV1().Secrets(workloadNamespace), j.secret()
	stored, err := secrets.Create(ctx, secret, metav1.CreateOptions{})
	if err != nil {
		// Only the reply may have been lost. An older journal is another matter: it is the way back, and must stay.
		stored, _ = kube.Get(ctx, secrets.Get, secret.Name)
	}
	if stored != nil && stored.Labels[workloadLabel] != "" &&
		string(stored.Data[workloadKey]) == string(secret.Data[workloadKey]) {
		return nil
	}
	cause := "admission rewrites it"
	if err != nil {
		cause = cmp.Or(string(apierrors.ReasonForError(err)), "no answer") // The message may quote the Secret.
	} else if err := r.closeJournal(ctx, j); err != nil { // Later runs would take it for a workload that is down.
		return err
	}
	return fmt.Errorf("journalling %s %s in Secret/%s/%s: %s", j.Kind, j.Name, workloadNamespace, secret.Name, cause)
}

// markRestored only narrows what a later run may do, so a failure to store it stops nothing.
func (r restarter) markRestored(ctx context.Context, j *workloadJournal) {
	j.Restored = true
	_, err := r.client.CoreV1().Secrets(workloadNamespace).Update(ctx, j.secret(), metav1.UpdateOptions{})
	if ignoreGone(err) != nil {
		r.log.Warn("could not update a workload's journal", "object", j.subject(), "error", kube.Unquoted(err, true))
	}
}

func (r restarter) closeJournal(ctx context.Context, j *workloadJournal) error {
	err := r.client.CoreV1().Secrets(workloadNamespace).Delete(ctx, j.secretName(), metav1.DeleteOptions{})
	if ignoreGone(err) != nil {
		return pending(codeUnfinished, "remove the cause and run again",
			"its journal, Secret/%s/%s, cannot be deleted: %v", workloadNamespace, j.secretName(), err)
	}
	return nil
}

// readWorkloadJournal's errors are urgent, since nothing shows that the workload is up.
func readWorkloadJournal(secret *corev1.Secret) (*workloadJournal, error) {
	j := &workloadJournal{lossAccepted: secret.Annotations[acceptLossAnnotation] == "true"}
	err := json.Unmarshal(secret.Data[workloadKey], j)
	if j.Format > workloadFormat {
		return nil, pending(runner.CodeStillDown, "run a newer build",
			"this workload journal has format %d, and this build reads up to %d", j.Format, workloadFormat)
	}
	sound := j.Kind == kindDeployment || j.Kind == kindReplicaSet
	if set := j.StatefulSet; set != nil {
		sound = j.Kind == kindStatefulSet && set.Namespace == j.Namespace && set.Name == j.Name
	}
	if err != nil || !sound || j.Format != workloadFormat || secret.Name != j.secretName() {
		return nil, pending(runner.CodeStillDown,
			"restore the workload by hand as docs/rebinding.md describes, and delete the Secret",
			"this workload journal is damaged")
	}
	return j, nil
}
