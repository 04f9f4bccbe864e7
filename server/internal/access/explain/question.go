package explain

import (
	"context"
	"errors"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/registry/rest"

	"github.com/gatehouse/gatehouse/server/internal/call"
)

// question is a resource that is only ever created, and never stored.
type question[T runtime.Object] struct {
	singular string
	empty    func() T
	answer   func(context.Context, T) error
}

// Question returns such a resource, whose object is completed by answer.
func Question[T runtime.Object](singular string, empty func() T, answer func(context.Context, T) error) rest.Storage {
	return question[T]{singular, empty, answer}
}

func (q question[T]) New() runtime.Object { return q.empty() }

func (question[T]) Destroy() {}

func (question[T]) NamespaceScoped() bool { return false }

func (q question[T]) GetSingularName() string { return q.singular }
func (q question[T]) Create(
	ctx context.Context, obj runtime.Object, _ rest.ValidateObjectFunc, _ *metav1.CreateOptions,
) (runtime.Object, error) {
	asked, ok := obj.(T)
	if !ok || call.From(ctx) == nil {
		return nil, errors.New("a question came without its call")
	}
	return asked, q.answer(ctx, asked)
}
