package client

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/gatehouse/gatehouse/internal/files/kubeconfig"
	"github.com/gatehouse/gatehouse/internal/routes"
)

// Cluster is one of the gateway's, as the caller reaches it.
type Cluster struct {
	Name string
	Core coreclient.CoreV1Interface

	template Template
}

// ClusterClient returns the named cluster, or else the context's, or else the only one.
func (c *Client) ClusterClient(ctx context.Context, name string) (*Cluster, error) {
	template, err := c.Template(ctx)
	if err != nil {
		return nil, err
	}
	known, err := clientcmd.Load(template)
	if err != nil {
		return nil, err
	}
	delete(known.Contexts, routes.OwnAPIName)
	names := slices.Sorted(maps.Keys(known.Contexts))
	if name == "" && c.cluster != routes.OwnAPIName {
		name = c.cluster
	}
	if name == "" && len(names) == 1 {
		name = names[0]
	}
	if len(names) == 0 {
		return nil, errors.New("the gateway has no cluster; `gatehouse cluster enroll` adds one")
	}
	if !slices.Contains(names, name) {
		return nil, fmt.Errorf("the gateway's clusters are %q; choose one with --cluster", names)
	}
	config := rest.CopyConfig(c.config)
	config.Host = strings.TrimSuffix(config.Host, routes.OwnAPI) + routes.Clusters + "/" + name
	core, err := coreclient.NewForConfig(config)
	return &Cluster{name, core, template}, err
}

// Kubeconfig has this cluster's context alone, with one of the cluster's own tokens.
func (c *Cluster) Kubeconfig(user, token string) ([]byte, error) {
	text, err := kubeconfig.WithCredential(c.template, user, &clientcmdapi.AuthInfo{Token: token}, c.Name)
	if err != nil {
		return nil, err
	}
	config, err := clientcmd.Load(text)
	if err == nil {
		err = clientcmdapi.MinifyConfig(config)
	}
	if err != nil {
		return nil, err
	}
	return clientcmd.Write(*config)
}
