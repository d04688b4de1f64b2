package cozystack

import (
	"context"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/cozystack/cozymigrate/runner"
)

const releaseName = "meta.helm.sh/release-name"

func handOverSeaweedFSDatabase() runner.Migration {
	return runner.Migration{
		From: 43, Name: "hand-over-seaweedfs-database",
		Description: "SeaweedFS's database moves to a release of its own, and the old one would delete the S3 index.",
		Plan:        planSeaweedFSDatabases,
	}
}

func planSeaweedFSDatabases(ctx context.Context, env *runner.Env) ([]runner.Change, error) {
	return selection{resource: "clusters.postgresql.cnpg.io"}.forEach(ctx, env, handOverDatabase)
}

func handOverDatabase(_ context.Context, database *runner.Object) runner.Change {
	if database.GetName() != "seaweedfs-db" {
		return runner.Change{}
	}
	release := database.GetAnnotations()[releaseName]
	if databaseRelease(release) != "" {
		change := database.Edit(keepForDatabaseRelease)
		change.Warnings = nil // The usual advice is to change the chart too, which is what this upgrade does.
		return change
	}

	why := "no Helm release owns it"
	if release != "" {
		why = fmt.Sprintf("it belongs to release %q, which is named neither X-system nor X-db", release)
	}
	change := runner.Skip(database.Subject(), why)
	change.Warnings = []string{
		"if it holds a tenant's S3 index, annotate it with helm.sh/resource-policy=keep before you upgrade",
	}
	return change
}

// keepForDatabaseRelease sets both annotations in one write. With only the new owner, the old release would still
// delete the database.
func keepForDatabaseRelease(u *unstructured.Unstructured) error {
	annotations := u.GetAnnotations()
	if release := databaseRelease(annotations[releaseName]); release != "" {
		annotations[releaseName], annotations["helm.sh/resource-policy"] = release, "keep"
		u.SetAnnotations(annotations)
	}
	return nil
}

// databaseRelease returns the release that should own the database, or "" if its present owner is not SeaweedFS.
func databaseRelease(present string) string {
	if app, found := strings.CutSuffix(present, "-system"); found && app != "" {
		return app + "-db"
	}
	if strings.HasSuffix(present, "-db") {
		return present
	}
	return ""
}
