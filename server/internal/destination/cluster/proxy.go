package cluster

import (
	"net/http"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	bootstrapapi "k8s.io/cluster-bootstrap/token/api"
	"k8s.io/cluster-bootstrap/util/secrets"

	"github.com/gatehouse/gatehouse/internal/policy/effect"
	"github.com/gatehouse/gatehouse/policycache"
	"github.com/gatehouse/gatehouse/server/internal/access"
	"github.com/gatehouse/gatehouse/server/internal/admission/writes"
	"github.com/gatehouse/gatehouse/server/internal/call"
	"github.com/gatehouse/gatehouse/server/internal/destination/cluster/allnamespaces"
	"github.com/gatehouse/gatehouse/server/internal/destination/cluster/projects"
)

// Serve forwards a call.
func (c *Cluster) Serve(in *call.Call) error {
	if in.Verdict.View == access.Projects {
		return c.projects.Serve(in)
	}
	if in.Verdict.View == access.Namespaces {
		return c.someNamespaces.Serve(in)
	}
	if c.Config.Projects.AllNamespaces && in.Info.Namespace == "" && in.Info.Resource != "" {
		if err := allnamespaces.RefuseForeign(in.Request); err != nil {
			return err
		}
	}
	if in.Info.Resource == "namespaces" && in.Info.APIGroup == "" {
		if err := projects.RefuseForeign(in.Request); err != nil {
			return err
		}
	}
	return c.relay.Serve(in)
}

// inspect sees each response before the client does.
func (c *Cluster) inspect(in *call.Call, res *http.Response) error {
	proxied := in.Effects.Has(effect.Proxies)
	if !proxied && len(in.Request.Header["Origin"]) > 0 {
		// The cluster's own list must not open the gateway's credentials to a page.
		res.Header.Del("Access-Control-Allow-Origin")
	}
	switch {
	case res.StatusCode == http.StatusUnauthorized && !proxied && (in.Verdict.RunAs.Component != "" || usesGatewayCredential(in.Caller())):
		// Passed on, it would tell the caller that their own credential is bad.
		c.failures.Do(func() { c.log.Warn("the cluster answered 401; if it does to every request, run `gatehouse doctor`") })
		return c.relay.BadGateway("it answered 401; if it does to every request, it has refused the gateway's own credential")
	case in.Info.Verb == "delete" && res.StatusCode == http.StatusOK:
		c.revokeDeletedBootstrapToken(in)
	}
	return nil
}

// revokeDeletedBootstrapToken puts a bootstrap token's revocation in force at once. An API server remembers for
// ten seconds that a token was good.
func (c *Cluster) revokeDeletedBootstrapToken(in *call.Call) {
	i := in.Info
	id, isToken := secrets.ParseName(i.Name)
	if !isToken || i.APIGroup != "" || i.Resource != "secrets" || i.Namespace != metav1.NamespaceSystem {
		return
	}
	// The answer to a dry run looks the same. In doubt the token is refused, which lasts only a short time.
	still, err := c.ClientFor(writes.Component()).CoreV1().Secrets(i.Namespace).Get(in.Context(), i.Name, metav1.GetOptions{})
	if err == nil && still.DeletionTimestamp == nil {
		return
	}
	c.Identities.Shun(bootstrapapi.BootstrapUserPrefix + id)
	c.streams.SubjectsChanged(policycache.Subject{Name: bootstrapapi.BootstrapUserPrefix + id})
}
