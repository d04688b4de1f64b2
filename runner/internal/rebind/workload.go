package rebind

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"time"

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
)

// restoreGrace leaves time to start a workload again after a claim has used up its own grace.
const restoreGrace = kube.Grace + 5*time.Second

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
}

func newWorkloadJournal(kind string, object metav1.Object) *workloadJournal {
	return &workloadJournal{Format: workloadFormat, Kind: kind, Namespace: object.GetNamespace(), Name: object.GetName(), UID: object.GetUID()}
}

func (j *workloadJournal) secretName() string { return "cozymigrate-" + string(j.UID) }

func (c *Cluster) workloadSubject(j *workloadJournal) runner.Subject {
	return runner.Subject{Cluster: c.Cluster, Kind: j.Kind, Namespace: j.Namespace, Name: j.Name}
}

func workloadPermissions(namespace string, more ...permission) []permission {
	return append(more, permission{workloadNamespace, "", "secrets", "create"}, permission{workloadNamespace, "", "secrets", "get"},
		permission{workloadNamespace, "", "secrets", "delete"}, permission{namespace, "", "pods", "delete"})
}

// disturb journals a workload, calls work, and puts the workload back whatever work came to.
func (c *Cluster) disturb(ctx context.Context, j *workloadJournal, work func() error) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	late, cancel := kube.Outlast(ctx, restoreGrace)
	defer cancel()
	secrets := c.Client.CoreV1().Secrets(workloadNamespace)
	content := encode(j)
	_, err := secrets.Create(late, &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: j.secretName(), Labels: map[string]string{workloadLabel: "true"}},
		Data:       map[string][]byte{workloadKey: content},
	}, metav1.CreateOptions{})
	if err != nil {
		// Only the reply may have been lost. An older journal is another matter: it is the way back, and must stay.
		if stored, _ := find(late, secrets.Get, j.secretName()); stored == nil || string(stored.Data[workloadKey]) != string(content) {
			return fmt.Errorf("journalling %s %s in Secret/%s/%s: %s", j.Kind, j.Name, workloadNamespace, j.secretName(), cmp.Or(apierrors.ReasonForError(err), "no answer"))
		}
	}
	err = work()
	return cmp.Or(c.track(c.workloadSubject(j), c.restore(late, j)), err)
}

func (c *Cluster) restore(ctx context.Context, j *workloadJournal) error {
	put := c.restoreScale
	if j.StatefulSet != nil {
		put = c.restoreSet
	}
	if err := put(ctx, j); err != nil {
		return pending(fmt.Sprintf("remove the cause and run again; Secret/%s/%s holds the way back", workloadNamespace, j.secretName()),
			"%s %s is not restored yet: %s", j.Kind, j.Name, kube.Unquoted(err, true))
	}
	return ignoreGone(c.Client.CoreV1().Secrets(workloadNamespace).Delete(ctx, j.secretName(), metav1.DeleteOptions{}))
}

// unfinishedWorkloads finds the workloads that an earlier run scaled or orphaned, whatever this run's flags.
func (c *Cluster) unfinishedWorkloads(ctx context.Context) ([]runner.Change, error) {
	secrets, err := collect[*corev1.Secret](ctx, c.Client.CoreV1().Secrets(workloadNamespace).List, workloadLabel, nil)
	var changes []runner.Change
	for _, secret := range secrets {
		j, err := readWorkloadJournal(secret)
		if err != nil {
			changes = append(changes, runner.Change{Subject: c.subject("Secret", secret), Independent: true, Err: err})
			continue
		}
		changes = append(changes, c.change(c.workloadSubject(j), "restore it after an interrupted run", func(ctx context.Context) error {
			ctx, cancel := kube.Outlast(ctx, kube.Grace)
			defer cancel()
			return c.restore(ctx, j)
		}))
	}
	return changes, err
}

func readWorkloadJournal(secret *corev1.Secret) (*workloadJournal, error) {
	j := &workloadJournal{}
	err := json.Unmarshal(secret.Data[workloadKey], j)
	if j.Format > workloadFormat {
		return nil, pending("run a newer build", "this workload journal has format %d, and this build reads up to %d", j.Format, workloadFormat)
	}
	sound := j.Kind == "Deployment" || j.Kind == "ReplicaSet"
	if set := j.StatefulSet; set != nil {
		sound = j.Kind == "StatefulSet" && set.Namespace == j.Namespace && set.Name == j.Name
	}
	if err != nil || !sound || j.Format != workloadFormat || secret.Name != j.secretName() {
		return nil, pending("restore the workload by hand as docs/rebinding.md describes, and delete the Secret", "this workload journal is damaged")
	}
	return j, nil
}
