package registry

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/duration"
	utilerrors "k8s.io/apimachinery/pkg/util/errors"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/storage"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/policy/rbaccheck"
	"github.com/gatehouse/gatehouse/internal/policy/scope"
)

const (
	userField    = "spec.user"
	userUIDField = "status.userUID"

	// tokensByUser holds a copy of each token under USER/NAME, so that listing or
	// watching one user's tokens costs nothing for the others.
	tokensByUser = "accesstokens-by-user"

	// minInactivity allows for times that are stored in whole seconds.
	minInactivity = 3 * time.Second
	// maxTokenBytes bounds what any user can put into etcd and into the cache.
	maxTokenBytes = 8 << 10
)

func tokenGroupKind() schema.GroupKind { return v1.GroupVersion().WithKind("AccessToken").GroupKind() }

func (r *Registry) tokenKind() kind[*v1.AccessToken] {
	return kind[*v1.AccessToken]{
		name:       tokenGroupKind(),
		resource:   TokensResource,
		newObject:  func() *v1.AccessToken { return &v1.AccessToken{} },
		newList:    func() runtime.Object { return &v1.AccessTokenList{} },
		prepare:    keepTokenStatus,
		validate:   r.validateToken,
		attributes: tokenAttributes,
		copyKey:    tokenCopyKey,
		table: table[*v1.AccessToken]{
			{name: "User", description: "Whom it authenticates.", cell: func(t *v1.AccessToken) string { return t.Spec.User }},
			{name: "Expires", description: "When it stops working.", cell: func(t *v1.AccessToken) string {
				return expiry(t.Status.ExpiresAt)
			}},
			{name: "Last Used", description: "How long ago it was used.", cell: func(t *v1.AccessToken) string {
				return ago(t.Status.LastUsedAt)
			}},
			{name: "Scopes", description: "What it is limited to.",
				cell: func(t *v1.AccessToken) string { return placeCell(t.Spec.Scopes, nil) }},
			{name: "Clusters", description: "Where it works.", wide: true, cell: func(t *v1.AccessToken) string {
				return placeCell(t.Spec.Clusters, nil)
			}},
			{name: "Description", description: "What it is for.", cell: func(t *v1.AccessToken) string {
				return listCell(t.Spec.Description)
			}},
			{name: "Agent", description: "The agent whose token it is.", wide: true, cell: func(t *v1.AccessToken) string {
				return listCell(t.Spec.Agent)
			}},
			{name: "Issued By", description: "Who asked for it.", wide: true, cell: func(t *v1.AccessToken) string {
				return t.Status.IssuedBy
			}},
		},
	}
}

func ago(at metav1.Time) string {
	if at.IsZero() {
		return "never"
	}
	return duration.HumanDuration(time.Since(at.Time)) + " ago"
}

