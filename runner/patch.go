package runner

import (
	"context"
	"encoding/json"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/cozystack/cozymigrate/internal/jsonpatch"
	"github.com/cozystack/cozymigrate/internal/kube"
	"github.com/cozystack/cozymigrate/internal/ownership"
)

// maxKeptPatch is the size up to which a plan keeps a patch. A larger one is worked out again from a fresh read,
// so that a plan's memory does not follow the size of the objects.
const maxKeptPatch = 8 << 10

// patch is the writes that carry out an edit of one version of an object.
type patch struct {
	resourceVersion string
	parts           []part
}

// part is one write. The status comes first, since a plan more often tells its work from the rest of the object.
type part struct {
	subresource string
	operations  []jsonpatch.Operation
	loan        ownership.Loan
}

func newPatch(o *Object, operations []jsonpatch.Operation) *patch {
	parts := []part{{subresource: "status"}, {}}
	for _, op := range operations {
		to := &parts[1]
		if op.Path[0] == "status" {
			to = &parts[0]
		}
		op.Old = nil
		to.operations = append(to.operations, op)
	}
	parts = slices.DeleteFunc(parts, func(p part) bool { return len(p.operations) == 0 })
	for i, p := range parts {
		var fields [][]string
		for _, op := range p.operations {
			if !op.Removes() {
				fields = append(fields, op.Path)
			}
		}
		parts[i].loan = ownership.Borrow(o.managed(), o.GetAPIVersion(), p.subresource, fields)
	}
	return &patch{resourceVersion: o.GetResourceVersion(), parts: parts}
}

func (p *patch) operations() (all []jsonpatch.Operation) {
	for _, part := range p.parts {
		all = append(all, part.operations...)
	}
	return all
}

func (p *patch) encoded() []byte {
	data, _ := json.Marshal(p.operations()) // The values came from JSON.
	return data
}

func (p *patch) send(ctx context.Context, h handle) (reply *unstructured.Unstructured, err error) {
	version := p.resourceVersion
	for _, part := range p.parts {
		reply, err = part.send(ctx, h, version)
		if part.subresource != "" && apierrors.IsNotFound(err) { // The kind keeps its status in the object itself.
			part.subresource = ""
			reply, err = part.send(ctx, h, version)
		}
		if err != nil {
			return nil, err
		}
		version = reply.GetResourceVersion()
	}
	return reply, nil
}

func (p part) send(ctx context.Context, h handle, resourceVersion string) (*unstructured.Unstructured, error) {
	body, err := jsonpatch.Encode(p.operations, resourceVersion)
	if err != nil {
		return nil, err
	}
	var subresources []string
	if p.subresource != "" {
		subresources = []string{p.subresource}
	}
	if h.env.DryRun {
		return h.client().Patch(ctx, h.subject.Name, types.JSONPatchType, body, metav1.PatchOptions{}, subresources...)
	}
	// The reply shows what was pruned, so the server is spared the search for it.
	options := metav1.PatchOptions{FieldManager: p.loan.Manager, FieldValidation: metav1.FieldValidationIgnore}
	reply, err := h.client().Patch(ctx, h.subject.Name, types.JSONPatchType, body, options, subresources...)
	if err != nil {
		return nil, err
	}
	ctx, cancel := kube.Outlast(ctx, kube.Grace)
	defer cancel()
	return p.loan.Return(ctx, h.client(), reply)
}

// handBack ends the loans of a patch that was made though its reply was lost.
func (p *patch) handBack(ctx context.Context, h handle, latest *Object) error {
	object := latest.DeepCopy()
	object.SetManagedFields(latest.managed())
	var loans []ownership.Loan
	for _, part := range p.parts {
		loans = append(loans, part.loan)
	}
	_, err := ownership.Join(loans...).Return(ctx, h.client(), object)
	return err
}
