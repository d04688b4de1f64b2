package engine

import (
	"context"
	"fmt"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"

	"github.com/cozystack/cozymigrate/internal/kube"
)

const versionKey = "version"

// counter is the version ConfigMap as it was read.
type counter struct {
	object  *corev1.ConfigMap // nil if there is none
	version int
	invalid error // why version could not be read from it
}

func (c counter) at(version int) bool {
	return c.object != nil && c.invalid == nil && c.version == version
}

// ParseVersion reads a counter value: decimal digits, and nothing else but space around them.
func ParseVersion(s string) (int, bool) {
	n, err := strconv.ParseUint(strings.TrimSpace(s), 10, 31)
	return int(n), err == nil
}

func (e *Engine) counterName() string { return "ConfigMap/" + e.Namespace + "/" + e.ConfigMap }

func (e *Engine) readCounter(ctx context.Context) (counter, error) {
	object, err := e.readConfigMap(ctx, e.ConfigMap)
	if object == nil {
		return counter{}, err
	}
	c := counter{object: object}
	var valid bool
	if c.version, valid = ParseVersion(object.Data[versionKey]); !valid {
		c.invalid = fmt.Errorf("%s: key %q holds %.60q, which is not a version; set it with `stamp N`", e.counterName(), versionKey, object.Data[versionKey])
	}
	return c, nil
}

// readConfigMap returns nil only if the API server says that this very object is missing.
// A bare 404, as from a proxy, must not pass for a fresh install.
func (e *Engine) readConfigMap(ctx context.Context, name string) (*corev1.ConfigMap, error) {
	object, err := e.Books.CoreV1().ConfigMaps(e.Namespace).Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) && !apierrors.IsUnexpectedServerError(err) {
		return nil, nil
	}
	if err != nil {
		return nil, fmt.Errorf("reading ConfigMap/%s/%s: %w; check the connection and the runner's permissions", e.Namespace, name, err)
	}
	return object, nil
}

// setCounter writes the version by compare-and-swap, provided that expected accepts what is there.
func (s *session) setCounter(ctx context.Context, version int, expected func(counter) bool) error {
	ctx, cancel := recording(ctx)
	defer cancel()
	configMaps := s.Books.CoreV1().ConfigMaps(s.Namespace)
	err := retry.OnError(kube.Conflicts, lostRace, func() error {
		found, err := s.readCounter(ctx)
		if s.counter = found; err != nil || found.at(version) { // ours, if the reply was lost
			return err
		}
		if !expected(found) {
			return fmt.Errorf("something else changed it during the run; find out what, then run again")
		}
		if err := s.lock.Confirm(ctx); err != nil {
			return err
		}
		var written *corev1.ConfigMap
		if found.object == nil {
			written, err = configMaps.Create(ctx, &corev1.ConfigMap{
				ObjectMeta: metav1.ObjectMeta{Name: s.ConfigMap, Labels: map[string]string{"platform.cozystack.io/no-delete": "true"}},
				Data:       map[string]string{versionKey: strconv.Itoa(version)},
			}, metav1.CreateOptions{})
		} else {
			written, err = configMaps.Update(ctx, withKey(found.object, versionKey, strconv.Itoa(version)), metav1.UpdateOptions{})
		}
		if err == nil {
			s.counter = counter{object: written, version: version}
		}
		return err
	})
	if err != nil {
		return fmt.Errorf("setting %s to %d: %w", s.counterName(), version, err)
	}
	return nil
}

func anything(counter) bool { return true }

func withKey(object *corev1.ConfigMap, key, value string) *corev1.ConfigMap {
	object = object.DeepCopy()
	if object.Data == nil {
		object.Data = map[string]string{}
	}
	object.Data[key] = value
	return object
}

func lostRace(err error) bool { return apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) }
