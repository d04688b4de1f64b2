package storageversion

import (
	"context"
	"fmt"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/cozystack/cozymigrate/internal/kube"
)

const (
	statesPath  = "/apis/" + migrationAPI + "/storagestates"
	unknownHash = "Unknown"
	// heartbeatEvery keeps a state fresh for the upstream trigger, which distrusts one after twenty minutes.
	heartbeatEvery = 5 * time.Minute
)

// state is a StorageState. Its name is that of its resource.
type state struct {
	metav1.TypeMeta
	Metadata metav1.ObjectMeta `json:"metadata"`
	Spec     struct {
		Resource resourceRef `json:"resource"`
	} `json:"spec"`
	Status stateStatus `json:"status,omitzero"`
}

type stateStatus struct {
	Current   string      `json:"currentStorageVersionHash,omitempty"`
	Persisted []string    `json:"persistedStorageVersionHashes,omitempty"`
	Heartbeat metav1.Time `json:"lastHeartbeatTime,omitzero"`
}

// migrated tells that every object is known to be stored with this hash. A nil state knows nothing.
func (s *state) migrated(hash string) bool {
	return s != nil && s.Status.Current == hash && slices.Equal(s.Status.Persisted, []string{hash})
}

// persisted returns the hashes that the objects of r may have, as it is now.
func (s *state) persisted(r resource) []string {
	if s == nil || len(s.Status.Persisted) == 0 {
		return []string{unknownHash}
	}
	hashes := s.Status.Persisted
	if r.crd != nil {
		for _, version := range r.crd.oldVersions() {
			hashes = union(hashes, r.crd.hash(version))
		}
	}
	return union(hashes, r.hash)
}

func createState(ctx context.Context, a api, r resource) error {
	s := &state{
		TypeMeta: metav1.TypeMeta{APIVersion: migrationAPI, Kind: "StorageState"},
		Metadata: metav1.ObjectMeta{Name: r.String()},
	}
	s.Spec.Resource = resourceRef{Group: r.Group, Resource: r.Resource}
	if _, err := create(ctx, a, statesPath, s); err != nil && !apierrors.IsAlreadyExists(err) {
		return fmt.Errorf("creating StorageState %s: %w", r, err)
	}
	return nil
}

// updateState sets the heartbeat, and whatever else status holds. The next run recreates a deleted state.
func updateState(ctx context.Context, a api, name string, status stateStatus) error {
	status.Heartbeat = metav1.Now()
	err := patch[none, stateStatus]{Status: &status}.send(ctx, a, statesPath+"/"+name)
	if err != nil && !kube.IsGone(err, name) {
		return fmt.Errorf("updating StorageState %s: %w", name, err)
	}
	return nil
}
