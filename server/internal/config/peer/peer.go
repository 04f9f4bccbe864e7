// Package peer reads the kubeconfig of a server that the gateway sends to.
//
// It trusts that file. What it returns is verified HTTPS to the one server that the
// file named at the start, and follows no redirect. Only on request may that be plain HTTP on loopback.
package peer

import (
	"errors"
	"fmt"
	"maps"
	"net"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/gatehouse/gatehouse/internal/files/kubeconfig"
	"github.com/gatehouse/gatehouse/internal/files/textfile"
	"github.com/gatehouse/gatehouse/internal/localhost"
)

// Source is a kubeconfig. It holds on to the context and the server that it found
// first: `kubectl config use-context` on that file must not send one cluster's traffic
// to another.
type Source struct {
	Path string
	// InCluster makes Path the folder of a pod's service account instead.
	InCluster bool
	// LoopbackHTTP also admits a server on loopback without TLS, such as a sidecar.
	LoopbackHTTP bool

	context string
	server  string
}

// ComponentPrefix begins the name of a component's context.
const ComponentPrefix = "gatehouse:"

// Context names the one that it holds on to, once it has been loaded.
func (s *Source) Context() string { return s.context }

// Prefer has the first Load take a context, if the file has it.
func (s *Source) Prefer(context string) { s.context = context }

// read returns the whole file, with the context to use as its current one.
func (s *Source) read() (*clientcmdapi.Config, error) {
	if s.InCluster {
		return s.ofPod()
	}
	text, err := textfile.Read(s.Path)
	if err != nil {
		return nil, fmt.Errorf("%w; name a kubeconfig that the gateway's user can read", err)
	}
	config, err := kubeconfig.Decode(text)
	if err != nil {
		return nil, fmt.Errorf("%s is not a kubeconfig: %w; `kubectl config view --minify --flatten` prints one", s.Path, err)
	}
	if config.Contexts[s.context] != nil {
		config.CurrentContext = s.context
	}
	if err := clientcmdapi.MinifyConfig(config.DeepCopy()); err != nil {
		return nil, fmt.Errorf("%s: %w; choose a context with `kubectl config use-context`", s.Path, err)
	}
	return config, clientcmd.ResolveConfigPaths(config, filepath.Dir(s.Path))
}

func (s *Source) ofPod() (*clientcmdapi.Config, error) {
	host, port := os.Getenv("KUBERNETES_SERVICE_HOST"), os.Getenv("KUBERNETES_SERVICE_PORT")
	if host == "" || port == "" {
		return nil, errors.New("this is no pod: KUBERNETES_SERVICE_HOST and KUBERNETES_SERVICE_PORT are not set; name a kubeconfig instead")
	}
	const name = "pod"
	config := clientcmdapi.NewConfig()
	config.Clusters[name] = &clientcmdapi.Cluster{
		Server:               "https://" + net.JoinHostPort(host, port),
		CertificateAuthority: filepath.Join(s.Path, "ca.crt"),
	}
	config.AuthInfos[name] = &clientcmdapi.AuthInfo{TokenFile: filepath.Join(s.Path, "token")}
	config.Contexts[name], config.CurrentContext = &clientcmdapi.Context{Cluster: name, AuthInfo: name}, name
	return config, nil
}

// Files returns the kubeconfig and the files that the contexts in use refer to.
func (s *Source) Files() []string {
	files := []string{s.Path}
	config, err := s.read()
	if err != nil {
		return files
	}
	for _, name := range slices.Sorted(maps.Keys(config.Contexts)) {
		cluster, user := config.Clusters[config.Contexts[name].Cluster], config.AuthInfos[config.Contexts[name].AuthInfo]
		if name != config.CurrentContext && !strings.HasPrefix(name, ComponentPrefix) {
			continue
		}
		if cluster != nil {
			files = append(files, cluster.CertificateAuthority)
		}
		if user != nil {
			files = append(files, user.ClientCertificate, user.ClientKey, user.TokenFile)
		}
	}
	return files
}

// Components returns the components' contexts, by component. Load must have come first.
func (s *Source) Components() (map[string]*rest.Config, error) {
	config, err := s.read()
	if err != nil {
		return nil, err
	}
	found := map[string]*rest.Config{}
	for context := range config.Contexts {
		if name, ok := strings.CutPrefix(context, ComponentPrefix); ok {
			config.CurrentContext = context
			if _, found[name], err = s.resolve(config); err != nil {
				return nil, fmt.Errorf("the context %q: %w", context, err)
			}
		}
	}
	return found, nil
}

// Load returns the server's address, without a final slash, and how to reach it.
func (s *Source) Load() (*url.URL, *rest.Config, error) {
	config, err := s.read()
	if err != nil {
		return nil, nil, err
	}
	server, client, err := s.resolve(config)
	if err != nil {
		return nil, nil, fmt.Errorf("%s: %w", s.Path, err)
	}
	s.context, s.server = config.CurrentContext, server.String()
	return server, client, nil
}

func (s *Source) resolve(config *clientcmdapi.Config) (*url.URL, *rest.Config, error) {
	client, err := clientcmd.NewNonInteractiveClientConfig(*config, "", &clientcmd.ConfigOverrides{}, nil).ClientConfig()
	if err != nil {
		return nil, nil, err
	}
	server, err := url.Parse(strings.TrimSuffix(client.Host, "/"))
	local := err == nil && s.LoopbackHTTP && server.Scheme == "http" && localhost.Is(server.Hostname())
	switch {
	case err != nil || server.Scheme != "https" && !local || server.Host == "" || server.User != nil || server.RawQuery != "":
		return nil, nil, errors.New("its server must have the form https://HOST[:PORT][/PATH]")
	case s.server != "" && server.String() != s.server:
		return nil, nil, errors.New("its server is not the one that was read first; a change needs a restart")
	case client.Insecure:
		return nil, nil, errors.New("it sets insecure-skip-tls-verify, and the gateway sends only to a verified server; " +
			"set certificate-authority instead")
	case client.Impersonate.UserName != "" || len(client.Impersonate.Groups) > 0 ||
		client.Impersonate.UID != "" || len(client.Impersonate.Extra) > 0:
		return nil, nil, errors.New(`its user impersonates someone, which would replace the caller; take out "as" and its like`)
	}
	if client.ExecProvider != nil {
		client.ExecProvider.StdinUnavailable = true
	}
	// Read now, so that a file that breaks later cannot break what is built from this.
	if err := rest.LoadTLSFiles(client); err != nil {
		return nil, nil, err
	}
	if len(client.CAData) == 0 && client.CAFile != "" || len(client.CertData) == 0 && client.CertFile != "" {
		// An empty CA file would otherwise mean the system's roots.
		return nil, nil, errors.New("a certificate file that it names is empty")
	}
	return server, client, nil
}

// Client returns a client that follows no redirect.
func Client(transport http.RoundTripper) *http.Client {
	return &http.Client{Transport: transport, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
}
