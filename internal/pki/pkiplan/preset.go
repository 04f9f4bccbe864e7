package pkiplan

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apiserver/pkg/authentication/user"
)

// Kubernetes is the preset for a cluster's own components.
type Kubernetes struct {
	// Authority is the cluster's client CA.
	Authority string `json:"authority"`
	// FrontProxyAuthority is made here unless it is declared.
	FrontProxyAuthority string     `json:"frontProxyAuthority"`
	Kubeconfig          Kubeconfig `json:"kubeconfig"`
	// NodeName is by default the host's, as for the kubelet.
	NodeName string `json:"nodeName"`
}

const (
	controlPlane      = "control-plane"
	controllerManager = "kube-controller-manager"
	frontProxyClient  = "front-proxy-client"
)

// expand adds the preset's clients under the names that Kubernetes' default roles are bound to.
// A declared client of the same name adjusts one.
func (c *completion) expand(k *Kubernetes) {
	const key = "presets.kubernetes"
	s, onControlPlane := c.spec, []string{controlPlane}
	k.FrontProxyAuthority = cmp.Or(k.FrontProxyAuthority, "front-proxy")
	if k.Authority == "" && len(s.Authorities) == 1 {
		k.Authority = s.Authorities[0].Name
	}
	if k.NodeName == "" {
		host, _ := os.Hostname() // An empty one is refused below.
		k.NodeName = strings.ToLower(strings.TrimSpace(host))
	}
	named := func(name string) int {
		return slices.IndexFunc(s.Authorities, func(a Authority) bool { return a.Name == name })
	}
	switch {
	case named(k.Authority) < 0:
		c.fault(key+".authority", "%q is not among the authorities; it must be the cluster's client CA", k.Authority)
		return
	case k.Authority == k.FrontProxyAuthority:
		c.fault(key+".frontProxyAuthority", "must be a CA of its own, which signs nothing else")
		return
	case k.Kubeconfig.Server == "":
		c.fault(key+".kubeconfig.server", "is missing; give the cluster's address at the gateway")
		return
	case len(validation.IsDNS1123Subdomain(k.NodeName)) > 0:
		c.fault(key+".nodeName", "%q is not a node's name", k.NodeName)
	}
	if named(k.FrontProxyAuthority) < 0 {
		s.Authorities = append(s.Authorities, Authority{Item: Item{Name: k.FrontProxyAuthority, Place: Place{HostRoles: onControlPlane}}})
	}
	for _, preset := range []Client{
		{Item: Item{Name: controllerManager, Place: Place{HostRoles: onControlPlane}}, User: user.KubeControllerManager},
		{Item: Item{Name: "kube-scheduler", Place: Place{HostRoles: onControlPlane}}, User: user.KubeScheduler},
		{Item: Item{Name: "kube-proxy"}, User: user.KubeProxy},
		{Item: Item{Name: "kubelet"}, User: "system:node:" + k.NodeName, Groups: []string{user.NodesGroup}},
		{
			Item:      Item{Name: frontProxyClient, Place: Place{HostRoles: onControlPlane}},
			User:      frontProxyClient,
			Authority: k.FrontProxyAuthority,
		},
	} {
		if preset.Authority == "" {
			preset.Authority, preset.Kubeconfig = k.Authority, new(k.Kubeconfig)
		}
		client := c.mergeDeclared(preset)
		// It signs the kubelets' certificates, unless the key is kept from it.
		if signer := &s.Authorities[named(k.Authority)]; client.Name == controllerManager &&
			(signer.CertFile == "" || signer.KeyFile != "") {
			signer.Copies = append(signer.Copies, client.Place)
		}
	}
}

func (c *completion) mergeDeclared(preset Client) Client {
	at := slices.IndexFunc(c.spec.Clients, func(declared Client) bool { return declared.Name == preset.Name })
	if at < 0 {
		at, c.spec.Clients = len(c.spec.Clients), append(c.spec.Clients, Client{Item: Item{Name: preset.Name}})
	}
	client := &c.spec.Clients[at]
	if client.User != "" && client.User != preset.User {
		c.fault(client.key(), "user: Kubernetes' default roles expect %q", preset.User)
	}
	if client.Name == frontProxyClient && client.Authority != "" && client.Authority != preset.Authority {
		c.fault(client.key(), "authority: must be the front proxy's, %q", preset.Authority)
	}
	client.User, client.Groups = preset.User, append(client.Groups, preset.Groups...)
	client.Dir = cmp.Or(client.Dir, preset.Name)
	client.Authority = cmp.Or(client.Authority, preset.Authority)
	client.Kubeconfig = cmp.Or(client.Kubeconfig, preset.Kubeconfig)
	if client.HostRoles == nil {
		client.HostRoles = preset.HostRoles
	}
	return *client
}

// checkFrontProxy finds one CA that is brought under two names.
func (p *planner) checkFrontProxy() {
	if p.preset == nil {
		return
	}
	front := p.signers[p.preset.FrontProxyAuthority]
	for _, name := range slices.Sorted(maps.Keys(p.signers)) {
		if other := p.signers[name]; front != nil && other != front && sharesAKey(front.trusted, other.trusted) {
			p.plan.Refuse("presets.kubernetes", fmt.Errorf("%s and %s have a CA in common, and the front proxy's must sign nothing else; "+
				"if that is their root, take it out of the first, since an API server would trust all below it", front.file, other.file))
		}
	}
}
