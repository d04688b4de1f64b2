package kube

import (
	"context"
	"errors"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/dynamic"
)

// Prefix starts the name of every label and annotation of this project.
const Prefix = "cozymigrate.cozystack.io/"

// Conflicts bounds the retries of a read-modify-write.
var Conflicts = wait.Backoff{Duration: 10 * time.Millisecond, Factor: 2, Jitter: 0.5, Steps: 8}

// ErrTimeout says that the condition given to Await did not come to hold.
var ErrTimeout = errors.New("timed out")

// Get reads one object, or returns nil if the server says that this very object is missing.
// A bare 404, as for a resource that is not served or from a proxy, is an error that satisfies IsUnserved.
func Get[T any](
	ctx context.Context, get func(context.Context, string, metav1.GetOptions) (*T, error), name string,
) (*T, error) {
	object, err := get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) && !IsUnserved(err) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	return object, nil
}

// GetUnstructured is Get for a dynamic client.
func GetUnstructured(
	ctx context.Context, client dynamic.ResourceInterface, name string,
) (*unstructured.Unstructured, error) {
	return Get(ctx, func(ctx context.Context, name string, opts metav1.GetOptions) (*unstructured.Unstructured, error) {
		return client.Get(ctx, name, opts)
	}, name)
}

// IsUnserved tells a 404 that names no missing object, and so is about the address itself.
func IsUnserved(err error) bool {
	answer, answered := errors.AsType[*apierrors.StatusError](err)
	if !answered || !apierrors.IsNotFound(err) {
		return false
	}
	details := answer.ErrStatus.Details
	return apierrors.IsUnexpectedServerError(err) || details == nil || details.Name == ""
}

// IsGone tells a 404 that is about the named object. A write can also get one that is about its namespace.
func IsGone(err error, name string) bool {
	answer, answered := errors.AsType[*apierrors.StatusError](err)
	return answered && apierrors.IsNotFound(err) && !IsUnserved(err) && answer.ErrStatus.Details.Name == name
}

// Await polls until done, quickly at first and then once a second. It returns ErrTimeout after timeout.
func Await(ctx context.Context, timeout time.Duration, done func() (bool, error)) error {
	start := time.Now()
	for {
		if ok, err := done(); ok || err != nil {
			return err
		}
		waited := time.Since(start)
		if waited > timeout {
			return ErrTimeout
		}
		if err := Sleep(ctx, min(10*time.Millisecond+waited/4, time.Second)); err != nil {
			return err
		}
	}
}
