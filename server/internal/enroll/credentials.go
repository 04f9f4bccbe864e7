package enroll

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/gatehouse/gatehouse/internal/atomicfile"
	"github.com/gatehouse/gatehouse/internal/textfile"
	"github.com/gatehouse/gatehouse/server/internal/cluster"
	"github.com/gatehouse/gatehouse/server/internal/peer"
	"github.com/gatehouse/gatehouse/server/internal/renewal"
)

// credentials is the kubeconfig with a context for each component.
type credentials struct {
	path string
	// earlier is nil if there is none yet.
	earlier *clientcmdapi.Config
}

func (c *credentials) namespace() string {
	if c.earlier == nil {
		return ""
	}
	return c.earlier.Contexts[c.earlier.CurrentContext].Namespace
}

// readEnrolled returns nil for a file that enrolling did not write.
func readEnrolled(path string) *clientcmdapi.Config {
	text, _ := textfile.Read(path)
	config, err := clientcmd.Load(text)
	if err != nil || config.Contexts[config.CurrentContext] == nil {
		return nil
	}
	for name := range config.Contexts {
		if !strings.HasPrefix(name, peer.ComponentPrefix) {
			return nil
		}
	}
	return config
}

// findCredentials never takes the file that the cluster has now, unless it is an enrolled one:
// that may be the administrator's own.
func (e *enrollment) findCredentials() (*credentials, error) {
	current := e.file.kubeconfigOf(e.Cluster)
	c := &credentials{path: current, earlier: readEnrolled(current)}
	if c.earlier == nil {
		c.path = filepath.Join(e.file.folder, e.Cluster+".components.kubeconfig")
		c.earlier = readEnrolled(c.path)
		if _, err := os.Lstat(c.path); c.earlier == nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, fmt.Errorf("%s is there already, and is no enrolled kubeconfig that can be read; move it away", c.path)
		}
	}
	for _, path := range []string{current, c.path} {
		if server, _, err := (&peer.Source{Path: path}).Load(); err == nil && server.String() != e.Server {
			return nil, fmt.Errorf("cluster %q is at %s, says %s, and this run is for %s; choose the right context with --context, "+
				"name another cluster with --cluster, or give the gateway's address for it with --server", e.Cluster, server, path, e.Server)
		}
	}
	return c, nil
}

func (e *enrollment) writeCredentials(ctx context.Context, members []cluster.Member) error {
	config := clientcmdapi.NewConfig()
	var err error
	if config.Clusters[e.Cluster], err = e.address(); err != nil {
		return err
	}
	for _, m := range members {
		name := peer.ComponentPrefix + m.Name
		user := &clientcmdapi.AuthInfo{}
		if earlier := e.credentials.earlier; earlier != nil && earlier.AuthInfos[name] != nil {
			user.Token = earlier.AuthInfos[name].Token
		}
		if err := e.refresh(ctx, accountOf(m.Name), user); err != nil {
			return err
		}
		config.AuthInfos[name], config.Contexts[name] = user, &clientcmdapi.Context{Cluster: e.Cluster, AuthInfo: name, Namespace: e.Namespace}
		config.CurrentContext = cmp.Or(config.CurrentContext, name)
	}
	text, err := clientcmd.Write(*config)
	if old, _ := os.ReadFile(e.credentials.path); err != nil || bytes.Equal(old, text) {
		return err
	}
	return e.step("write "+e.credentials.path, func() error { return atomicfile.Write(e.credentials.path, text, 0o600) })
}

// address is how the administrator reaches and verifies the server, without who they are.
func (e *enrollment) address() (*clientcmdapi.Cluster, error) {
	admin := rest.AnonymousClientConfig(e.Admin)
	if err := rest.LoadTLSFiles(admin); err != nil {
		return nil, err
	}
	address := &clientcmdapi.Cluster{Server: e.Server, CertificateAuthorityData: admin.CAData}
	if e.Server != strings.TrimSuffix(admin.Host, "/") {
		return address, nil // The rest is the way to the administrator's address.
	}
	if address.TLSServerName = admin.ServerName; admin.Proxy != nil {
		if proxy, err := admin.Proxy(&http.Request{}); err == nil && proxy != nil {
			address.ProxyURL = proxy.String()
		}
	}
	return address, nil
}

// refresh keeps a token that the cluster accepts and that has most of its life before it.
func (e *enrollment) refresh(ctx context.Context, account string, user *clientcmdapi.AuthInfo) error {
	life := cmp.Or(e.TokenTTL, defaultLife)
	if token := renewal.New(user.Token); token != nil && token.Namespace == e.Namespace && token.Account == account {
		life = cmp.Or(e.TokenTTL, token.Life)
		review, err := e.typed.AuthenticationV1().TokenReviews().
			Create(ctx, &authenticationv1.TokenReview{Spec: authenticationv1.TokenReviewSpec{Token: user.Token}}, metav1.CreateOptions{})
		if err == nil && review.Status.Authenticated && time.Until(token.Expires()) > token.Life/2 && life == token.Life && !e.madeAnew[account] {
			return nil
		}
	}
	return e.step("issue a token for "+e.Namespace+"/"+account, func() (err error) {
		user.Token, err = renewal.Request(ctx, e.typed.CoreV1(), e.Namespace, account, life)
		return err
	})
}
