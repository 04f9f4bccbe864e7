package passkeys

import (
	"cmp"
	"context"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/registry/rest"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/observe/auditnote"
	"github.com/gatehouse/gatehouse/internal/policy/selfservice"
	"github.com/gatehouse/gatehouse/server/internal/call"
	"github.com/gatehouse/gatehouse/server/internal/feature/stored"
)

// resource is passkeys. It has no update.
type resource struct {
	stored.Reader[*v1.Passkey]
	service *Service
}

// present reports whether a caller may see a passkey.
func present(ctx context.Context, caller *identity.Caller, key *v1.Passkey) bool {
	self, hasUser := caller.Self()
	return !selfservice.OnlyOwn(ctx) || hasUser && self == key.Status.UserUID
}

func (r resource) Create(
	ctx context.Context, obj runtime.Object, admit rest.ValidateObjectFunc, options *metav1.CreateOptions,
) (runtime.Object, error) {
	selfservice.CheckedByHandler(ctx)
	c, err := r.service.begin(ctx)
	asked, err := stored.As[*v1.Passkey](obj, err)
	if err != nil {
		return nil, err
	}
	if asked.Spec.Proof == nil || cmp.Or(asked.Spec.User, c.caller.User.Name) != c.caller.User.Name {
		return nil, call.BadRequest("users enroll their own passkeys, in the console; run `gatehouse passkey add`")
	}
	key, challenged, err := c.enroll(ctx, asked.Spec)
	if err != nil {
		return nil, err
	}
	// First as a dry run, so that a bad description does not cost an invitation.
	tried, err := r.Store.Create(ctx, key.DeepCopy(), admit, &metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
	if err != nil || len(options.DryRun) > 0 {
		return tried, err
	}
	if err := c.spend(ctx, challenged); err != nil {
		return nil, err
	}
	if err := c.useBasis(ctx, challenged.Basis); err != nil {
		return nil, err
	}
	c.Count(true)
	auditnote.Add(ctx, keyNote, key.Name)
	return c.Keys.Create(ctx, key, nil)
}

func (r resource) Delete(
	ctx context.Context, name string, admit rest.ValidateObjectFunc, options *metav1.DeleteOptions,
) (runtime.Object, bool, error) {
	caller, err := stored.Caller(ctx)
	if err != nil {
		return nil, false, err
	}
	return r.Store.Delete(ctx, name, func(ctx context.Context, obj runtime.Object) error {
		if key, err := stored.As[*v1.Passkey](obj, nil); err != nil || !present(ctx, caller, key) {
			return apierrors.NewNotFound(v1.GroupVersion().WithResource(Resource).GroupResource(), name)
		}
		return admit(ctx, obj)
	}, stored.WithoutDependents(options))
}
