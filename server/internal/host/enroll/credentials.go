package enroll

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/gatehouse/gatehouse/internal/files/atomicfile"
	"github.com/gatehouse/gatehouse/internal/files/kubeconfig"
	"github.com/gatehouse/gatehouse/internal/files/textfile"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/server/internal/config/peer"
	"github.com/gatehouse/gatehouse/server/internal/destination/cluster"
	"github.com/gatehouse/gatehouse/server/internal/destination/cluster/renewal"
)

// recordKey names the extension that marks a kubeconfig as an enrollment's.
const recordKey = ownerLabel

// record is what a later run needs to know of the first.
type record struct {
	// ClusterUID is that of the namespace kube-system.
	ClusterUID types.UID `json:"clusterUID"`
	Namespace  string    `json:"namespace"`
	Server     string    `json:"server"`
	Replaced   entry     `json:"replaced"`
}

// credentials is the kubeconfig with a context for each component.
type credentials struct {
	path string
	// earlier is nil, and its record zero, if there is none yet.
	earlier *clientcmdapi.Config
	record
}

// readEnrolled finds nothing in a file that enrolling did not write.
func readEnrolled(path string) *credentials {
	c := &credentials{path: path}
	text, _ := textfile.Read(path)
	if config, err := kubeconfig.Decode(text); err == nil {
		if marker, ok := config.Extensions[recordKey].(*runtime.Unknown); ok && json.Unmarshal(marker.Raw, &c.record) == nil {
			c.earlier = config
		}
	}
	return c
}

// findCredentials never takes the file that the cluster has now, unless it is an enrolled one:
// that may be the administrator's own.
func (e *enrollment) findCredentials() (*credentials, error) {
	c := readEnrolled(e.file.kubeconfigOf(e.Cluster))
	if c.earlier != nil {
		return c, nil
	}
	c = readEnrolled(filepath.Join(e.file.folder, e.Cluster+".components.kubeconfig"))
	if _, err := os.Lstat(c.path); c.earlier == nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%s is there already, and is no enrolled kubeconfig that can be read; move it away", c.path)
	}
	if e.file.kubeconfigOf(e.Cluster) != c.path {
		c.Replaced = e.file.entryOf(e.Cluster)
	}
	return c, nil
}

// checkCluster keeps a wrong context from putting another cluster under this one's name.
func (e *enrollment) checkCluster(ctx context.Context) error {
	system, err := e.typed.CoreV1().Namespaces().Get(ctx, metav1.NamespaceSystem, metav1.GetOptions{})
	if err != nil && e.Undo {
		return fmt.Errorf("%w. If the cluster no longer exists, add --force to take it out of the configuration", unreadable(err))
	} else if err != nil {
		return unreadable(err)
	}
	const cure = "choose the right context with --context, or name another cluster with --cluster"
	c, current := e.credentials, e.file.kubeconfigOf(e.Cluster)
	if c.earlier != nil && c.ClusterUID != system.UID {
		return fmt.Errorf("%s is for another cluster than the one at %s; %s. If the cluster has been recreated, delete that file; "+
			"if it is gone, use --undo --force",
			c.path, e.Admin.Host, cure)
	}
	if server, _, err := (&peer.Source{Path: current}).Load(); current != c.path && err == nil && server.String() != e.Server {
		return fmt.Errorf("cluster %q is at %s, says %s, and this run is for %s; %s, or give the gateway's address for it with --server",
			e.Cluster, server, current, e.Server, cure)
	}
	c.ClusterUID, c.Namespace, c.Server = system.UID, e.Namespace, e.Server
	return nil
}

// remove deletes the tokens too, if the path is only a link to them.
func (c *credentials) remove() error {
	if target := atomicfile.Target(c.path); os.Remove(target) == nil {
		if _, err := os.Lstat(c.path); err != nil {
			return nil //nolint:nilerr // It was no link.
		}
	}
	return os.Remove(c.path)
}

// issueCredentials returns the kubeconfig, with the tokens that are still good and new ones for the rest.
func (e *enrollment) issueCredentials(ctx context.Context, members []cluster.Member) (*clientcmdapi.Config, error) {
	config := clientcmdapi.NewConfig()
	marker, err := json.Marshal(e.credentials.record)
	if err != nil {
		return nil, err
	}
	config.Extensions[recordKey] = &runtime.Unknown{Raw: marker, ContentType: runtime.ContentTypeJSON}
	if config.Clusters[e.Cluster], err = e.address(); err != nil {
		return nil, err
	}
	for _, m := range members {
		name := peer.ComponentPrefix + m.Name
		user := &clientcmdapi.AuthInfo{}
		if earlier := e.credentials.earlier; earlier != nil && earlier.AuthInfos[name] != nil {
			user.Token = earlier.AuthInfos[name].Token
		}
		if err := e.refresh(ctx, AccountOf(m.Name), user); err != nil {
			return nil, err
		}
		config.AuthInfos[name] = user
		config.Contexts[name] = &clientcmdapi.Context{Cluster: e.Cluster, AuthInfo: name, Namespace: e.Namespace}
		config.CurrentContext = cmp.Or(config.CurrentContext, name)
	}
	return config, nil
}

// establish issues the tokens, tries them, and writes them down.
func (e *enrollment) establish(ctx context.Context, members []cluster.Member) error {
	config, err := e.issueCredentials(ctx, members)
	if err != nil {
		return err
	}
	if e.DryRun {
		if slices.ContainsFunc(members, cluster.Member.ImpersonatesAdministrators) {
			e.Remark("If the cluster then refuses to impersonate system:masters, the real run also binds cluster-admin to the group " +
				identity.MastersStandIn + ".")
		}
		return e.writeCredentials(config)
	}
	tried, err := e.tryToken(ctx, config, members[0])
	if tried {
		err = e.keepAdministratorsIn(ctx, config, members)
	}
	// A kubeconfig that may work is kept. Without any, --undo would not know the accounts for its own.
	if err == nil || e.credentials.earlier == nil {
		err = errors.Join(err, e.writeCredentials(config))
	}
	if err == nil {
		e.remarkOnLife(config, members[0])
	}
	return err
}

func (e *enrollment) writeCredentials(config *clientcmdapi.Config) error {
	text, err := clientcmd.Write(*config)
	if old, _ := os.ReadFile(e.credentials.path); err != nil || bytes.Equal(old, text) {
		return err
	}
	return e.step("write "+e.credentials.path, func() error { return atomicfile.Write(atomicfile.Target(e.credentials.path), text, 0o600) })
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
	address.TLSServerName = admin.ServerName
	if admin.Proxy != nil {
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
		if err == nil && review.Status.Authenticated && time.Until(token.Expires()) > token.Life/2 &&
			life == token.Life && !e.justCreated[account] {
			return nil
		}
	}
	e.asked = life
	return e.step("issue a token for "+e.Namespace+"/"+account, func() (err error) {
		user.Token, err = renewal.Request(ctx, e.typed.CoreV1(), e.Namespace, account, life)
		return err
	})
}
