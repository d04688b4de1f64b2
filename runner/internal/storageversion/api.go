package storageversion

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"path"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"

	"github.com/cozystack/cozymigrate/internal/kube"
)

const fieldManager = "cozymigrate"

// api speaks to any resource by its path. Unlike client-go's clients, it decodes no more of a reply than its caller
// declares.
type api struct{ rest *rest.RESTClient }

func newAPI(cfg *rest.Config) (api, error) {
	cfg = metadata.ConfigFor(cfg)
	cfg.GroupVersion = &schema.GroupVersion{}
	cfg.ContentType, cfg.AcceptContentTypes = runtime.ContentTypeJSON, runtime.ContentTypeJSON
	client, err := rest.RESTClientFor(cfg)
	return api{client}, err
}

func groupPath(gv schema.GroupVersion) string {
	if gv.Group == "" {
		return path.Join("/api", gv.Version)
	}
	return path.Join("/apis", gv.Group, gv.Version)
}

// asMetadata asks for a reply without spec, status or data. An aggregated API may send whole objects anyway.
func asMetadata(req *rest.Request, kind string) *rest.Request {
	as := ";as=" + kind + ";g=meta.k8s.io;v=v1"
	accepted := []string{runtime.ContentTypeProtobuf + as, runtime.ContentTypeJSON + as, runtime.ContentTypeJSON}
	return req.SetHeader("Accept", strings.Join(accepted, ","))
}

// read sends a request and decodes the reply.
func read[T any](ctx context.Context, req *rest.Request) (*T, error) {
	result := req.Do(ctx)
	if err := result.Error(); err != nil {
		return nil, err
	}
	body, _ := result.Raw() // the same error as above
	reply := new(T)
	if object, ok := any(reply).(runtime.Object); ok && !bytes.HasPrefix(body, []byte("{")) {
		return reply, result.Into(object)
	}
	return reply, json.Unmarshal(body, reply)
}

func get[T any](ctx context.Context, a api, path string) (*T, error) {
	return read[T](ctx, a.rest.Get().AbsPath(path))
}

func (a api) metadata(ctx context.Context, path string) (*metav1.PartialObjectMetadata, error) {
	req := asMetadata(a.rest.Get().AbsPath(path), "PartialObjectMetadata")
	return read[metav1.PartialObjectMetadata](ctx, req)
}

func (a api) page(path string, opts metav1.ListOptions) *rest.Request {
	return a.rest.Get().AbsPath(path).SpecificallyVersionedParams(&opts, metav1.ParameterCodec, metav1.SchemeGroupVersion)
}

// pageOf is a page of a list whose items are decoded only in part.
type pageOf[T any] struct {
	metav1.ListMeta `json:"metadata"`
	Items           []*T `json:"items"`
}

func list[T any](ctx context.Context, a api, path string, limit int64) (items []*T, err error) {
	pager := kube.Pager[*pageOf[T]]{Options: metav1.ListOptions{Limit: limit}}
	pager.List = func(ctx context.Context, opts metav1.ListOptions) (*pageOf[T], error) {
		return read[pageOf[T]](ctx, a.page(path, opts))
	}
	for {
		page, err := pager.Next(ctx)
		if err != nil {
			return nil, err
		}
		if items = append(items, page.Items...); page.Continue == "" {
			return items, nil
		}
	}
}

func create[T any](ctx context.Context, a api, path string, object *T) (*T, error) {
	body, err := json.Marshal(object)
	if err != nil {
		return nil, err
	}
	req := a.rest.Post().AbsPath(path).SetHeader("Content-Type", runtime.ContentTypeJSON).Body(body)
	return read[T](ctx, req)
}

// patch is a JSON merge patch.
type patch[Spec, Status any] struct {
	Metadata metadataPatch `json:"metadata,omitzero"`
	Spec     *Spec         `json:"spec,omitempty"`
	Status   *Status       `json:"status,omitempty"`
}

type metadataPatch struct {
	// ResourceVersion, if set, is a precondition.
	ResourceVersion string `json:"resourceVersion,omitempty"`
	// Annotations that are nil are removed.
	Annotations   map[string]*string          `json:"annotations,omitempty"`
	ManagedFields []metav1.ManagedFieldsEntry `json:"managedFields,omitempty"`
}

// none stands for a part that a patch leaves alone.
type none struct{}

func (p patch[Spec, Status]) send(ctx context.Context, a api, path string) error {
	body, err := json.Marshal(p)
	if err != nil {
		return err
	}
	if p.Status != nil {
		path += "/status"
	}
	req := a.rest.Patch(types.MergePatchType).AbsPath(path).Param("fieldManager", fieldManager).Body(body)
	req.Param("fieldValidation", metav1.FieldValidationIgnore) // Nobody reads the warnings, which take work to find.
	return asMetadata(req, "PartialObjectMetadata").Do(ctx).Error()
}

// clock reads the API server's time, rounded down to a second. It is zero if a proxy hides it.
func (a api) clock(ctx context.Context) (time.Time, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, a.rest.Get().AbsPath("/api").URL().String(), nil)
	if err != nil {
		return time.Time{}, err
	}
	resp, err := a.rest.Client.Do(req)
	if err != nil {
		return time.Time{}, err
	}
	defer resp.Body.Close()
	now, _ := http.ParseTime(resp.Header.Get("Date")) // zero, which makes every change look recent
	return now, nil
}

// statusOf returns what the server said, or nil if the error is not its answer.
func statusOf(err error) *metav1.Status {
	if answer, ok := errors.AsType[*apierrors.StatusError](err); ok {
		return &answer.ErrStatus
	}
	return nil
}
