package registry

import (
	"context"
	"errors"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/registry/rest"
	"k8s.io/apiserver/pkg/util/dryrun"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/pki"
)

// certificates is the subresource users/certificate.
type certificates struct{ registry *Registry }

func (certificates) New() runtime.Object { return &v1.CertificateRequest{} }
func (certificates) Destroy()            {}

func (c certificates) Create(ctx context.Context, objectName string, obj runtime.Object, admit rest.ValidateObjectFunc,
	options *metav1.CreateOptions,
) (runtime.Object, error) {
	name, request := identity.UserName(objectName), as[*v1.CertificateRequest](obj)
	kind := v1.GroupVersion().WithKind("CertificateRequest").GroupKind()
	if caller, ok := identity.FromContext(ctx); ok && caller.Credential.Limited() {
		return nil, apierrors.NewForbidden(ownResource(UsersResource), name,
			errors.New("a certificate has no scopes, so it would be wider than the token that asks"))
	}
	terms, err := c.registry.termsFor(ctx, kind, name, request.Spec.TTL, false)
	if err != nil {
		return nil, err
	}
	key, err := pki.RequestedKey([]byte(request.Spec.Request))
	if err != nil {
		// The value is left out: it may be a private key, sent by mistake.
		return nil, apierrors.NewInvalid(kind, name, field.ErrorList{
			field.Invalid(field.NewPath("spec", "request"), field.OmitValueType{}, err.Error()),
		})
	}
	if err := admit(ctx, request.DeepCopy()); err != nil {
		return nil, err
	}
	issued := &v1.CertificateRequest{ObjectMeta: metav1.ObjectMeta{Name: objectName}, Spec: request.Spec}
	issued.Status.ExpiresAt = metav1.NewTime(terms.expires)
	if dryrun.IsDryRun(options.DryRun) {
		return issued, nil
	}
	// No groups: they are read from the User at each request.
	subject := pki.Subject{Name: name, UID: string(terms.user.UID), DerivedFrom: terms.derivedFrom}
	cert, err := c.registry.options.CA().SignClient(key, subject, terms.expires)
	if err != nil {
		return nil, apierrors.NewInternalError(err)
	}
	record := &v1.Certificate{ObjectMeta: metav1.ObjectMeta{Name: pki.Fingerprint(cert)}, Status: v1.CertificateStatus{
		User:        name,
		UserUID:     terms.user.UID,
		ExpiresAt:   metav1.NewTime(cert.NotAfter),
		IssuedBy:    terms.issuedBy,
		IssuerChain: terms.issuerChain,
		DerivedFrom: terms.derivedFrom,
	}}
	// None is handed out that is not on record.
	if _, err := c.registry.certificates.Create(ctx, record, rest.ValidateAllObjectFunc, &metav1.CreateOptions{}); err != nil {
		return nil, err
	}
	noteIssued(ctx, identity.Credential{Kind: identity.Certificate, Name: record.Name}, terms.user.Name, terms.expires)
	issued.Status = v1.CertificateRequestStatus{Certificate: string(pki.Encode(cert)), ExpiresAt: metav1.NewTime(cert.NotAfter)}
	return issued, nil
}
