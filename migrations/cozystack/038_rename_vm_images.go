package cozystack

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/cozystack/cozymigrate/runner"
)

const imageNamespace = "cozy-public"

func renameVMImages() runner.Migration {
	return runner.Migration{
		From: 38, Name: "rename-vm-images",
		Description: "Disks now look for the image vm-image-X under the name vm-default-images-X.",
		Plan: func(ctx context.Context, env *runner.Env) ([]runner.Change, error) {
			all, err := readImages(ctx, env)
			if err != nil {
				return nil, err
			}
			var changes []runner.Change
			for _, old := range all.old {
				// An image is deleted only by a later plan, which has seen its copy.
				if copied := all.byName[newImageName(old.GetName())]; copied == nil {
					changes = append(changes, all.copy(ctx, old))
				} else {
					changes = append(changes, all.delete(old, copied))
				}
			}
			return []runner.Change{runner.Parallel(changes...)}, nil
		},
	}
}

// images are the public DataVolumes.
type images struct {
	old    []*runner.Object
	byName map[string]*runner.Object
	// neededBy has, by an image's name, a DataVolume of any namespace that stays and has yet to clone it.
	neededBy map[string]runner.Subject
}

func readImages(ctx context.Context, env *runner.Env) (images, error) {
	all := images{byName: map[string]*runner.Object{}, neededBy: map[string]runner.Subject{}}
	for volume, err := range (selection{resource: "datavolumes.cdi.kubevirt.io"}).objects(ctx, env) {
		if err != nil {
			return all, err
		}
		public := volume.GetNamespace() == imageNamespace
		if public {
			all.byName[volume.GetName()] = volume
		}
		switch source := clonedImage(&volume.Unstructured); {
		case volume.GetDeletionTimestamp() != nil:
		case public && newImageName(volume.GetName()) != "":
			all.old = append(all.old, volume)
		case source != "" && phase(volume) != "Succeeded":
			all.neededBy[source] = volume.Subject()
		}
	}
	return all, nil
}

func (all images) copy(ctx context.Context, old *runner.Object) runner.Change {
	name := newImageName(old.GetName())
	if wasUploaded(old) {
		return runner.Block(old.Subject(), &runner.Pending{
			Reason: "it was uploaded, so a copy would be empty",
			Remedy: fmt.Sprintf("create DataVolume %s beside it with spec.source.pvc naming %s/%s, "+
				"and run again once its phase is Succeeded", name, old.GetNamespace(), old.GetName()),
			Code: runner.CodeRequirement,
		})
	}
	change := old.Copy(ctx, all.followRenamedSource, func(u *unstructured.Unstructured) error {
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

// followRenamedSource makes a clone of an image that is renamed, or has been, a clone of its copy.
func (all images) followRenamedSource(u *unstructured.Unstructured) error {
	source := clonedImage(u)
	renamed := newImageName(source)
	if renamed == "" || all.byName[source] == nil && all.byName[renamed] == nil {
		return nil
	}
	return unstructured.SetNestedField(u.Object, renamed, "spec", "source", "pvc", "name")
}

// delete keeps the old image, and with it the data, if its copy is no substitute or a clone still needs it.
func (all images) delete(old, copied *runner.Object) runner.Change {
	keep := func(problem, remedy string) runner.Change {
		return runner.Block(old.Subject(), &runner.Pending{
			Reason: "its copy " + copied.GetName() + " " + problem, Remedy: remedy, Code: runner.CodeRequirement,
		})
	}
	switch clone, needed := all.neededBy[old.GetName()]; {
	case copied.GetDeletionTimestamp() != nil:
		return keep("is being deleted", "run again once that is gone")
	case phase(copied) == "Failed":
		return keep("has failed", "replace the copy with one whose source works, then run again")
	case phase(copied) != "Succeeded" && wasUploaded(old):
		return keep("does not hold the uploaded data yet", "run again once the copy's phase is Succeeded")
	case needed:
		// A disk can wait for its VM for ever. The new name exists, so the upgrade need not wait with it.
		return runner.Block(old.Subject(), &runner.Pending{
			Reason: clone.String() + " has not finished cloning it",
			Remedy: "run again once that one's phase is Succeeded, or it is deleted", Code: runner.CodeLater,
		})
	}
	return old.Delete()
}

// newImageName returns "" for a name that is not an old image's.
func newImageName(name string) string {
	if suffix, isOld := strings.CutPrefix(name, "vm-image-"); isOld {
		return "vm-default-images-" + suffix
	}
	return ""
}

// clonedImage names the public PVC that a DataVolume is a clone of, if there is one.
func clonedImage(volume *unstructured.Unstructured) string {
	source, _, _ := unstructured.NestedStringMap(volume.Object, "spec", "source", "pvc") // The CRD allows only strings.
	if cmp.Or(source["namespace"], volume.GetNamespace()) != imageNamespace {
		return ""
	}
	return source["name"]
}

func phase(volume *runner.Object) string {
	phase, _, _ := unstructured.NestedString(volume.Object, "status", "phase") // The CRD allows only a string.
	return phase
}

func wasUploaded(image *runner.Object) bool {
	upload, _, _ := unstructured.NestedFieldNoCopy(image.Object, "spec", "source", "upload") // It is nil if absent.
	return upload != nil
}
