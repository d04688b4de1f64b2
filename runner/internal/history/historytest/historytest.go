// Package historytest holds ConfigMaps in memory, for quick tests of the history and the engine.
package historytest

import (
	"context"
	"errors"
	"strconv"
	"sync"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

var resource = corev1.Resource("configmaps")

// ConfigMaps keeps to the API server's rules on resourceVersions and on size. The zero value is empty.
type ConfigMaps struct {
	// Around, if set, is called in place of each write. n counts from 1, and write makes it.
	Around func(n int, write func() error) error

	mu      sync.Mutex
	objects map[string]*corev1.ConfigMap
	writes  int
}

// Writes counts the attempts to write so far.
func (c *ConfigMaps) Writes() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.writes
}

// Object returns a copy of a ConfigMap, or nil.
func (c *ConfigMaps) Object(name string) *corev1.ConfigMap {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.objects[name].DeepCopy()
}

// Set sets one key as another writer would, and creates the ConfigMap if need be.
func (c *ConfigMaps) Set(name, key, value string) {
	object := c.Object(name)
	if object == nil {
		object = &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name}}
	}
	if object.Data == nil {
		object.Data = map[string]string{}
	}
	object.Data[key] = value
	if err := c.store(object); err != nil {
		panic(err)
	}
}

// Delete removes a ConfigMap.
func (c *ConfigMaps) Delete(name string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.objects, name)
}

// Get reads a ConfigMap.
func (c *ConfigMaps) Get(_ context.Context, name string, _ metav1.GetOptions) (*corev1.ConfigMap, error) {
	if object := c.Object(name); object != nil {
		return object, nil
	}
	return nil, apierrors.NewNotFound(resource, name)
}

// Create adds a ConfigMap.
func (c *ConfigMaps) Create(_ context.Context, o *corev1.ConfigMap, _ metav1.CreateOptions) (*corev1.ConfigMap, error) {
	return c.write(o)
}

// Update replaces a ConfigMap.
func (c *ConfigMaps) Update(_ context.Context, o *corev1.ConfigMap, _ metav1.UpdateOptions) (*corev1.ConfigMap, error) {
	return c.write(o)
}

func (c *ConfigMaps) write(object *corev1.ConfigMap) (*corev1.ConfigMap, error) {
	c.mu.Lock()
	c.writes++
	n := c.writes
	c.mu.Unlock()
	object = object.DeepCopy()
	write := func() error { return c.store(object) }
	if c.Around == nil {
		return object, write()
	}
	return object, c.Around(n, write)
}

func (c *ConfigMaps) store(object *corev1.ConfigMap) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	size := 0
	for _, value := range object.Data {
		size += len(value)
	}
	for _, value := range object.BinaryData {
		size += len(value)
	}
	old := c.objects[object.Name]
	switch {
	case size > corev1.MaxSecretSize:
		return apierrors.NewRequestEntityTooLargeError(object.Name)
	case old == nil && object.ResourceVersion != "":
		return apierrors.NewNotFound(resource, object.Name)
	case old != nil && old.ResourceVersion != object.ResourceVersion:
		return apierrors.NewConflict(resource, object.Name, errors.New("it has changed"))
	}
	version, _ := strconv.Atoi(object.ResourceVersion) // A new object has none.
	object.ResourceVersion = strconv.Itoa(version + 1)
	if c.objects == nil {
		c.objects = map[string]*corev1.ConfigMap{}
	}
	c.objects[object.Name] = object.DeepCopy()
	return nil
}
