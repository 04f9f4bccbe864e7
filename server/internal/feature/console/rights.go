package console

import (
	"context"
	"strings"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/routes"
	"github.com/gatehouse/gatehouse/server/internal/access"
)

// reach is whose objects a right covers.
type reach string

const (
	allObjects reach = "all"
	ownObjects reach = "own"
)

// offeredActions is what the pages offer, each as a verb and a resource or a path of the own API. types.d.ts has the same list.
func offeredActions() []string {
	return []string{
		"list accesstokens", "create accesstokens", "delete accesstokens", "list passkeys", "create passkeys", "delete passkeys",
		"create passkeytouches",
		"list clusters", "list grants", "create grants", "list approvals", "create accessreviews", "create resourceaccessreviews",
		"list sessions", "delete sessions", "list recordings", "get recordings/cast", "list history", "get history",
		"list users", "patch users", "list denyrules", "list admissionpolicies", "get " + routes.Activity, "get " + routes.RuleMatches,
	}
}

// rightsOf says which of those a caller may do. It only decides what a page shows: the chain still decides each request.
func (c *Console) rightsOf(ctx context.Context, caller *identity.Caller) (map[string]reach, error) {
	// An action that only lacks a passkey or an approval is still offered, since its refusal says how to get that.
	asIfTouched := new(*caller)
	asIfTouched.Circumstances.NeedsNoPerson = true
	rights := map[string]reach{}
	for _, offered := range offeredActions() {
		verb, object, _ := strings.Cut(offered, " ")
		action := v1.Action{Verb: verb, Path: object}
		if !strings.HasPrefix(object, "/") {
			action = v1.Action{Verb: verb, APIGroup: v1.GroupName}
			action.Resource, action.Subresource, _ = strings.Cut(object, "/")
		}
		verdict, err := c.options.Own.Ask(ctx, access.Answer, asIfTouched, access.Action{Action: action})
		switch {
		case err != nil:
			return nil, err
		case verdict.Allowed && verdict.View == access.OwnObjects:
			rights[offered] = ownObjects
		case verdict.Allowed:
			rights[offered] = allObjects
		}
	}
	return rights, nil
}
