package cluster

import (
	"errors"
	"fmt"
	"net/url"
	"path/filepath"
	"strings"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/gatehouse/gatehouse/internal/textfile"
)

// source is a cluster's kubeconfig. It holds on to the context and the server that
// it found first: `kubectl config use-context` on that file must not send one
// cluster's traffic to another.
type source struct {
	path    string
	context string
	server  string
}

func (s *source) read() (*clientcmdapi.Config, error) {
	text, err := textfile.Read(s.path)
	if err != nil {
		return nil, fmt.Errorf("%w; name a kubeconfig that the gateway's user can read", err)
	}
	config, err := clientcmd.Load(text)
	if err != nil {
		return nil, fmt.Errorf("%s is not a kubeconfig: %w; `kubectl config view --minify --flatten` prints one", s.path, err)
	}
	if config.Contexts[s.context] != nil {
		config.CurrentContext = s.context
	}
	if err := clientcmdapi.MinifyConfig(config); err != nil {
		return nil, fmt.Errorf("%s: %w; choose a context with `kubectl config use-context`", s.path, err)
	}
	return config, clientcmd.ResolveConfigPaths(config, filepath.Dir(s.path))
}

// files returns the kubeconfig and the certificates that it refers to. client-go
// itself follows a token file and a credential plugin.
func (s *source) files() []string {
	files := []string{s.path}
	if config, err := s.read(); err == nil {
		for _, cluster := range config.Clusters {
			files = append(files, cluster.CertificateAuthority)
		}
		for _, user := range config.AuthInfos {
			files = append(files, user.ClientCertificate, user.ClientKey, user.TokenFile)
		}
	}
	return files
}

func (s *source) load() (*upstream, error) {
	config, err := s.read()
	if err != nil {
		return nil, err
	}
	u, err := s.connect(config)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", s.path, err)
	}
	s.context, s.server = config.CurrentContext, u.server.String()
	return u, nil
}

func (s *source) connect(config *clientcmdapi.Config) (*upstream, error) {
	client, err := clientcmd.NewNonInteractiveClientConfig(*config, "", &clientcmd.ConfigOverrides{}, nil).ClientConfig()
	if err != nil {
		return nil, err
	}
	server, err := url.Parse(strings.TrimSuffix(client.Host, "/"))
	switch {
	case err != nil || server.Scheme != "https" || server.Host == "" || server.User != nil || server.RawQuery != "":
		return nil, errors.New("its server must have the form https://HOST[:PORT][/PATH]")
	case s.server != "" && server.String() != s.server:
		return nil, fmt.Errorf("its server changed from %s to %s, which takes a restart", s.server, server)
	case client.Insecure:
		return nil, errors.New("it sets insecure-skip-tls-verify, and the gateway sends identities only to a verified server; " +
			"set certificate-authority instead")
	case client.Impersonate.UserName != "" || len(client.Impersonate.Groups) > 0 || client.Impersonate.UID != "" || len(client.Impersonate.Extra) > 0:
		return nil, errors.New(`its user impersonates someone, which would replace the caller; take out "as" and its like`)
	case !hasCredential(client):
		return nil, errors.New("its current context has no credential; give it a user that may impersonate, and list and watch RBAC")
	}
	if client.ExecProvider != nil {
		client.ExecProvider.StdinUnavailable = true
	}
	// Read now, so that a file that breaks later cannot break this upstream.
	if err := rest.LoadTLSFiles(client); err != nil {
		return nil, err
	}
	return newUpstream(server, client)
}

func hasCredential(c *rest.Config) bool {
	return c.BearerToken != "" || c.BearerTokenFile != "" || c.CertFile != "" || len(c.CertData) > 0 ||
		c.Username != "" || c.ExecProvider != nil || c.AuthProvider != nil
}
