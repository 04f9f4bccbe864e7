// Package identity is the vocabulary that every layer shares: who is calling,
// with which credential, what a name may look like and what a token looks like.
//
// It trusts no string. A name that passes its checks survives an HTTP header
// unchanged, so what was authorized is what an upstream reads.
package identity

import (
	"context"
	"slices"
	"strings"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/endpoints/request"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/policy/clusterid"
	"github.com/gatehouse/gatehouse/internal/policy/scope"
)

// Admin is the administrator that the data folder can always produce.
const Admin = "system:admin"

// These stand in for Admin and for system:masters in a cluster that refuses to impersonate system: names.
const (
	AdminStandIn   = gatewayPrefix + "admin"
	MastersStandIn = gatewayPrefix + "masters"
)

// Kind is a sort of credential.
type Kind string

// The sorts of credential.
const (
	Anonymous   Kind = "anonymous"
	Token       Kind = "token"
	Certificate Kind = "certificate"
	IDToken     Kind = "id-token"
	// ClusterToken is one of a cluster's own, such as a service account's.
	ClusterToken Kind = "cluster-token"
	Loopback     Kind = "loopback"
	// SSHKey is a signed challenge.
	SSHKey Kind = "sshkey"
)

// FreshSignOn is how long after a sign-on it may add an SSH key or a first passkey, which outlast it.
const FreshSignOn = 5 * time.Minute

// UnknownSSHKey begins the refusal after which a client tries its next key.
const UnknownSSHKey = "the gateway does not know the SSH key"

// SSHKeyName is a key's Credential.Name. The UID keeps a key that is added again from reviving
// the old one's tokens.
func SSHKeyName(name string, uid types.UID) string { return name + "/" + string(uid) }

// SplitSSHKeyName is the reverse of SSHKeyName.
func SplitSSHKeyName(credentialName string) (string, types.UID) {
	name, uid, _ := strings.Cut(credentialName, "/")
	return name, types.UID(uid)
}

// Credential describes what a caller proved its identity with.
type Credential struct {
	Kind Kind
	// Name tells credentials of one kind apart, and is safe to log.
	Name string
	// UserUID is the User that the credential is bound to, if any.
	UserUID types.UID
	// DerivedFrom holds the IDs of the credentials that this one was made with.
	DerivedFrom []string
	// Expires is zero where the end is unknown.
	Expires time.Time
	// Login marks a Token that is a login, for which the caller presented a short-lived token.
	Login bool
	// SignedOn is when the user of an ID token or a login last proved who they are, as far as the issuer says.
	SignedOn time.Time
	// Identity is an ID token's issuer and subject.
	Identity v1.Identity
	// Series is that of the sign-on which the credential comes from, if it does.
	Series string
	// Aliases are further IDs under which the credential can be revoked.
	Aliases []string
	// ParentUsers are the other users whose tokens it was made with. It works only while they may.
	ParentUsers []string
	// DroppedGroups are those of the SSH key that it comes from. A new rule for one of them may end it.
	DroppedGroups []string
	// RecheckAt, if set, is when the credential may fail without any event to say so.
	RecheckAt time.Time
	// Scopes and Clusters limit a token; empty ones do not.
	Scopes   scope.Set
	Clusters []string
	// ClusterUIDs and Issued say which clusters those names meant; see ClusterPin.
	ClusterUIDs map[string]types.UID
	Issued      time.Time
	// Agent is the name of the user's agent whose token this is, if it is one.
	Agent string
	// BreakGlass marks the administrator's certificate of the gateway's own CA.
	BreakGlass bool
	// Permits is all that a Loopback identity may do.
	Permits func(*authorizer.AttributesRecord) bool
	// Secret returns a ClusterToken, which goes back to its cluster. It is a function
	// so that printing a Credential cannot show it.
	Secret func() string
}

// ID names the credential in logs and in DerivedFrom.
func (c Credential) ID() string {
	if c.Name == "" {
		return string(c.Kind)
	}
	return string(c.Kind) + ":" + c.Name
}

