package registry

import (
	"encoding/json"
	"time"

	"k8s.io/apimachinery/pkg/api/validation"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/duration"
	"k8s.io/apimachinery/pkg/util/validation/field"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/identity"
)

const (
	userField    = "spec.user"
	userUIDField = "status.userUID"

	// tokensByUser holds a copy of each token under USER/NAME, so that listing or
	// watching one user's tokens costs nothing for the others.
	tokensByUser = "accesstokens-by-user"

	maxDescription = 256
	// maxTokenBytes bounds what any user can put into etcd and into the cache.
	maxTokenBytes = 8 << 10
)

func tokenKind() kind[*v1.AccessToken] {
	return kind[*v1.AccessToken]{
		name:       v1.GroupVersion().WithKind("AccessToken").GroupKind(),
		resource:   TokensResource,
		newObject:  func() *v1.AccessToken { return &v1.AccessToken{} },
		newList:    func() runtime.Object { return &v1.AccessTokenList{} },
		prepare:    keepTokenStatus,
		validate:   validateToken,
		attributes: tokenAttributes,
		copyKey:    tokenCopyKey,
		table: table[*v1.AccessToken]{
			{name: "User", description: "Whom it authenticates.", cell: func(t *v1.AccessToken) string { return t.Spec.User }},
			{name: "Expires", description: "When it stops working.", cell: tokenExpiry},
			{name: "Description", description: "What it is for.", cell: func(t *v1.AccessToken) string { return listCell(t.Spec.Description) }},
			{name: "Issued By", description: "Who asked for it.", wide: true, cell: func(t *v1.AccessToken) string { return t.Status.IssuedBy }},
		},
	}
}

func tokenExpiry(t *v1.AccessToken) string {
	if left := time.Until(t.Status.ExpiresAt.Time); left > 0 {
		return "in " + duration.HumanDuration(left)
	}
	return "expired"
}

func tokenAttributes(obj runtime.Object) (labels.Set, fields.Set, error) {
	t := as[*v1.AccessToken](obj)
	return t.Labels, fields.Set{"metadata.name": t.Name, userField: t.Spec.User, userUIDField: string(t.Status.UserUID)}, nil
}

func tokenCopyKey(value []byte) (string, error) {
	var t v1.AccessToken
	if err := json.Unmarshal(value, &t); err != nil {
		return "", err
	}
	return tokensByUser + "/" + t.Spec.User + "/" + t.Name, nil
}

func keepTokenStatus(t, old *v1.AccessToken) {
	if old != nil {
		t.Status = old.Status
	}
}

func validateToken(t, old *v1.AccessToken) field.ErrorList {
	var errs field.ErrorList
	metadata, spec := field.NewPath("metadata"), field.NewPath("spec")
	if old != nil {
		errs = append(errs, validation.ValidateImmutableField(t.Spec.User, old.Spec.User, spec.Child("user"))...)
		errs = append(errs, validation.ValidateImmutableField(t.Spec.TTL, old.Spec.TTL, spec.Child("ttl"))...)
	}
	if description := t.Spec.Description; len(description) > maxDescription {
		errs = append(errs, field.TooLong(spec.Child("description"), "", maxDescription))
	} else if err := identity.CheckText(description); description != "" && err != nil {
		errs = append(errs, field.Invalid(spec.Child("description"), description, err.Error()))
	}
	if len(t.Finalizers) > 0 {
		errs = append(errs, field.Forbidden(metadata.Child("finalizers"), "nothing may delay a token's deletion"))
	}
	if encoded, err := json.Marshal(t); err != nil || len(encoded) > maxTokenBytes {
		errs = append(errs, field.TooLong(metadata, "", maxTokenBytes))
	}
	return errs
}