func expiry(at metav1.Time) string {
	if left := time.Until(at.Time); left > 0 {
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
	return tokensByUser + "/" + identity.ObjectName(t.Spec.User) + "/" + t.Name, nil
}

func keepTokenStatus(t, old *v1.AccessToken) {
	if old != nil {
		t.Status = old.Status
	}
}

func (r *Registry) validateToken(t, old *v1.AccessToken) field.ErrorList {
	var errs field.ErrorList
	metadata, spec := field.NewPath("metadata"), field.NewPath("spec")
	if old != nil {
		errs = slices.Concat(
			validation.ValidateImmutableField(t.Spec.User, old.Spec.User, spec.Child("user")),
			validation.ValidateImmutableField(t.Spec.TTL, old.Spec.TTL, spec.Child("ttl")),
			validation.ValidateImmutableField(t.Spec.InactivityTimeout, old.Spec.InactivityTimeout, spec.Child("inactivityTimeout")),
			validation.ValidateImmutableField(t.Spec.Login, old.Spec.Login, spec.Child("login")),
			validation.ValidateImmutableField(t.Spec.Scopes, old.Spec.Scopes, spec.Child("scopes")),
			validation.ValidateImmutableField(t.Spec.Clusters, old.Spec.Clusters, spec.Child("clusters")),
			validation.ValidateImmutableField(t.Spec.Agent, old.Spec.Agent, spec.Child("agent")),
		)
	}
	if agent := t.Spec.Agent; agent != "" {
		// The first release would take it for a token with all of its user's rights.
		errs = slices.Concat(errs, r.needFormat2(spec.Child("agent"), agent, ""),
			rbaccheck.Invalid(spec.Child("agent"), identity.Excerpt(agent, 100), validation.NameIsDNSLabel(agent, false)))
	}
	if timeout := t.Spec.InactivityTimeout; timeout != nil && timeout.Duration < minInactivity {
		errs = append(errs, field.Invalid(spec.Child("inactivityTimeout"), timeout.Duration.String(),
			"must be at least "+minInactivity.String()))
	}
	errs = append(errs, r.validateDisplayText(spec.Child("description"), t.Spec.Description)...)
	if len(t.Finalizers) > 0 {
		errs = append(errs, field.Forbidden(metadata.Child("finalizers"), "nothing may delay a token's deletion"))
	}
	if encoded, err := json.Marshal(t); err != nil || len(encoded) > maxTokenBytes {
		errs = append(errs, field.TooLong(metadata, "", maxTokenBytes))
	}
	return errs
}

// limit checks a new token's scopes and clusters. It inherits those of the credential
// that asks for it, and is never wider.
func (r *Registry) limit(spec *v1.AccessTokenSpec, parent identity.Credential) error {
	if len(spec.Scopes) == 0 && len(parent.Scopes) > 0 {
		spec.Scopes = parent.Scopes.Texts()
	}
	clusters := parent.Clusters
	if len(spec.Clusters) == 0 {
		spec.Clusters = clusters
	} else if len(clusters) == 0 {
		clusters = r.options.Clusters()
	}
	errs := validateClusters(field.NewPath("spec", "clusters"), spec.Clusters, clusters)
	for i, text := range spec.Scopes {
		if len(errs) > maxErrors {
			break
		}
		parsed, err := scope.Parse(text)
		if err != nil {
			errs = append(errs, field.Invalid(field.NewPath("spec", "scopes").Index(i), text, err.Error()))
		} else if !parsed.Within(parent.Scopes) {
			return apierrors.NewForbidden(ownResource(TokensResource), "",
				fmt.Errorf("the scope %q is wider than those of the token that asks, %q", text, parent.Scopes.Texts()))
		}
	}
	if len(errs) > 0 {
		return invalid(tokenGroupKind(), "", errs)
	}
	return nil
}

// pinClusters notes which clusters a new token's names mean: the same as for a parent that is limited
// to them, and otherwise those that have the names now.
func (r *Registry) pinClusters(t *v1.AccessToken, parent identity.Credential) {
	t.Status.ClusterUIDs = map[string]types.UID{}
	for _, name := range t.Spec.Clusters {
		uid := r.options.ClusterDirectory.UIDForPin(name)
		if len(parent.Clusters) > 0 {
			uid = r.options.ClusterDirectory.Resolve(parent.ClusterPin(name))
		}
		if uid != "" {
			t.Status.ClusterUIDs[name] = uid
		}
	}
}

// RecordUse moves a token's time of last use forward. A token that is gone is no error.
func (r *Registry) RecordUse(ctx context.Context, name string, at time.Time) error {
	key, err := r.tokens.all.KeyFunc(ctx, name)
	if err != nil {
		return err
	}
	err = r.tokens.all.Storage.Storage.GuaranteedUpdate(ctx, key, &v1.AccessToken{}, false, nil,
		storage.SimpleUpdate(func(obj runtime.Object) (runtime.Object, error) {
			if status := &as[*v1.AccessToken](obj).Status; at.After(status.LastUsedAt.Time) {
				status.LastUsedAt = metav1.NewTime(at)
			}
			return obj, nil
		}), nil)
	return utilerrors.FilterOut(err, storage.IsNotFound)
}
