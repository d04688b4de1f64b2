package rebind

import (
	"context"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestAnEndlessListIsRefused(t *testing.T) {
	for _, size := range []int{0, 1 << 20} {
		pod := corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: strings.Repeat("x", size)}}
		endless := func(context.Context, metav1.ListOptions) (*corev1.PodList, error) {
			return &corev1.PodList{ListMeta: metav1.ListMeta{Continue: "more"}, Items: []corev1.Pod{pod}}, nil
		}
		kept, err := collect[*corev1.Pod](t.Context(), endless, "", nil)
		assert.ErrorIs(t, err, errTooMany)
		assert.Less(t, len(kept)*pod.Size(), maxListBytes)
	}
}
