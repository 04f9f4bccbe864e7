package audit

import (
	"net/http"
	"regexp"
	"slices"
	"strings"

	"github.com/gatehouse/gatehouse/internal/policy/effect"
	"github.com/gatehouse/gatehouse/internal/policy/grant"
	"github.com/gatehouse/gatehouse/server/internal/access"
	"github.com/gatehouse/gatehouse/server/internal/call"
)

// metadataOnly is how kubectl and client-go ask for a table or for metadata. An API server takes the first form that it
// knows, so any other spelling could get the whole objects.
var metadataOnly = regexp.MustCompile(`^application/(json;as=Table|(json|vnd\.kubernetes\.protobuf);as=PartialObjectMetadata(List)?)` +
	`;(v=v1;g=meta\.k8s\.io|g=meta\.k8s\.io;v=v1)(,|$)`)

// shown says how much of secrets or config maps a reply could show, and is empty if it is about none. In doubt it is Values.
func shown(c *call.Call, v *access.Verdict) string {
	action, accept := &c.Access.Action, c.Request.Header["Accept"]
	switch {
	case !effect.HasValues(action.APIGroup, action.Resource) || !v.Allowed || c.Status() >= http.StatusBadRequest:
		return ""
	case v.WithholdsContent():
		return "Nothing"
	case v.View == access.Redacted && !v.Must.Redact.Partial():
		return "Redacted"
	case v.Effects.Has(effect.Reads) && len(accept) == 1 && metadataOnly.MatchString(accept[0]) &&
		!strings.Contains(strings.ToLower(accept[0]), "q") && !c.Request.URL.Query().Has("includeObject"):
		return "Metadata"
	case v.View == access.Redacted:
		return "PartlyRedacted"
	}
	return "Values"
}

// underGrants names those whose rights a request has gone on with.
func underGrants(v *access.Verdict) string {
	if !v.Allowed || v.RunAs.User == nil {
		return ""
	}
	var names []string
	for _, g := range v.RunAs.Caller.Grants {
		if slices.Contains(v.RunAs.User.Groups, grant.Group(g)) {
			names = append(names, g.Name)
		}
	}
	return strings.Join(names, ",")
}
