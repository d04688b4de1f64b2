package storageversion

import (
	"context"
	"crypto/sha256"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/metadata"

	"github.com/cozystack/cozymigrate/internal/kube"
	"github.com/cozystack/cozymigrate/runner"
)

var (
	definitionsResource = schema.GroupVersionResource{
		Group: "apiextensions.k8s.io", Version: "v1", Resource: "customresourcedefinitions",
	}
	migrationsResource = schema.GroupVersionResource{
		Group: migrationGroup, Version: "v1alpha1", Resource: "storageversionmigrations",
	}
)

// Fingerprint changes when a CRD changes or someone asks for a migration. It reads only metadata, so it costs
// far less than a plan.
func (o Options) Fingerprint(ctx context.Context, env *runner.Env) (string, error) {
	client, err := metadata.NewForConfig(env.Config)
	if err != nil {
		return "", err
	}
	sum := sha256.New()
	hasMigrations := false
	definitions := client.Resource(definitionsResource)
	err = kube.Each(ctx, definitions.List, metav1.ListOptions{Limit: 50}, func(crd *metav1.PartialObjectMetadata) error {
		hasMigrations = hasMigrations || crd.Name == "storageversionmigrations."+migrationGroup
		_, err := fmt.Fprintln(sum, crd.UID, crd.ResourceVersion)
		return err
	})
	if err != nil {
		return "", fmt.Errorf("listing CustomResourceDefinitions: %w", err)
	}
	if hasMigrations && !o.ExternalMigrator {
		migrations := client.Resource(migrationsResource)
		requested := metav1.ListOptions{LabelSelector: "!" + ownLabel}
		err := kube.Each(ctx, migrations.List, requested, func(m *metav1.PartialObjectMetadata) error {
			_, err := fmt.Fprintln(sum, m.UID)
			return err
		})
		if err != nil && !apierrors.IsNotFound(err) { // a CRD that is not served yet has no objects
			return "", fmt.Errorf("listing StorageVersionMigrations: %w", err)
		}
	}
	return string(sum.Sum(nil)), nil
}
