package reaper

import (
	"context"
	"errors"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	utilerrors "k8s.io/apimachinery/pkg/util/errors"
	"k8s.io/client-go/rest"

	"github.com/gatehouse/gatehouse/internal/paging"
	"github.com/gatehouse/gatehouse/internal/sleep"
)

// restPerRead leaves nine tenths of a long pass to requests.
const restPerRead = 9

// sweep reads a resource page by page, and deletes what is dead.
func sweep[T metav1.Object](ctx context.Context, client rest.Interface, resource string, dead func(T) (bool, error)) error {
	for before := metav1.ListInterface(&metav1.ListMeta{}); ; {
		began := time.Now()
		page, err := client.Get().Resource(resource).
			Param("limit", paging.Limit(before)).Param("continue", before.GetContinue()).Do(ctx).Get()
		restUntil := time.Now().Add(restPerRead * time.Since(began))
		if status := new(apierrors.StatusError); errors.As(err, &status) &&
			apierrors.IsResourceExpired(err) && status.ErrStatus.Continue != "" {
			// The pass has outlasted etcd's history. Begun again, it would never reach the end.
			page, err = &metav1.List{ListMeta: status.ErrStatus.ListMeta}, nil
		}
		if err == nil {
			err = meta.EachListItem(page, func(item runtime.Object) error { return deleteIfDead(ctx, client, resource, item, dead) })
		}
		before, _ = page.(metav1.ListInterface)
		if err != nil || before.GetContinue() == "" {
			return err
		}
		if !sleep.For(ctx, time.Until(restUntil)) {
			return ctx.Err()
		}
	}
}

func deleteIfDead[T metav1.Object](
	ctx context.Context, client rest.Interface, resource string, item runtime.Object, dead func(T) (bool, error),
) error {
	record, _ := item.(T)
	isDead, err := dead(record)
	if isDead {
		// A revocation may have been made anew since.
		err = client.Delete().Resource(resource).Name(record.GetName()).
			Body(metav1.NewRVDeletionPrecondition(record.GetResourceVersion())).Do(ctx).Error()
	}
	return utilerrors.FilterOut(err, apierrors.IsNotFound, apierrors.IsConflict)
}
