package config

import (
	"fmt"
	"net/url"
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/policy/rbaccheck"
)

// Component is a further client of a cluster. Under the name of one of the gateway's own, it
// replaces that one's rules or credential.
type Component struct {
	Name       string              `json:"name"`
	Rules      []rbacv1.PolicyRule `json:"rules"`
	Namespaces []string            `json:"namespaces"`
	Kubeconfig string              `json:"kubeconfig"`
}

// Service is an HTTP API at a URL, or without one a cluster as one of its components sees it.
type Service struct {
	Name               string              `json:"name"`
	URL                string              `json:"url"`
	CAFile             string              `json:"caFile"`
	ResourceAttributes *ResourceAttributes `json:"resourceAttributes"`
	Cluster            string              `json:"cluster"`
	Component          string              `json:"component"`
}

// ResourceAttributes is what a service's requests are authorized as, in place of their path.
type ResourceAttributes struct {
	APIGroup    string `json:"apiGroup"`
	Resource    string `json:"resource"`
	Subresource string `json:"subresource"`
	Namespace   string `json:"namespace"`
	Name        string `json:"name"`
}

// ComponentOf returns the component that a service names, or nil.
func (c *Config) ComponentOf(s Service) *Component {
	for _, cluster := range c.Clusters {
		at := slices.IndexFunc(cluster.Components, func(declared Component) bool { return declared.Name == s.Component })
		if cluster.Name == s.Cluster && at >= 0 {
			return &cluster.Components[at]
		}
	}
	return nil
}

// label checks a name that becomes part of a path and of Kubernetes objects' names.
func (f *faults) label(key, name string, taken []string) {
	if len(validation.IsDNS1123Label(name)) > 0 {
		f.add(key, `%q must consist of lower-case letters, digits and "-"`, name)
	} else if slices.Contains(taken, name) {
		f.add(key, "%q is used twice", name)
	}
}

func (f *faults) components(cluster string, components []Component) {
	var names []string
	for i, c := range components {
		key := fmt.Sprintf("%s.components[%d]", cluster, i)
		f.label(key+".name", c.Name, names)
		names = append(names, c.Name)
		if len(c.Rules) == 0 && (c.Kubeconfig == "" || len(c.Namespaces) > 0) {
			f.add(key+".rules", "is missing; a component can do only what it declares")
		}
		for _, fault := range rbaccheck.Rules(field.NewPath(key, "rules"), c.Rules, len(c.Namespaces) > 0) {
			*f = append(*f, fault)
		}
		for n, namespace := range c.Namespaces {
			f.label(fmt.Sprintf("%s.namespaces[%d]", key, n), namespace, c.Namespaces[:n])
		}
	}
}

func (f *faults) services(c *Config) {
	var names []string
	for i, s := range c.Services {
		key := fmt.Sprintf("services[%d]", i)
		f.label(key+".name", s.Name, names)
		names = append(names, s.Name)
		declared := c.ComponentOf(s)
		switch {
		case s.Component == "" && (s.URL == "" || s.Cluster != ""):
			f.add(key, "needs a url, or a cluster and one of its components, or all three")
		case s.Component != "" && !c.hasCluster(s.Cluster):
			f.add(key+".cluster", "%q is not among the clusters", s.Cluster)
		case s.Component != "" && declared == nil:
			f.add(key+".component", "the cluster %q declares no component %q", s.Cluster, s.Component)
		case s.URL != "":
			f.urlService(key, s, declared)
		case s.CAFile != "" || s.ResourceAttributes != nil:
			f.add(key, "caFile and resourceAttributes have no effect without a url")
		case len(declared.Rules) == 0:
			f.add(key+".component", "%q has no rules, so it could serve nothing", s.Component)
		}
	}
}

func (f *faults) urlService(key string, s Service, declared *Component) {
	// The value is not repeated, since a wrong one may hold a password.
	u, err := url.Parse(s.URL)
	if err != nil || u.User != nil || strings.ContainsAny(s.URL, "?# ") {
		f.add(key+".url", "must have the form http[s]://HOST[:PORT][/PATH]")
		return
	}
	if f.origin(key+".url", u.Scheme+"://"+u.Host, "https", "http") != nil && u.Scheme == "http" && (s.CAFile != "" || declared != nil) {
		f.add(key+".url", "is http, so no certificate would be used; use https")
	}
	if declared != nil && declared.Kubeconfig == "" {
		f.add(key+".component", "%q needs a kubeconfig of its own, with the client certificate for this service", s.Component)
	}
	if a := s.ResourceAttributes; a != nil {
		for _, value := range []string{a.APIGroup, a.Resource, a.Subresource, a.Namespace, a.Name} {
			if value != "" && (identity.CheckText(value) != nil || strings.ContainsAny(value, "*/{")) {
				f.add(key+".resourceAttributes", "%q must be one plain name", value)
			}
		}
		if a.Resource == "" {
			f.add(key+".resourceAttributes.resource", "is missing")
		}
	}
}
