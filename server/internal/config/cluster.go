package config

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/authz"
	"github.com/gatehouse/gatehouse/internal/policy/selector"
	"github.com/gatehouse/gatehouse/internal/routes"
)

// PodServiceAccountDir is where a pod has the token of its own account.
const PodServiceAccountDir = "/var/run/secrets/kubernetes.io/serviceaccount"

// Cluster is one Kubernetes cluster behind the gateway.
type Cluster struct {
	Name          string            `json:"name"`
	Labels        map[string]string `json:"labels"`
	Kubeconfig    string            `json:"kubeconfig"`
	Endpoints     []string          `json:"endpoints"`
	Hosts         []string          `json:"hosts"`
	Handoff       string            `json:"handoff"`
	FrontProxy    Pair              `json:"frontProxy"`
	ClientCAFiles []string          `json:"clientCAFiles"`
	TokenReview   Switch            `json:"tokenReview"`
	Projects      Projects          `json:"projects"`
	Grants        Switch            `json:"grants"`
	Authorization struct {
		Modes []authz.Mode `json:"modes"`
	} `json:"authorization"`
	Components []Component `json:"components"`
	// InCluster takes the pod's own service account, from ServiceAccountDir, for a kubeconfig.
	InCluster         bool   `json:"inCluster"`
	ServiceAccountDir string `json:"serviceAccountDir"`

	// OwnsNamespaces is set if the store's namespaced objects belong to this cluster's namespaces.
	OwnsNamespaces bool `json:"-"`
	// Key is how messages name the cluster, and KubeconfigKey its kubeconfig's key or flag.
	Key, KubeconfigKey string `json:"-"`
}

// EndpointHosts returns the validated endpoints, each in one spelling.
func (c *Cluster) EndpointHosts() (hosts []string) {
	for _, endpoint := range c.Endpoints {
		hosts = append(hosts, strings.ToLower(strings.TrimSuffix(strings.TrimPrefix(endpoint, "https://"), ":443")))
	}
	return hosts
}

// Switch is something that is on unless it is turned off.
type Switch struct {
	Enabled *bool `json:"enabled"`
}

// Projects is what a tenant sees across namespaces.
type Projects struct {
	Enabled       *bool `json:"enabled"`
	AllNamespaces bool  `json:"allNamespaces"`
}

// LeavesChecksToCluster reports whether a mode other than RBAC is in use.
func (c Cluster) LeavesChecksToCluster() bool {
	return !slices.Equal(c.Authorization.Modes, []authz.Mode{authz.RBAC})
}

// OfObject returns the settings of a cluster that joins through a connector.
func OfObject(object *v1.Cluster) Cluster {
	spec := &object.Spec
	c := Cluster{
		Name: object.Name, Labels: object.Labels,
		TokenReview: Switch(spec.TokenReview), Projects: Projects(spec.Projects), Grants: Switch(spec.Grants),
	}
	for _, mode := range spec.Authorization.Modes {
		c.Authorization.Modes = append(c.Authorization.Modes, authz.Mode(mode))
	}
	c.applyDefaults()
	return c
}

// Spec is the reverse of OfObject.
func (c Cluster) Spec() v1.ClusterSpec {
	spec := v1.ClusterSpec{TokenReview: v1.Switch(c.TokenReview), Projects: v1.ProjectsSpec(c.Projects), Grants: v1.Switch(c.Grants)}
	for _, mode := range c.Authorization.Modes {
		spec.Authorization.Modes = append(spec.Authorization.Modes, string(mode))
	}
	return spec
}

func (c *Cluster) applyDefaults() {
	orElse(&c.Handoff, Impersonate)
	orElse(&c.TokenReview.Enabled, new(true))
	orElse(&c.Grants.Enabled, new(true))
	orElse(&c.Projects.Enabled, new(true))
	if c.Authorization.Modes == nil {
		c.Authorization.Modes = []authz.Mode{authz.Node, authz.RBAC}
	}
	if c.InCluster {
		orElse(&c.ServiceAccountDir, PodServiceAccountDir)
		c.KubeconfigKey = c.Key + ".inCluster"
	}
}

