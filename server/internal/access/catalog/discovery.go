package catalog

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"time"

	discoveryv2 "k8s.io/api/apidiscovery/v2"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/version"

	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/policy/component"
	"github.com/gatehouse/gatehouse/internal/sleep"
)

// Component is what the client that is given to Follow must be allowed. Health checks share it.
func Component() component.Component {
	return component.Component{
		Name:  "catalog",
		Rules: []rbacv1.PolicyRule{{Verbs: []string{"get"}, NonResourceURLs: []string{"/api", "/apis", "/readyz"}}},
	}
}

// Follow reads a cluster's discovery until the context ends. tried is called after each attempt. The client must also
// send a request for /version, which Kubernetes allows everyone.
func (c *Catalog) Follow(ctx context.Context, client component.Client, tried func()) {
	for ctx.Err() == nil {
		pause := time.Minute
		if err := c.Read(ctx, client); err != nil {
			pause = 2 * time.Second
		}
		var info version.Info
		if _, err := get(ctx, client, "/version", "", &info); err == nil {
			c.version.Store(new(identity.Printable(identity.Excerpt(info.GitVersion, 64))))
		}
		tried()
		sleep.For(ctx, pause)
	}
}

// Version is the cluster's version of Kubernetes, or empty.
func (c *Catalog) Version() string {
	if known := c.version.Load(); known != nil {
		return *known
	}
	return ""
}

// Read reads a cluster's discovery once, unless that is unchanged.
func (c *Catalog) Read(ctx context.Context, client component.Client) error {
	var documents [2]discoveryv2.APIGroupDiscoveryList
	tags, paths := c.tags, [2]string{"/api", "/apis"}
	// If only one of them has changed, the other is needed again too.
	for _, known := range [][2]string{c.tags, {}} {
		unchanged := 0
		for i, path := range paths {
			var err error
			if tags[i], err = get(ctx, client, path, known[i], &documents[i]); err != nil {
				return err
			}
			if known[i] != "" && tags[i] == known[i] {
				unchanged++
			}
		}
		if unchanged == len(paths) {
			return nil
		} else if unchanged == 0 {
			break
		}
	}
	c.tags = tags
	c.Set(append(resourcesOf(&documents[0]), resourcesOf(&documents[1])...))
	return nil
}

// get returns a document's ETag, and decodes the document unless it still has the known one.
func get[T any](ctx context.Context, client component.Client, path, known string, into *T) (tag string, _ error) {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, client.Server+path, nil)
	if err != nil {
		return "", err
	}
	const aggregated = "application/json;g=apidiscovery.k8s.io;as=APIGroupDiscoveryList;v="
	request.Header.Set("Accept", aggregated+"v2,"+aggregated+"v2beta1")
	if known != "" {
		request.Header.Set("If-None-Match", known)
	}
	res, err := client.HTTP.Do(request)
	if err != nil {
		return "", err
	}
	defer func() { _ = res.Body.Close() }()
	switch text, err := io.ReadAll(res.Body); {
	case err != nil:
		return "", err
	case res.StatusCode == http.StatusNotModified && known != "":
		return known, nil
	case res.StatusCode != http.StatusOK:
		return "", fmt.Errorf("%s answered %d", path, res.StatusCode)
	default:
		*into = *new(T)
		return res.Header.Get("ETag"), json.Unmarshal(text, into)
	}
}

func resourcesOf(groups *discoveryv2.APIGroupDiscoveryList) (resources []Resource) {
	for _, group := range groups.Items {
		for _, version := range group.Versions {
			for _, r := range version.Resources {
				resource := Resource{
					Group:      group.Name,
					Name:       r.Resource,
					Namespaced: r.Scope != discoveryv2.ScopeCluster,
					Aliases:    append(r.ShortNames, r.SingularResource),
					Verbs:      r.Verbs,
				}
				if r.ResponseKind != nil {
					resource.Kind = r.ResponseKind.Kind
				}
				resources = append(resources, resource)
				for _, sub := range r.Subresources {
					resource.Subresource, resource.Verbs = sub.Subresource, sub.Verbs
					resources = append(resources, resource)
				}
			}
		}
	}
	return resources
}
