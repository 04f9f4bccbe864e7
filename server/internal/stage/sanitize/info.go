package sanitize

import (
	"net/http"
	"net/url"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metascheme "k8s.io/apimachinery/pkg/apis/meta/internalversion/scheme"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apiserver/pkg/endpoints/request"

	"github.com/gatehouse/gatehouse/internal/policy/effect"
	"github.com/gatehouse/gatehouse/server/internal/access"
	"github.com/gatehouse/gatehouse/server/internal/call"
)

// Parser reads a path as an API server does, with the API server's own code.
type Parser struct{ factory request.RequestInfoFactory }

// NewParser returns a parser for Kubernetes' two API prefixes.
func NewParser() *Parser {
	return &Parser{request.RequestInfoFactory{APIPrefixes: sets.NewString("api", "apis"), GrouplessAPIPrefixes: sets.NewString("api")}}
}

// Parse reads a request whose path has no route prefix.
func (p *Parser) Parse(r *http.Request) (*request.RequestInfo, error) {
	if err := checkSelectors(r.URL); err != nil {
		return nil, err
	}
	// Only a list's query bears on what is authorized.
	info, err := p.factory.NewRequestInfo(&http.Request{Method: r.Method, URL: &url.URL{Path: r.URL.Path}})
	if err == nil && info.Verb == "list" && r.URL.RawQuery != "" {
		info, err = p.factory.NewRequestInfo(&http.Request{Method: r.Method, URL: &url.URL{Path: r.URL.Path, RawQuery: listQuery(r.URL)}})
	}
	if err != nil {
		return nil, call.BadRequest("the path names no resource")
	}
	return info, nil
}

// checkSelectors comes before the library parses them. For a label selector that words an error for each bad value, and
// joins those in time by the square of their number.
func checkSelectors(u *url.URL) error {
	const harmless, longest = 256, 64 << 10
	if len(u.RawQuery) <= harmless {
		return nil
	}
	query := u.Query()
	labels := query.Get("labelSelector")
	if len(labels) > longest || len(query.Get("fieldSelector")) > longest {
		return call.Refusal(http.StatusRequestHeaderFieldsTooLarge, metav1.StatusReasonRequestEntityTooLarge,
			"a label selector or a field selector may have 64 KiB")
	}
	for _, set := range strings.Split(labels, "(")[1:] {
		set, _, _ = strings.Cut(set, ")")
		for value := range strings.FieldsFuncSeq(set, func(r rune) bool { return strings.ContainsRune(", \t\r\n", r) }) {
			if faults := validation.IsValidLabelValue(value); len(faults) > 0 {
				return call.BadRequest("the label selector's value %.70q is invalid: %s", value, faults[0])
			}
		}
	}
	return nil
}

// listQuery reduces list options that do not parse to what the library falls back on.
// It would otherwise log the whole query, for any stranger.
func listQuery(u *url.URL) string {
	query := u.Query()
	if metascheme.ParameterCodec.DecodeParameters(query, metav1.SchemeGroupVersion, &internalversion.ListOptions{}) == nil {
		return u.RawQuery
	}
	return url.Values{"watch": query["watch"]}.Encode()
}

// Run takes the route's prefix off a sanitized call's path, and works out what the call asks for.
func (p *Parser) Run(c *call.Call) error {
	r, upgrade := c.Request, c.Upgrade()
	u, err := withoutPrefix(r.URL, c.Route.Prefix)
	if err != nil {
		return err
	}
	r.URL = u
	if c.Access.Target.IsURLService() {
		if err := checkApplicationPath(u); err != nil {
			return err
		}
		c.Info = &request.RequestInfo{Path: c.Route.Prefix + u.Path, Verb: strings.ToLower(r.Method)}
		c.Access.Action = c.Route.Destination.Policy().ApplicationAction(r.Method, u.Path)
	} else {
		if c.Info, err = p.parseStrictly(r); err != nil {
			return err
		}
		c.Access.Action = access.KubernetesAction(r, c.Info)
	}
	c.Effects = c.Access.Effects()
	if r.Method == http.MethodGet || c.Effects.Has(effect.Streams) || r.Method == http.MethodPost && c.Info.Subresource != "" {
		c.Access.Action.Upgrade = upgrade
	} else {
		// An API server would carry out the write and ignore the upgrade.
		r.Header.Del("Upgrade")
	}
	return nil
}

// parseStrictly refuses what the authorizer and an API server could read differently.
func (p *Parser) parseStrictly(r *http.Request) (*request.RequestInfo, error) {
	info, err := p.Parse(r)
	switch {
	case err != nil:
		return nil, err
	case info.Verb == "" && info.Subresource != "proxy":
		// A rule with the verb "*" would match the empty verb.
		return nil, call.Refusal(http.StatusMethodNotAllowed, metav1.StatusReasonMethodNotAllowed,
			"the method %s is no verb on a resource", r.Method)
	case hasEncodedSlash(r.URL, info):
		return nil, call.BadRequest(`the path has an encoded "/" outside the subpath of a proxy`)
	}
	return info, nil
}

func withoutPrefix(u *url.URL, prefix string) (*url.URL, error) {
	if prefix == "" {
		return u, nil
	}
	rest, ok := strings.CutPrefix(sentPath(u), prefix)
	if !ok || rest != "" && rest[0] != '/' {
		return nil, call.BadRequest("the prefix %s must not be percent-encoded", prefix)
	}
	stripped := *u
	stripped.Path = strings.TrimPrefix(u.Path, prefix)
	if u.RawPath != "" {
		stripped.RawPath = rest
	}
	if rest == "" {
		stripped.Path = "/"
	}
	return &stripped, nil
}

// hasEncodedSlash looks in the segments that the authorizer reads.
func hasEncodedSlash(u *url.URL, info *request.RequestInfo) bool {
	if u.RawPath == "" {
		return false
	}
	sent := strings.Split(strings.ToLower(u.RawPath[1:]), "/")
	if info.Subresource == "proxy" {
		// Parts is the resource, its name, "proxy" and the subpath.
		authorized := len(strings.Split(strings.Trim(u.Path, "/"), "/")) - (len(info.Parts) - 3)
		sent = sent[:min(authorized, len(sent))]
	}
	return strings.Contains(strings.Join(sent, "/"), "%2f")
}
