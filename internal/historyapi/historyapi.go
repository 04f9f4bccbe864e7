// Package historyapi is what the gateway and its clients say to each other about the history.
//
// It holds types only, and trusts nothing. Programs depend on each path and each JSON name, so none may change.
package historyapi

import (
	"encoding/json"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"

	v1 "github.com/gatehouse/gatehouse/api/v1"
)

// Resource is the history's name in rules. Listing it is the right to read everyone's.
const Resource = "history"

// The paths below the own API's prefix.
const (
	Search     = "/apis/" + v1.GroupName + "/v1/" + Resource
	Export     = Search + "/export"
	Simulation = Search + "/simulation"
	Access     = Search + "/access"
)

// MaxPage is the most rows of one answer to a search.
const MaxPage = 1000

// Page answers a search, the newest first.
type Page struct {
	Items []Row `json:"items"`
	// Continue is set if there may be more, also after a page that is short or empty.
	Continue string `json:"continue,omitempty"`
	Plot     *Plot  `json:"plot,omitempty"`
	// Notes has a sentence about each part of the period that the history lacks.
	Notes []string `json:"notes,omitempty"`
}

// Plot counts the requests that have ended in each step of a period.
type Plot struct {
	Start       time.Time `json:"start"`
	StepSeconds int64     `json:"stepSeconds"`
	Allowed     []uint64  `json:"allowed"`
	Refused     []uint64  `json:"refused"`
}

// Outcome is what became of a request, or would.
type Outcome string

// A recorded request is Allowed, Refused or Failed, or Done if it took no decision. A forecast uses the others too.
const (
	Allowed       Outcome = "Allowed"
	Refused       Outcome = "Refused"
	Failed        Outcome = "Failed"
	Done          Outcome = "Done"
	AllowedInPart Outcome = "AllowedInPart"
	NeedsPasskey  Outcome = "NeedsPasskey"
	NeedsApproval Outcome = "NeedsApproval"
	Unknown       Outcome = "Unknown"
)

// Row is one audit event.
type Row struct {
	// Time is when the request ended, or for a stream that is Open, when it was seen. Began is when it came.
	Time    time.Time `json:"time"`
	Began   time.Time `json:"began"`
	Open    bool      `json:"open,omitempty"`
	AuditID string    `json:"auditID"`

	User             string `json:"user"`
	Agent            string `json:"agent,omitempty"`
	ImpersonatedUser string `json:"impersonatedUser,omitempty"`
	Credential       string `json:"credential,omitempty"`
	Source           string `json:"source,omitempty"`

	Cluster string `json:"cluster,omitempty"`
	Service string `json:"service,omitempty"`
	v1.Action
	URI string `json:"uri"`

	Outcome Outcome `json:"outcome"`
	Code    int32   `json:"code"`
	Reason  string  `json:"reason,omitempty"`
	// Shown says how much of a secret or a config map the reply could show.
	Shown string `json:"shown,omitempty"`

	Grants    []string `json:"grants,omitempty"`
	Approval  string   `json:"approval,omitempty"`
	Recording string   `json:"recording,omitempty"`
	// Event is the audit event without its bodies, if that was asked for.
	Event json.RawMessage `json:"event,omitempty"`
}

// Message is one line of an answer that takes long. The last has Error, Forecast or Report.
type Message struct {
	// Error comes first, so that a reader of an export knows it by its beginning.
	Error    string    `json:"error,omitempty"`
	Progress *Progress `json:"progress,omitempty"`
	Access   *Right    `json:"access,omitempty"`
	Forecast *Forecast `json:"forecast,omitempty"`
	Report   *Report   `json:"report,omitempty"`
}

// Progress counts events.
type Progress struct {
	Done  int64 `json:"done"`
	Total int64 `json:"total"`
}

// Proposal is a change of the policy to simulate.
type Proposal struct {
	// Cluster, if set, is the only one whose requests are decided again.
	Cluster string `json:"cluster,omitempty"`
	// RBACCluster is where the roles and bindings are meant for. By default it is Cluster, or else the default one.
	RBACCluster string    `json:"rbacCluster,omitempty"`
	Since       time.Time `json:"since,omitzero"`
	// Objects are added or replace those of their names. Of Deleted only the kind and the name count.
	Objects []json.RawMessage `json:"objects,omitempty"`
	Deleted []json.RawMessage `json:"deleted,omitempty"`
}

// Forecast is what a Proposal would change.
type Forecast struct {
	Since time.Time `json:"since"`
	// Requests counts those that were decided again, and Unknown those of which the gateway cannot tell, by the cause.
	Requests    int64            `json:"requests"`
	Unknown     map[string]int64 `json:"unknown,omitempty"`
	Differences []Difference     `json:"differences"`
	Notes       []string         `json:"notes,omitempty"`
}

// Difference is one user's requests of one sort, whose outcome would change. Its Name is that of the last.
type Difference struct {
	User    string `json:"user"`
	Agent   string `json:"agent,omitempty"`
	Cluster string `json:"cluster"`
	Service string `json:"service,omitempty"`
	v1.Action
	Before Outcome   `json:"before"`
	After  Outcome   `json:"after"`
	Reason string    `json:"reason"`
	Count  int64     `json:"count"`
	Last   time.Time `json:"last"`
}

// Use says whether a right is needed.
type Use string

// Only a binding that is Unused can go.
const (
	Used         Use = "Used"
	UsedByOthers Use = "UsedByOthers"
	Unused       Use = "Unused"
	NotObserved  Use = "NotObserved"
)

// Right is one role that one person has in one place.
type Right struct {
	// User is empty for a group of which the gateway knows no member.
	User string `json:"user"`
	// Group is set if the binding names that, and not the user.
	Group    string `json:"group,omitempty"`
	Disabled bool   `json:"disabled,omitempty"`
	Cluster  string `json:"cluster"`
	// Namespace is empty for the whole cluster.
	Namespace string `json:"namespace,omitempty"`
	Role      string `json:"role"`
	// Rules are the role's, in a report on one user.
	Rules    []rbacv1.PolicyRule `json:"rules,omitempty"`
	Binding  string              `json:"binding"`
	Use      Use                 `json:"use"`
	Why      string              `json:"why,omitempty"`
	LastUsed time.Time           `json:"lastUsed,omitzero"`
	// Remove is the words of a command. It deletes an Unused binding, and otherwise takes a user who is named in it out.
	Remove []string `json:"remove,omitempty"`
}

// Report ends a list of rights.
type Report struct {
	// Since is when the period begins in which use was looked for. It is zero if it was not.
	Since time.Time `json:"since,omitzero"`
	// Unread names the clusters whose bindings are missing.
	Unread []string `json:"unread,omitempty"`
	Notes  []string `json:"notes,omitempty"`
}