// SplitID is the reverse of ID.
func SplitID(id string) (Kind, string) {
	kind, name, _ := strings.Cut(id, ":")
	return Kind(kind), name
}

// Limited reports whether the credential gives less than its user's rights.
func (c *Credential) Limited() bool { return len(c.Scopes) > 0 || len(c.Clusters) > 0 || c.Agent != "" }

// ClusterPin returns the cluster that one of the names in Clusters meant when the credential was issued.
func (c *Credential) ClusterPin(name string) clusterid.Pin {
	return clusterid.Pin{Name: name, UID: c.ClusterUIDs[name], Made: c.Issued}
}

// RecheckBy moves RecheckAt forward to a moment, unless it is earlier already.
func (c *Credential) RecheckBy(moment time.Time) {
	if !moment.IsZero() && (c.RecheckAt.IsZero() || moment.Before(c.RecheckAt)) {
		c.RecheckAt = moment
	}
}

// Caller is a checked identity. It may be shared, so it is never changed.
type Caller struct {
	// User is whom the request runs as.
	User *user.DefaultInfo
	// Impersonator is the real caller under --as, and nil otherwise.
	Impersonator *user.DefaultInfo
	Credential   Credential
	// Grants are the real user's active ones in the request's cluster, whose groups they are in.
	Grants        []*v1.Grant
	Circumstances Circumstances
}

// MustBeRecorded reports whether the caller holds a grant that nobody approved.
func (c *Caller) MustBeRecorded() bool {
	return slices.ContainsFunc(c.Grants, func(g *v1.Grant) bool { return g.Spec.OnCall })
}

// Real returns the holder of the credential.
func (c *Caller) Real() *user.DefaultInfo {
	if c.Impersonator != nil {
		return c.Impersonator
	}
	return c.User
}

// ImpersonatesWithClusterToken reports whether a verb is --as by a cluster's own token, which that cluster must confirm.
func (c *Caller) ImpersonatesWithClusterToken(verb string) bool {
	return verb == "impersonate" && c.Credential.Kind == ClusterToken && c.Impersonator == nil
}

// Principal names the holder of the credential.
func (c *Caller) Principal() v1.Principal {
	return v1.Principal{Name: c.Real().Name, Identity: c.Credential.Identity}
}

// Self returns the UID of the User whom the caller may serve as itself, if any.
func (c *Caller) Self() (types.UID, bool) {
	return c.Credential.UserUID, c.Impersonator == nil && c.Credential.UserUID != ""
}

// Privileged reports whether u is in system:masters, which Kubernetes allows
// ahead of every authorizer.
func Privileged(u user.Info) bool {
	return slices.Contains(u.GetGroups(), user.SystemPrivilegedGroup)
}

// UserOf returns whom a User's own credentials authenticate.
func UserOf(u *v1.User) *user.DefaultInfo {
	return &user.DefaultInfo{Name: u.Name, UID: string(u.UID), Groups: append(slices.Clip(u.AllGroups()), user.AllAuthenticated)}
}

type contextKey struct{}

// NewContext attaches the caller, in k8s.io/apiserver's form too.
func NewContext(ctx context.Context, c *Caller) context.Context {
	return request.WithUser(context.WithValue(ctx, contextKey{}, c), c.User)
}

// FromContext returns the caller that NewContext attached.
func FromContext(ctx context.Context) (*Caller, bool) {
	c, ok := ctx.Value(contextKey{}).(*Caller)
	return c, ok
}

// UserInfo returns a user in the form of Kubernetes' reviews and audit events.
func UserInfo(u *user.DefaultInfo) authenticationv1.UserInfo {
	info := authenticationv1.UserInfo{Username: u.Name, UID: u.UID, Groups: u.Groups}
	if len(u.Extra) > 0 {
		info.Extra = make(map[string]authenticationv1.ExtraValue, len(u.Extra))
		for key, values := range u.Extra {
			info.Extra[key] = values
		}
	}
	return info
}
