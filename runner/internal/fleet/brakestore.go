package fleet

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/cozystack/cozymigrate/internal/kube"
	"github.com/cozystack/cozymigrate/runner"
)

// brakeStore keeps the brake of a command, which has no history, under the command's name in a ConfigMap.
// A command visits every tenant each time, so only those that are worse off are stored, and usually nothing is.
type brakeStore struct {
	client    corev1client.ConfigMapInterface
	where     runner.Subject
	key, data string
}

func openBrakeStore(ctx context.Context, env *runner.Env, name, key string) (*brakeStore, error) {
	s := &brakeStore{
		client: env.Client.CoreV1().ConfigMaps(env.Namespace), key: key,
		where: runner.Subject{Kind: "ConfigMap", Namespace: env.Namespace, Name: name},
	}
	stored, err := kube.Get(ctx, s.client.Get, name)
	if err != nil {
		return nil, fmt.Errorf("reading %s: %w", s.where, err)
	}
	if stored != nil {
		s.data = stored.Data[key]
	}
	return s, nil
}

func (s *brakeStore) Load(_ string, into any) error {
	if s.data == "" {
		return nil
	}
	if err := json.Unmarshal([]byte(s.data), into); err != nil {
		return fmt.Errorf("key %s of %s: %w; remove that key", s.key, s.where, err)
	}
	return nil
}

func (s *brakeStore) Save(ctx context.Context, _ string, value any) error {
	all := value.(state)
	maps.DeleteFunc(all.Tenants, func(_ string, c condition) bool { return !c.worseOff() })
	var data string
	if len(all.Tenants) > 0 {
		encoded, err := json.Marshal(state{Format: all.Format, Source: all.Source, Tenants: all.Tenants})
		if err != nil {
			return err
		}
		data = string(encoded)
	}
	if data == s.data {
		return nil
	}
	if err := s.write(ctx, data); err != nil {
		return fmt.Errorf("%s: %w", s.where, err)
	}
	s.data = data
	return nil
}

func (s *brakeStore) write(ctx context.Context, data string) error {
	entry := map[string]string{s.key: data}
	fresh := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: s.where.Name}, Data: entry}
	if _, err := s.client.Create(ctx, fresh, metav1.CreateOptions{}); !apierrors.IsAlreadyExists(err) {
		return err
	}
	patch, err := json.Marshal(map[string]map[string]string{"data": entry})
	if err != nil {
		return err
	}
	_, err = s.client.Patch(ctx, s.where.Name, types.MergePatchType, patch, metav1.PatchOptions{})
	return err
}
