package cozystack

import (
	"context"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/cozystack/cozymigrate/runner"
)

func renameVMImages() runner.Migration {
	return runner.Migration{
		From: 38, Name: "rename-vm-images",
		Description: "Disks now look for the image vm-image-X under the name vm-default-images-X.",
		Plan: func(ctx context.Context, env *runner.Env) ([]runner.Change, error) {
			public := selection{resource: "datavolumes.cdi.kubevirt.io", namespace: "cozy-public"}
			var images []*runner.Object
			byName := map[string]*runner.Object{}
			for image, err := range public.objects(ctx, env) {
				if err != nil {
					return nil, err
				}
				images, byName[image.GetName()] = append(images, image), image
			}

			var changes []runner.Change
			for _, old := range images {
				suffix, isOld := strings.CutPrefix(old.GetName(), "vm-image-")
				if !isOld || old.GetDeletionTimestamp() != nil {
					continue
				}
				// An image is deleted only by a later plan, which has seen its copy.
				if name := "vm-default-images-" + suffix; byName[name] == nil {
					changes = append(changes, copyImage(ctx, old, name))
				} else {
					changes = append(changes, deleteImage(old, byName[name]))
				}
			}
			return []runner.Change{runner.Parallel(changes...)}, nil
		},
	}
}

func copyImage(ctx context.Context, old *runner.Object, name string) runner.Change {
	if wasUploaded(old) {
		return runner.Block(old.Subject(), &runner.Pending{
			Reason: "it was uploaded, so a copy would be empty",
			Remedy: fmt.Sprintf("create DataVolume %s beside it with spec.source.pvc naming %s/%s, "+
				"and run again once its phase is Succeeded", name, old.GetNamespace(), old.GetName()),
			Code: runner.CodeRequirement,
		})
	}
	change := old.Copy(ctx, func(u *unstructured.Unstructured) error {
		u.SetName(name)
		u.SetFinalizers(nil)
		// These describe the old object. With prePopulated, CDI would never fill the copy.
		for _, key := range []string{"cdi.kubevirt.io/storage.prePopulated", corev1.LastAppliedConfigAnnotation} {
			unstructured.RemoveNestedField(u.Object, "metadata", "annotations", key)
		}
		return nil
	})
	change.Warnings = []string{"CDI fills the copy from the image's source, which must still exist"}
	return change
}

// deleteImage keeps the old image, and with it the data, if its copy is no substitute.
func deleteImage(old, copied *runner.Object) runner.Change {
	keep := func(problem, remedy string) runner.Change {
		return runner.Block(old.Subject(), &runner.Pending{
			Reason: "its copy " + copied.GetName() + " " + problem, Remedy: remedy, Code: runner.CodeRequirement,
		})
	}
	phase, _, _ := unstructured.NestedString(copied.Object, "status", "phase") // The CRD allows only a string.
	switch {
	case copied.GetDeletionTimestamp() != nil:
		return keep("is being deleted", "run again once that is gone")
	case phase == "Failed":
		return keep("has failed", "replace the copy with one whose source works, then run again")
	case phase != "Succeeded" && wasUploaded(old):
		return keep("does not hold the uploaded data yet", "run again once the copy's phase is Succeeded")
	}
	return old.Delete()
}

func wasUploaded(image *runner.Object) bool {
	upload, _, _ := unstructured.NestedFieldNoCopy(image.Object, "spec", "source", "upload") // It is nil if absent.
	return upload != nil
}
