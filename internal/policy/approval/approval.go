// Package approval words an Approval, so that tables, commands, refusals and notices say the same.
//
// It trusts a stored approval, and quotes every name that a user chose.
package approval

import (
	"fmt"
	"strconv"
	"strings"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/policy/quorum"
)

// What words a request, such as `delete pods "web" in the namespace "shop" of cluster "production"`.
func What(spec *v1.ApprovalSpec) string {
	a, where := &spec.Action, fmt.Sprintf("cluster %q", spec.Cluster)
	if spec.Service != "" {
		where = fmt.Sprintf("service %q", spec.Service)
	}
	if a.Path != "" {
		return fmt.Sprintf("%s %q in %s", word(a.Verb), a.Path, where)
	}
	what := word(a.Verb) + " " + word(strings.TrimSuffix(a.Resource+"."+a.APIGroup, "."))
	if a.Subresource != "" {
		what += "/" + word(a.Subresource)
	}
	if a.Name != "" {
		what += " " + strconv.Quote(a.Name)
	}
	if a.Namespace != "" && a.Resource != "namespaces" {
		where = fmt.Sprintf("the namespace %q of %s", a.Namespace, where)
	}
	return what + " in " + where
}

// word quotes what is no ordinary verb or resource. A path can hold anything in their places.
func word(text string) string {
	if strings.Trim(text, "abcdefghijklmnopqrstuvwxyz0123456789.-") != "" || strings.Contains(text, " ") {
		return strconv.Quote(text)
	}
	return text
}

// Describe words who asks for what.
func Describe(spec *v1.ApprovalSpec) string {
	text := fmt.Sprintf("the request of %s to %s", identity.Describe(spec.User, spec.Agent), What(spec))
	if spec.ImpersonatedUser != "" {
		text += fmt.Sprintf(", as %q", spec.ImpersonatedUser)
	}
	return text
}

// StillNeeded words who must still approve, from status.needed. It is empty unless the approval is pending.
func StillNeeded(a *v1.Approval) string {
	var parts []string
	if a.Status.Phase != v1.ApprovalPending {
		return ""
	}
	if LacksOwner(a) {
		parts = append(parts, fmt.Sprintf("its owner %q, with a passkey", a.Spec.User))
	}
	if len(a.Status.Needed) > 0 {
		parts = append(parts, quorum.Describe(a.Status.Needed))
	}
	return strings.Join(parts, ", and ")
}

// LacksOwner reports whether an agent's owner has yet to approve.
func LacksOwner(a *v1.Approval) bool {
	return a.Spec.NeedsOwner && !quorum.HasVoted(a.Status.Votes, a.Spec.User)
}

// IsOpen is true of an approval that is pending, or approved and not yet used.
func IsOpen(a *v1.Approval) bool {
	return a.Status.Phase == v1.ApprovalPending || a.Status.Phase == v1.ApprovalApproved
}

// State words an approval, and how far it has come.
func State(a *v1.Approval) string {
	text := fmt.Sprintf("The approval %s, for %s, is %s.", a.Name, Describe(&a.Spec), strings.ToLower(string(a.Status.Phase)))
	if denial := a.Status.Denial; denial != nil {
		return text + " " + Denial(denial) + "."
	}
	return text + quorum.Progress(a.Status.Votes, StillNeeded(a))
}

// Denial words who has denied a request, and why.
func Denial(vote *v1.Vote) string {
	if vote.Comment == "" {
		return fmt.Sprintf("Denied by %q", vote.By)
	}
	return fmt.Sprintf("Denied by %q: %s", vote.By, identity.Quote(vote.Comment))
}
