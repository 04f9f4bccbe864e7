package effect

import (
	rbacv1 "k8s.io/api/rbac/v1"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/routes"
)

// row gives effects to the requests that it matches.
type row struct {
	on pattern
	// unless skips the row for a request to which earlier rows have given one of these effects.
	unless      Set
	adds, drops Set
	// lasting, if set, names the row's right as one whose use can outlast a grant.
	lasting string
}

const (
	core           = ""
	anyGroup       = "*"
	authentication = "authentication.k8s.io"
	authorization  = "authorization.k8s.io"
	certificates   = "certificates.k8s.io"
	events         = "events.k8s.io"
	rbac           = rbacv1.GroupName
	gatehouse      = v1.GroupName
)

// table is applied from top to bottom.
//
//nolint:gochecknoglobals // It is never changed, and too large to build for each request.
var table = []*row{
	// What the verb says.
	{on: resources("get list watch", anyGroup, "*"), adds: Reads},
	{on: resources("create", anyGroup, "*"), adds: Creates},
	{on: resources("update patch", anyGroup, "*"), adds: Updates},
	{on: resources("delete deletecollection", anyGroup, "*"), adds: Deletes},
	{on: resources("list watch deletecollection", anyGroup, "*"), adds: OnCollection},

	// Streams and shells.
	{on: resources("watch proxy", anyGroup, "*"), adds: Streams},
	{on: resources("*", anyGroup, "*/attach */exec */log */portforward"), adds: Streams},
	{on: resources("*", gatehouse, "recordings/cast"), adds: Streams},
	{on: resources("*", anyGroup, "*/proxy"), adds: Streams | Proxies},
	{on: resources("*", core, "*/proxy"), adds: Connects},
	{on: resources("*", core, "*/attach */exec */portforward"), adds: Connects | OpensShell},
	{on: resources("*", core, "pods/attach pods/exec"), adds: RunsCommand},
	{on: resources("*", core, "nodes/proxy"), adds: ReachesKubelet | YieldsCredential},
	{on: resources("proxy", core, "nodes/*"), adds: ReachesKubelet},

	// Questions.
	{on: resources("*", authentication, "selfsubjectreviews/* tokenreviews/*"), adds: Review},
	{on: resources("*", authorization, "selfsubjectaccessreviews/* selfsubjectrulesreviews/*"), adds: Review},
	{on: resources("*", authorization, "subjectaccessreviews/* localsubjectaccessreviews/*"), adds: Review},
	{on: resources("*", gatehouse, "accessreviews/* resourceaccessreviews/*"), adds: Review},
	{on: resources("create", authentication, "selfsubjectreviews/*"), adds: AsksWhoAmI},
	{on: resources("create", authorization, "selfsubjectaccessreviews/* selfsubjectrulesreviews/*"), adds: AsksCanI},
	{on: resources("create", gatehouse, "accessreviews/self"), adds: AsksCanI},
	{on: paths("get", "/api /api/* /apis /apis/* /openapi /openapi/* /version /version/* "+routes.Kubeconfig), adds: Discovery},
	{on: paths("get", "/healthz /healthz/* /livez /livez/* /readyz /readyz/*"), adds: Discovery},

	// What a caller may be shown in part.
	{on: resources("get list watch", core, "namespaces"), adds: ReadsNamespaces},
	{on: resources("*", gatehouse, "accessreviews accesstokens clusters grants recordings recordings/cast sessions sshkeys"),
		adds: SelfService},
	{on: resources("*", gatehouse, "approvals passkeys"), adds: SelfService},

	// The history is searched by a list. Its export, its report and a simulation take long.
	{on: resources("list", gatehouse, "history"), adds: SelfService},
	{on: resources("get create", gatehouse, "history"), adds: Streams},
	{on: resources("create", gatehouse, "history"), adds: Review},

	// What must work without a passkey and approvers, or nobody could ever get those.
	{on: resources("*", gatehouse, "passkeys/* passkeychallenges passkeytouches"), adds: NeedsNoPerson},
	{on: resources("get list", gatehouse, "approvals/* grants/*"), adds: NeedsNoPerson},
	{on: resources("create", gatehouse, "approvals/decision grants/decision certificaterevocations"), adds: NeedsNoPerson},
	{on: resources("delete deletecollection", gatehouse, "accesstokens/* sshkeys/* sessions/*"), adds: NeedsNoPerson},
	{on: paths("post", routes.ConsoleLink+" "+routes.Logout), adds: NeedsNoPerson},

	// Credentials in bodies. A private key may be sent in place of a public one.
	{on: resources("*", core, "secrets/* */token"), adds: HoldsCredential | YieldsCredential},
	{on: resources("*", authentication, "tokenreviews/*"), adds: HoldsCredential},
	{on: resources("*", gatehouse, "accesstokens/* sshkeys/* */certificate clusters/*"), adds: HoldsCredential},
	{on: resources("*", gatehouse, "approvals/* passkeys/* passkeychallenges passkeytouches passkeyinvitations"),
		adds: HoldsCredential},
	{on: resources("create", core, "serviceaccounts/token"), adds: IssuesCredential},
	{on: resources("create", gatehouse, "accesstokens users/certificate clusters clusters/token passkeyinvitations"),
		adds: IssuesCredential},

	// Further ways to a credential. An API server's /logs and /debug, and a recorded session, can show anything.
	{on: resources("impersonate bind escalate issue assign proxy", anyGroup, "*"), adds: YieldsCredential},
	{on: resources("*", core, "*/attach */exec */ephemeralcontainers"), adds: YieldsCredential},
	{on: paths("*", "/logs* /debug*"), adds: YieldsCredential},
	{on: resources("get", gatehouse, "recordings/cast recordings/self"), adds: YieldsCredential},
	{on: resources("*", rbac, "*"), unless: Reads, adds: YieldsCredential},
	{on: resources("*", certificates, "*"), adds: YieldsCredential},
	{on: resources("get list watch", certificates, "clustertrustbundles/*"), drops: YieldsCredential},
	{on: resources("*", gatehouse, "*"), unless: Reads | Review, adds: YieldsCredential},
	// Ending a token, a key or a session only takes away.
	{on: resources("delete", gatehouse, "accesstokens/* sshkeys/* sessions/* passkeys/*"), drops: YieldsCredential},

	// Rights that can outlast a grant.
	{on: resources("create update patch delete deletecollection bind escalate", rbac, "*"), lasting: "writing RBAC"},
	{on: resources("impersonate", anyGroup, "*"), lasting: "impersonating"},
	{on: resources("create", core, "serviceaccounts/token"), lasting: "minting service account tokens"},
	// The cluster fills one type with a token that never expires, and takes another as a bootstrap token.
	{on: resources("create update patch", core, "secrets"), lasting: "writing secrets"},
	{on: resources("create update patch approve sign attest", certificates, "*"), lasting: "getting certificates signed"},
}
