package kubeconfig

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"net"
	"net/http"
	"net/url"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/gatehouse/gatehouse/internal/routes"
)

// A context names its cluster in its server's path, and some clients drop that path: `kubectl proxy`, and
// `--raw` before kubectl 1.34. So a generated context also carries a mark, in one of the two things that such a
// client still sends. It is in the cluster entry and not in the credential, so it works with every credential,
// and a hand-written kubeconfig that borrows the credential has none. Like the path, a mark gives no right.
//
// Kubeconfigs outlive releases, so no mark's spelling may change.

// Marking says where a context carries its mark.
type Marking int

const (
	// InHost marks the spelling of the server's address, which leads to the same place and needs no other
	// certificate. A host name has the mark in its letters' case. An IP address has a zero before its port.
	InHost Marking = iota
	// InServerName marks tls-server-name, as in staging.gatehouse.localhost. A certificate must cover
	// ServerNames, and nothing on the way may choose by that name.
	InServerName
	// Unmarked leaves the path alone to name the cluster.
	Unmarked
)

const (
	// serverNameSuffix is never looked up. A CA with name constraints that may sign for localhost may sign for it too.
	serverNameSuffix = ".gatehouse.localhost"
	// ServerNames covers the clusters that are gone too, so that their contexts get a refusal and no TLS error.
	ServerNames = "*" + serverNameSuffix

	// flagLetters end a marked host name, one in lower case and then one in upper case, as nobody would type them.
	flagLetters = 2
	// minNamingLetters is how many a host name needs before its spellings are trusted to tell contexts apart.
	minNamingLetters = flagLetters + 7
)

// Entry returns the cluster entry of a context, without a CA. name is a cluster's or routes.OwnAPIName.
func (m Marking) Entry(gatewayURL, name string) *clientcmdapi.Cluster {
	path := routes.Clusters + "/" + name
	if name == routes.OwnAPIName {
		path = routes.OwnAPI
	}
	u, err := url.Parse(gatewayURL)
	switch {
	case err != nil || m == Unmarked:
		return &clientcmdapi.Cluster{Server: gatewayURL + path}
	case m == InServerName:
		return &clientcmdapi.Cluster{Server: gatewayURL + path, TLSServerName: serverName(name)}
	}
	host := strings.ToLower(u.Hostname())
	if len(lettersOf(host)) < flagLetters {
		return &clientcmdapi.Cluster{Server: "https://" + net.JoinHostPort(host, "0"+cmp.Or(u.Port(), "443")) + path}
	}
	// The handshake keeps the usual spelling, since some load balancers compare server names exactly.
	return &clientcmdapi.Cluster{Server: "https://" + spell(host, name) + u.Host[len(host):] + path, TLSServerName: host}
}

// serverName has one label for the context, since a wildcard covers no more.
func serverName(context string) string {
	if len(validation.IsDNS1123Label(context)) > 0 {
		sum := sha256.Sum256([]byte(context))
		context = hex.EncodeToString(sum[:16])
	}
	return context + serverNameSuffix
}

// spell writes a hash of a context's name, and then the flag, into the case of a host name's letters.
func spell(host, context string) string {
	const toUpper = 'a' - 'A'
	spelled, letters, sum := []byte(strings.ToLower(host)), lettersOf(host), sha256.Sum256([]byte(context))
	for bit, at := range letters[:min(len(letters)-flagLetters, 8*len(sum))] {
		if sum[bit/8]>>(bit%8)&1 == 1 {
			spelled[at] -= toUpper
		}
	}
	spelled[letters[len(letters)-1]] -= toUpper
	return string(spelled)
}

// lettersOf returns the positions of a host name's letters. An IP address has none, and nor has a name outside ASCII,
// which clients spell anew.
func lettersOf(host string) (positions []int) {
	for at, c := range []byte(host) {
		switch {
		case c == ':' || c > '~':
			return nil
		case isLower(c) || isUpper(c):
			positions = append(positions, at)
		}
	}
	return positions
}

func isLower(c byte) bool { return 'a' <= c && c <= 'z' }
func isUpper(c byte) bool { return 'A' <= c && c <= 'Z' }

func hasFlag(host string) bool {
	if strings.ToLower(host) == host {
		return false // The usual case, which allocates nothing.
	}
	letters := lettersOf(host)
	return len(letters) >= flagLetters && isLower(host[letters[len(letters)-2]]) && isUpper(host[letters[len(letters)-1]])
}

// Mark is what a request shows of the generated context that it came from. The zero Mark does not say which.
type Mark struct{ serverName, host string }

// MarkOf reports whether a request came from a generated context. forwardedHost is X-Forwarded-Host, where a load
// balancer that rewrites Host keeps the client's. It needs no trust, since any client may choose its cluster.
func MarkOf(r *http.Request, forwardedHost string) (_ Mark, marked bool) {
	if r.TLS != nil && IsServerName(r.TLS.ServerName) {
		return Mark{serverName: r.TLS.ServerName}, true
	}
	if mark, marked := markOfAddress(r.Host); marked {
		return mark, true
	}
	original, _, _ := strings.Cut(forwardedHost, ",")
	return markOfAddress(original)
}

func markOfAddress(address string) (_ Mark, marked bool) {
	u := url.URL{Host: address}
	switch host := u.Hostname(); {
	case strings.HasPrefix(u.Port(), "0"):
		return Mark{}, true
	case !hasFlag(host):
		return Mark{}, false
	case len(host) > validation.DNS1123SubdomainMaxLength || len(lettersOf(host)) < minNamingLetters:
		return Mark{}, true
	default:
		return Mark{host: host}, true
	}
}

// Fits reports whether this is the mark of the context of that name. Several names can have one mark.
func (m Mark) Fits(context string) bool {
	if m.host != "" {
		return m.host == spell(m.host, context)
	}
	return m.serverName == serverName(context)
}

// String returns the name that carried the mark.
func (m Mark) String() string { return m.serverName + m.host }

// IsServerName reports whether a tls-server-name is a mark.
func IsServerName(name string) bool { return strings.HasSuffix(name, serverNameSuffix) }

// PlainHost returns HOST or HOST:PORT without a mark.
func PlainHost(address string) string {
	address = strings.ToLower(address)
	if host, port, err := net.SplitHostPort(address); err == nil && len(port) > 1 {
		return net.JoinHostPort(host, strings.TrimPrefix(port, "0"))
	}
	return address
}

// Collide reports whether two contexts would get a mark that fits both.
func (m Marking) Collide(gatewayURL, one, other string) bool {
	_, address, _ := strings.Cut(m.Entry(gatewayURL, one).Server, "://")
	address, _, _ = strings.Cut(address, "/")
	mark, marked := markOfAddress(address)
	return marked && mark.Fits(other)
}
