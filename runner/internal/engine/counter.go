package engine

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"

	"github.com/cozystack/cozymigrate/internal/kube"
	"github.com/cozystack/cozymigrate/runner/internal/history"
)

const versionKey = "version"

// counter is the version ConfigMap as it was read.
type counter struct {
	object  *corev1.ConfigMap // nil if there is none
	version int
	invalid error // why version could not be read from it
}

func (c counter) missing() bool { return c.object == nil }

func (c counter) valid() bool { return c.object != nil && c.invalid == nil }

func (c counter) at(version int) bool { return c.valid() && c.version == version }

// ParseVersion reads a counter value: decimal digits, and nothing else but space around them.
func ParseVersion(s string) (int, bool) {
	n, err := strconv.ParseUint(strings.TrimSpace(s), 10, 31)
	return int(n), err == nil
}

func (e *Engine) counterName() string { return "ConfigMap/" + e.Namespace + "/" + e.ConfigMap }

// place is where the history is. The counter is beside it.
func (e *Engine) place() history.Place {
	return history.Place{
		ConfigMaps: e.configMaps, Namespace: e.Namespace, Name: e.ConfigMap + "-history", Confirm: e.lock.Confirm,
	}
}

func (e *Engine) readCounter(ctx context.Context) (counter, error) {
	object, err := e.place().Get(ctx, e.ConfigMap)
	if object == nil {
		return counter{}, err
	}
	version, valid := ParseVersion(object.Data[versionKey])
	if !valid {
		return counter{object: object, invalid: fmt.Errorf("%s: key %q holds %.60q, which is not a version; "+
			"set it with `stamp N`", e.counterName(), versionKey, object.Data[versionKey])}, nil
	}
	return counter{object: object, version: version}, nil
}

// setCounter writes the version by compare-and-swap, provided that expected accepts what is there.
func (s *session) setCounter(ctx context.Context, version int, expected func(counter) bool) error {
	written, err := s.writeCounter(ctx, version, expected)
	if err != nil {
		return fmt.Errorf("setting %s to %d: %w", s.counterName(), version, err)
	}
	s.counter = written
	return nil
}

func (e *Engine) writeCounter(ctx context.Context, version int, expected func(counter) bool) (c counter, err error) {
	ctx, cancel := history.Recording(ctx)
	defer cancel()
	err = retry.OnError(kube.Conflicts, history.LostRace, func() (err error) {
		if c, err = e.readCounter(ctx); err != nil || c.at(version) { // It is ours if a reply was lost.
			return err
		}
		if !expected(c) {
			return errors.New("something else changed it during the run; find out what, then run again")
		}
		if err := e.lock.Confirm(ctx); err != nil {
			return err
		}
		object := c.object.DeepCopy()
		if object == nil {
			object = &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: e.ConfigMap, Labels: e.CounterLabels}}
		}
		if object.Data == nil {
			object.Data = map[string]string{}
		}
		object.Data[versionKey] = strconv.Itoa(version)
		object, err = e.place().Put(ctx, object)
		c = counter{object: object, version: version}
		return err
	})
	return c, err
}

func anything(counter) bool { return true }
