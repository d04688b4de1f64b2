package rebind

import (
	"cmp"
	"context"
	"strings"

	authorizationv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/cozystack/cozymigrate/runner"
)

// permission is a verb on a resource, which may have a "/subresource".
type permission struct{ namespace, group, resource, verb string }

// access finds missing permissions before a move needs them.
type access struct {
	client kubernetes.Interface
	asked  verdicts[permission]
}

// require asks the server once about each permission, and about none if the runner may do everything.
func (a *access) require(ctx context.Context, needed ...permission) error {
	if a.ask(ctx, permission{"", "*", "*", "*"}) == nil {
		return nil
	}
	for _, p := range needed {
		if err := a.ask(ctx, p); err != nil {
			return err
		}
	}
	return nil
}

func (a *access) ask(ctx context.Context, p permission) error {
	return a.asked.check(p, func() error {
		resource, subresource, _ := strings.Cut(p.resource, "/")
		question := &authorizationv1.SelfSubjectAccessReview{}
		question.Spec.ResourceAttributes = &authorizationv1.ResourceAttributes{
			Namespace: p.namespace, Group: p.group, Resource: resource, Subresource: subresource, Verb: p.verb,
		}
		reviews := a.client.AuthorizationV1().SelfSubjectAccessReviews()
		review, err := reviews.Create(ctx, question, metav1.CreateOptions{})
		if err != nil {
			return refused(ctx, "a permission check", err)
		}
		if !review.Status.Allowed {
			return pending(runner.CodeRefused, "grant that permission, then run again",
				"the runner may not %s %s in %s", p.verb, p.resource, cmp.Or(p.namespace, "the cluster"))
		}
		return nil
	})
}
