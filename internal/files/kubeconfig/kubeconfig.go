// Package kubeconfig builds the kubeconfigs that the gateway hands out.
//
// Each is a template, which says where the gateway is and holds no secret, plus
// one credential. So the server, `admin kubeconfig` and the client commands all
// produce the same contexts. The package trusts the template's source.
package kubeconfig

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/gatehouse/gatehouse/internal/files/textfile"
	"github.com/gatehouse/gatehouse/internal/routes"
)

// Template returns a kubeconfig without a credential: one context for each
// cluster, the first current, and one for the own API. With no CA, clients use
// the system's roots.
func Template(externalURL string, caPEM []byte, clusters []string, marking Marking) ([]byte, error) {
	config := clientcmdapi.NewConfig()
	for _, name := range slices.Concat(clusters, []string{routes.OwnAPIName}) {
		config.Clusters[name] = marking.Entry(externalURL, name)
		config.Clusters[name].CertificateAuthorityData = caPEM
		config.Contexts[name] = &clientcmdapi.Context{Cluster: name}
		config.CurrentContext = cmp.Or(config.CurrentContext, name)
	}
	return clientcmd.Write(*config)
}

// WithCredential completes a template with one user, for some clusters or by default all.
func WithCredential(template []byte, name string, credential *clientcmdapi.AuthInfo, clusters ...string) ([]byte, error) {
	config, err := clientcmd.Load(template)
	if err != nil {
		return nil, fmt.Errorf("reading the kubeconfig template: %w", err)
	}
	if config.Contexts[routes.OwnAPIName] == nil {
		return nil, errors.New("the kubeconfig template has no context for the gateway")
	}
	config.AuthInfos = map[string]*clientcmdapi.AuthInfo{name: credential}
	for cluster, context := range config.Contexts {
		context.AuthInfo = name
		if len(clusters) > 0 && cluster != routes.OwnAPIName && !slices.Contains(clusters, cluster) {
			delete(config.Contexts, cluster)
			delete(config.Clusters, cluster)
		}
	}
	if len(clusters) > 0 {
		config.CurrentContext = clusters[0]
	}
	return clientcmd.Write(*config)
}

// OwnAPI returns the address of the own API, given that of any of the gateway's
// contexts.
func OwnAPI(server string) (string, error) {
	if !strings.Contains(server, "://") {
		server = "https://" + server
	}
	u, err := url.Parse(server)
	if err != nil {
		return "", err
	}
	return (&url.URL{Scheme: u.Scheme, Host: PlainHost(u.Host), Path: routes.OwnAPI}).String(), nil
}

// ClusterOf returns the context's name that a server's path stands for, or "".
func ClusterOf(server string) string {
	u, err := url.Parse(strings.TrimSuffix(server, "/"))
	if err != nil {
		return ""
	}
	if name, ok := strings.CutPrefix(u.Path, routes.Clusters+"/"); ok {
		return name
	}
	if u.Path == routes.OwnAPI {
		return routes.OwnAPIName
	}
	return ""
}

// MarksServerNames reports whether a template's contexts are marked InServerName.
func MarksServerNames(template []byte) bool {
	config, err := clientcmd.Load(template)
	return err == nil && config.Clusters[routes.OwnAPIName] != nil && IsServerName(config.Clusters[routes.OwnAPIName].TLSServerName)
}

// Decode reads a kubeconfig that someone else may have written.
func Decode(text []byte) (*clientcmdapi.Config, error) {
	if err := textfile.CheckAliases(text); err != nil {
		return nil, err
	}
	return clientcmd.Load(text)
}