func (f *faults) clusters(c *Config) {
	var names, hosts []string
	for i, cluster := range c.Clusters {
		key := fmt.Sprintf("clusters[%d]", i)
		switch {
		case len(validation.IsDNS1123Subdomain(cluster.Name)) > 0:
			f.add(key+".name", `%q must consist of lower-case letters, digits, "-" and "."`, cluster.Name)
		case cluster.Name == routes.OwnAPIName:
			f.add(key+".name", "%q is the context of the gateway's own API; choose another", cluster.Name)
		case slices.Contains(names, cluster.Name):
			f.add(key+".name", "another cluster is already called %q", cluster.Name)
		}
		names = append(names, cluster.Name)
		if projects := cluster.Projects; projects.AllNamespaces &&
			(!*projects.Enabled || !slices.Contains(cluster.Authorization.Modes, authz.RBAC)) {
			f.add(key+".projects.allNamespaces", "needs projects.enabled, and RBAC among authorization.modes")
		}
		for _, host := range cluster.Hosts {
			if !isHost(host) {
				f.add(key+".hosts", "%q is not a host name without a scheme or a port", host)
			} else if slices.Contains(hosts, host) {
				f.add(key+".hosts", "%q is listed twice; a host selects one cluster", host)
			}
			hosts = append(hosts, host)
		}
		f.cluster(key, cluster)
	}
	if c.DefaultCluster != "" && !slices.Contains(names, c.DefaultCluster) {
		f.add("defaultCluster", "%q is not among the clusters %q", c.DefaultCluster, names)
	}
}

func (f *faults) cluster(key string, c Cluster) {
	switch {
	case c.Kubeconfig == "" && !c.InCluster:
		f.add(key+".kubeconfig",
			"is missing; `gatehouse cluster enroll` writes one, or name a file with the gateway's credential for this cluster")
	case c.Kubeconfig != "" && c.InCluster:
		f.add(key+".inCluster", "takes the place of kubeconfig; set one of them")
	case c.ServiceAccountDir != "" && !c.InCluster:
		f.add(key+".serviceAccountDir", "has no effect without inCluster: true")
	}
	if c.Handoff != Impersonate && c.Handoff != RequestHeader {
		f.add(key+".handoff", "is %q; it must be %s or %s", c.Handoff, Impersonate, RequestHeader)
	}
	f.pair(key+".frontProxy", c.FrontProxy.CertFile, c.FrontProxy.KeyFile)
	if c.Handoff == Impersonate && c.FrontProxy.CertFile != "" {
		f.add(key+".frontProxy", "has no effect without handoff: %s", RequestHeader)
	}
	modes := c.Authorization.Modes
	for i, mode := range modes {
		if !slices.Contains([]authz.Mode{authz.Node, authz.RBAC, authz.Upstream}, mode) || slices.Contains(modes[:i], mode) {
			f.add(key+".authorization.modes", "%q is unknown or repeated; the modes are Node, RBAC and Upstream", mode)
		}
	}
	if !slices.Contains(modes, authz.RBAC) && !slices.Contains(modes, authz.Upstream) {
		f.add(key+".authorization.modes", "needs RBAC or Upstream, or no user could be let through")
	}
	hosts := c.EndpointHosts()
	for i, endpoint := range c.Endpoints {
		if at := fmt.Sprintf("%s.endpoints[%d]", key, i); f.origin(at, endpoint, "https") != nil && slices.Contains(hosts[:i], hosts[i]) {
			f.add(at, "is there twice")
		}
	}
	for _, fault := range selector.ValidateLabels(field.NewPath(key, "labels"), c.Labels) {
		*f = append(*f, fault)
	}
	f.files(key+".clientCAFiles", c.ClientCAFiles)
	f.components(key, c.Components)
}
