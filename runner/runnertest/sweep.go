package runnertest

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/cozystack/cozymigrate/internal/testbed"
	"github.com/cozystack/cozymigrate/runner"
)

// Sweep runs a migration as Run does, and proves that it survives a fault at any of its writes: a kill before it,
// a kill after it, a 500, and a lost reply. For each, it puts the cluster back, runs with the fault, runs again, and
// fails the test unless every object is as an undisturbed run leaves it. Times and UIDs may differ; names may not.
//
// It returns the result of the undisturbed run, and leaves the cluster migrated.
func (c *Cluster) Sweep(m runner.Migration, flags ...string) Result {
	c.t.Helper()
	c.prepare(m, flags)
	c.settle()
	proxy, restore := c.bed.Proxy(c.t, nil), c.bed.Snapshot(c.t)

	writes := &testbed.Injector{}
	proxy.Intercept(writes.Intercept)
	undisturbed := c.up(c.t.Context(), proxy.Config, m, false)
	testbed.Must(c.t, undisturbed.Err)
	c.settle()
	want := c.objects()

	for _, fault := range writes.Faults() {
		restore(c.t)
		// Once it has struck, the proxy passes nothing more, so the run cannot tidy up any more than a dead one could.
		ctx, kill := context.WithCancel(c.t.Context())
		proxy.Intercept((&testbed.Injector{Fault: fault, Kill: kill}).Intercept)
		c.up(ctx, proxy.Config, m, false)
		kill()

		c.bed.Delete(c.t, "coordination.k8s.io/v1", "Lease", namespace+"/"+counter+"-lock") // spares the wait for it to expire
		err := c.up(c.t.Context(), c.Config, m, false).Err
		if err == nil && c.options.Controllers {
			testbed.Eventually(c.t, fmt.Sprintf("the cluster to settle after the fault %q", fault), func() error { return differences(want, c.objects()) })
		} else if err == nil {
			err = differences(want, c.objects())
		}
		if err != nil {
			c.t.Errorf("after the fault %q and a second run: %v", fault, err)
			break
		}
	}
	return undisturbed
}

// settle waits until controllers have written nothing for a second, which is the only sign that they are done.
func (c *Cluster) settle() {
	c.t.Helper()
	last, since := c.objects(), time.Now()
	testbed.Eventually(c.t, "the controllers to settle", func() error {
		if now := c.objects(); !maps.Equal(now, last) {
			last, since = now, time.Now()
		}
		if c.options.Controllers && time.Since(since) < time.Second {
			return errors.New("they keep writing")
		}
		return nil
	})
}

// objects returns the stored bytes by key, without the records of runs.
func (c *Cluster) objects() map[string]string {
	objects := c.bed.Contents(c.t)
	for key := range objects {
		if strings.HasPrefix(key, "/registry/events/") || strings.Contains(key, "/"+counter+"-") {
			delete(objects, key)
		}
	}
	return objects
}

func differences(want, got map[string]string) (err error) {
	for _, key := range sets.List(sets.KeySet(want).Union(sets.KeySet(got))) {
		if want[key] != got[key] && essence(want[key]) != essence(got[key]) {
			err = errors.Join(err, fmt.Errorf("%s\n  is        %s\n  should be %s", strings.TrimPrefix(key, "/registry/"), essence(got[key]), essence(want[key])))
		}
	}
	return err
}

var incidental = regexp.MustCompile(`\d{4}-\d\d-\d\dT[\d:.]+Z|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}`)

// essence is a stored object as JSON, without what differs between two runs that did the same.
func essence(stored string) string {
	if stored == "" {
		return "absent"
	}
	data := []byte(stored)
	if typed, _, err := scheme.Codecs.UniversalDeserializer().Decode(data, nil, nil); err == nil { // built-in kinds are in protobuf
		data, _ = json.Marshal(typed) // every API type encodes
	}
	var object unstructured.Unstructured
	if json.Unmarshal(data, &object.Object) != nil {
		return fmt.Sprintf("%q", stored)
	}
	object.SetManagedFields(nil)
	object.SetGeneration(0)
	data, _ = json.Marshal(object.Object) // it came from JSON
	return incidental.ReplaceAllString(string(data), "*")
}
