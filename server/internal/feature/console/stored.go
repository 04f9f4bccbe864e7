package console

import (
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/policy/scope"
)

// The JSON names in this file are a stored format: other replicas and later releases read them.
// The Go names are free to change.

// record is what a link or a session stands for.
type record struct {
	User       storedUser       `json:"User"`
	Credential storedCredential `json:"Credential"`
	// Certificates is the chain that a certificate's holder presented, in DER.
	Certificates [][]byte `json:"Certificates"`
	// OwnsLogin is set if the login was made for this session, and so ends with it.
	OwnsLogin bool `json:"OwnsLogin"`
	// Issuers is their configuration when an ID token was verified, which cannot be done again.
	Issuers string    `json:"Issuers"`
	Expires time.Time `json:"Expires"`
}

// storedUser converts to and from user.DefaultInfo.
type storedUser struct {
	Name   string              `json:"Name"`
	UID    string              `json:"UID"`
	Groups []string            `json:"Groups"`
	Extra  map[string][]string `json:"Extra"`
}

// storedCredential converts to and from identity.Credential. A change of that type does not
// compile until it is made here too, so no limit of a credential is dropped in silence.
type storedCredential struct {
	Kind          identity.Kind        `json:"Kind"`
	Name          string               `json:"Name"`
	UserUID       types.UID            `json:"UserUID"`
	DerivedFrom   []string             `json:"DerivedFrom"`
	Expires       time.Time            `json:"Expires"`
	Login         bool                 `json:"Login"`
	SignedOn      time.Time            `json:"SignedOn"`
	Identity      v1.Identity          `json:"Identity"`
	Series        string               `json:"Series"`
	Aliases       []string             `json:"Aliases"`
	ParentUsers   []string             `json:"ParentUsers,omitempty"`
	DroppedGroups []string             `json:"DroppedGroups,omitempty"`
	RecheckAt     time.Time            `json:"RecheckAt"`
	Scopes        scope.Set            `json:"Scopes"`
	Clusters      []string             `json:"Clusters"`
	ClusterUIDs   map[string]types.UID `json:"ClusterUIDs,omitempty"`
	Issued        time.Time            `json:"Issued,omitzero"`
	Agent         string               `json:"Agent,omitempty"`
	BreakGlass    bool                 `json:"BreakGlass"`
	// No caller who has one of these two gets a link.
	Permits func(*authorizer.AttributesRecord) bool `json:"-"`
	Secret  func() string                           `json:"-"`
}

// caller returns whom the record stands for, as they signed in.
func (r *record) caller() *identity.Caller {
	return &identity.Caller{User: new(user.DefaultInfo(r.User)), Credential: identity.Credential(r.Credential)}
}
