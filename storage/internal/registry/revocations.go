package registry

import (
	"context"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/apiserver/pkg/registry/rest"
	"k8s.io/apiserver/pkg/warning"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/observe/auditnote"
)

const certificateUserField = "status.user"

func (r *Registry) revocationKind() kind[*v1.CertificateRevocation] {
	return kind[*v1.CertificateRevocation]{
		name:      v1.GroupVersion().WithKind("CertificateRevocation").GroupKind(),
		resource:  RevocationsResource,
		newObject: func() *v1.CertificateRevocation { return &v1.CertificateRevocation{} },
		newList:   func() runtime.Object { return &v1.CertificateRevocationList{} },
		validate:  r.validateRevocation,
		authorize: r.completeRevocation,
		revokes:   func(*v1.CertificateRevocation) bool { return true },
		table: table[*v1.CertificateRevocation]{
			{name: "User", description: "Whom the certificate names.", cell: func(c *v1.CertificateRevocation) string {
				return listCell(c.Spec.User)
			}},
			{name: "Reason", description: "Why it was revoked.", cell: func(c *v1.CertificateRevocation) string {
				return listCell(c.Spec.Reason)
			}},
		},
	}
}

func (r *Registry) validateRevocation(c, _ *v1.CertificateRevocation) field.ErrorList {
	spec := field.NewPath("spec")
	errs := append(r.validateDisplayText(spec.Child("user"), c.Spec.User), r.validateDisplayText(spec.Child("reason"), c.Spec.Reason)...)
	if !identity.IsHash(c.Name) {
		errs = append(errs, field.Invalid(field.NewPath("metadata", "name"), c.Name,
			"must be a certificate's SHA-256: 64 digits of lower-case hex"))
	}
	return errs
}

// completeRevocation takes what the gateway knows of a certificate over what it is told.
func (r *Registry) completeRevocation(ctx context.Context, c, old *v1.CertificateRevocation) error {
	record, err := r.certificates.live(ctx, c.Name)
	switch {
	case err != nil:
		return err
	case record != nil:
		c.Spec.User, c.Spec.ExpiresAt = identity.Excerpt(record.Status.User, 253), &record.Status.ExpiresAt
	case old != nil:
		// An earlier time would have the revocation reaped; none means never.
		if c.Spec.ExpiresAt != nil && (old.Spec.ExpiresAt == nil || c.Spec.ExpiresAt.Before(old.Spec.ExpiresAt)) {
			c.Spec.ExpiresAt = old.Spec.ExpiresAt
		}
	case c.Spec.ExpiresAt == nil:
		warning.AddWarning(ctx, "", "this gateway never issued a certificate with this fingerprint, or it has expired; "+
			"the revocation holds if it is another CA's or an administrator's")
	}
	if old == nil {
		auditnote.Add(ctx, auditnote.Revoked, identity.Credential{Kind: identity.Certificate, Name: c.Name}.ID())
	}
	return nil
}

func certificateKind() kind[*v1.Certificate] {
	return kind[*v1.Certificate]{
		name:      v1.GroupVersion().WithKind("Certificate").GroupKind(),
		resource:  CertificatesResource,
		newObject: func() *v1.Certificate { return &v1.Certificate{} },
		newList:   func() runtime.Object { return &v1.CertificateList{} },
		validate:  func(_, _ *v1.Certificate) field.ErrorList { return nil }, // Only the gateway writes them.
		attributes: func(obj runtime.Object) (labels.Set, fields.Set, error) {
			c := as[*v1.Certificate](obj)
			return c.Labels, fields.Set{"metadata.name": c.Name, certificateUserField: c.Status.User}, nil
		},
		table: table[*v1.Certificate]{
			{name: "User", description: "Whom it authenticates.", cell: func(c *v1.Certificate) string { return c.Status.User }},
			{name: "Expires", description: "When it stops working.", cell: func(c *v1.Certificate) string {
				if c.Status.Revoked {
					return "revoked"
				}
				return expiry(c.Status.ExpiresAt)
			}},
			{name: "Issued By", description: "Who asked for it.", cell: func(c *v1.Certificate) string { return c.Status.IssuedBy }},
		},
	}
}

// markRevoked fills a field that is not stored, and so cannot fall behind.
func (r *Registry) markRevoked(obj runtime.Object) {
	switch o := obj.(type) {
	case *v1.Certificate:
		o.Status.Revoked = r.options.Revoked(o.Name)
	case *v1.CertificateList:
		for i := range o.Items {
			r.markRevoked(&o.Items[i])
		}
	}
}

// certificateRecords shows the records and lets only the reaper delete them: a client's
// deletion would look like a revocation and be none.
type certificateRecords struct {
	rest.TableConvertor
	store *store[*v1.Certificate]
}

func (c certificateRecords) New() runtime.Object     { return c.store.New() }
func (c certificateRecords) NewList() runtime.Object { return c.store.NewList() }
func (certificateRecords) Destroy()                  {}
func (certificateRecords) NamespaceScoped() bool     { return false }
func (certificateRecords) GetSingularName() string   { return "certificate" }

func (c certificateRecords) Get(ctx context.Context, name string, options *metav1.GetOptions) (runtime.Object, error) {
	return c.store.Get(ctx, name, options)
}

func (c certificateRecords) List(ctx context.Context, options *internalversion.ListOptions) (runtime.Object, error) {
	return c.store.List(ctx, options)
}

func (c certificateRecords) Watch(ctx context.Context, options *internalversion.ListOptions) (watch.Interface, error) {
	return c.store.Watch(ctx, options)
}

func (c certificateRecords) Delete(
	ctx context.Context, name string, admit rest.ValidateObjectFunc, options *metav1.DeleteOptions,
) (runtime.Object, bool, error) {
	if !byComponent(ctx) {
		refusal := apierrors.NewMethodNotSupported(ownResource(CertificatesResource), "delete")
		refusal.ErrStatus.Message = "deleting a certificate's record would not revoke it; use `gatehouse cert revoke`"
		return nil, false, refusal
	}
	return c.store.Delete(ctx, name, admit, options)
}
