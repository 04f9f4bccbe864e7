package pkiplan

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/gatehouse/gatehouse/internal/files/timespan"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/pki"
)

// completion fills in a declaration, and collects what is wrong with it.
type completion struct {
	spec   *Spec
	folder string
	faults []error
	// files holds who writes each path.
	files map[string]string
}

func (c *completion) fault(key, format string, args ...any) {
	c.faults = append(c.faults, fmt.Errorf("%s: %s", key, fmt.Sprintf(format, args...)))
}

func (c *completion) resolve(base, path string) string {
	if filepath.IsAbs(path) {
		return filepath.Clean(path)
	}
	return filepath.Join(base, path)
}

// Complete expands the presets, fills in defaults, makes paths absolute from a folder, brings
// values into their normal form, and reports every fault.
func (s *Spec) Complete(folder string) (err error) {
	c := &completion{spec: s, files: map[string]string{}}
	if c.folder, err = filepath.Abs(folder); err != nil {
		return err
	}
	if s.APIVersion != "" && s.APIVersion != "gatehouse.auth/v1" || s.Kind != "" && s.Kind != "PKI" {
		return fmt.Errorf("it is a %q of %q, and must be a PKI of gatehouse.auth/v1", s.Kind, s.APIVersion)
	}
	s.Dir = c.resolve(c.folder, cmp.Or(s.Dir, "pki"))
	if s.Presets.Kubernetes != nil {
		c.expand(s.Presets.Kubernetes)
	}
	if len(s.Authorities) == 0 {
		c.fault("authorities", "is missing; a declaration needs at least one CA")
	}
	for i := range s.Authorities {
		c.authority(&s.Authorities[i], s.Authorities[:i])
	}
	for i := range s.Servers {
		c.server(&s.Servers[i])
	}
	for i := range s.Clients {
		c.client(&s.Clients[i])
	}
	return errors.Join(c.faults...)
}

func (a *Authority) key() string { return fmt.Sprintf("authority %q", a.Name) }
func (s *Server) key() string    { return fmt.Sprintf("server %q", s.Name) }
func (c *Client) key() string    { return fmt.Sprintf("client %q", c.Name) }

func (c *completion) place(key string, p *Place) {
	p.Dir = c.resolve(c.spec.Dir, p.Dir)
	switch {
	case p.Owner == "" && p.CreateOwner:
		c.fault(key, "createOwner needs an owner")
	case p.Owner != "" && !regexp.MustCompile(`^[a-z_][a-z0-9_.-]{0,31}$`).MatchString(p.Owner):
		c.fault(key, "owner: %q is not a system user's name", p.Owner)
	}
	for _, role := range p.HostRoles {
		if len(validation.IsDNS1123Label(role)) > 0 {
			c.fault(key, `hostRoles: %q must consist of lower-case letters, digits and "-"`, role)
		}
	}
}

func (c *completion) claim(key string, paths ...string) {
	for _, path := range paths {
		if other, taken := c.files[path]; taken {
			c.fault(key, "%s is also the file of %s; give one of them another name or dir", path, other)
			return
		}
		c.files[path] = key
	}
}

func (c *completion) item(key string, i *Item, lifetime timespan.Span) {
	if len(validation.IsDNS1123Label(i.Name)) > 0 {
		c.fault(key, `name: must consist of lower-case letters, digits and "-"`)
	}
	c.place(key, &i.Place)
	if i.KeyType != "" && !slices.Contains(pki.KeyTypes(), i.KeyType) {
		c.fault(key, "keyType: %q is unknown or too weak; the types are %s", i.KeyType, strings.Join(pki.KeyTypes(), ", "))
	}
	i.Lifetime = cmp.Or(i.Lifetime, lifetime)
	if life, err := timespan.Parse(string(i.Lifetime)); err != nil {
		c.fault(key, "lifetime: %v", err)
	} else if life < time.Minute {
		c.fault(key, "lifetime: must be at least 1m")
	}
}

func (c *completion) authority(a *Authority, earlier []Authority) {
	key := a.key()
	if slices.ContainsFunc(earlier, func(other Authority) bool { return other.Name == a.Name }) {
		c.fault(key, "name: is used twice")
	}
	switch brought := a.CertFile != ""; {
	case !brought && a.KeyFile != "":
		c.fault(key, "keyFile: needs a certFile")
	case brought && (a.CommonName+a.Rotation+a.KeyType+string(a.Lifetime)+a.Dir+a.Owner != ""):
		c.fault(key, "a CA that is brought is left as it is, so it takes only certFile, keyFile, hostRoles and copies")
	case !slices.Contains([]string{"", prepare, switched, finish}, a.Rotation):
		c.fault(key, "rotation: is %q; its steps are %s, %s and %s", a.Rotation, prepare, switched, finish)
	case a.CommonName != "" && identity.CheckText(a.CommonName) != nil:
		c.fault(key, "commonName: %v", identity.CheckText(a.CommonName))
	}
	c.item(key, &a.Item, "3650d")
	if a.CertFile == "" {
		c.claim(key, a.file(".crt"), a.file(".key"))
	}
	for _, path := range []*string{&a.CertFile, &a.KeyFile} {
		if *path != "" {
			*path = c.resolve(c.folder, *path)
			// Two brought ones may share a bundle.
			if other, taken := c.files[*path]; taken && !strings.HasPrefix(other, "the brought") {
				c.claim(key, *path)
			}
			c.files[*path] = "the brought " + key
		}
	}
	for i := range a.Copies {
		copied := Item{Name: a.Name}
		c.place(key+", copy", &a.Copies[i])
		copied.Place = a.Copies[i]
		c.claim("a copy of "+key, copied.file(".crt"), copied.file(".key"))
	}
}

// signedBy fills in the only authority.
func (c *completion) signedBy(key, field string, name *string) {
	var names []string
	for _, a := range c.spec.Authorities {
		names = append(names, a.Name)
	}
	if *name == "" && len(names) == 1 {
		*name = names[0]
	}
	if !slices.Contains(names, *name) {
		c.fault(key, "%s: %q is not among the authorities %q", field, *name, names)
	}
}

func (c *completion) leaf(key string, i *Item, authority *string) {
	c.item(key, i, "365d")
	c.claim(key, i.file(".crt"), i.file(".key"))
	c.signedBy(key, "authority", authority)
	// An API server lets whatever this CA signs name anyone.
	if preset := c.spec.Presets.Kubernetes; preset != nil && *authority == preset.FrontProxyAuthority && i.Name != frontProxyClient {
		c.fault(key, "authority: %q is the front proxy's, which must sign nothing else", *authority)
	}
}

func (c *completion) server(s *Server) {
	c.leaf(s.key(), &s.Item, &s.Authority)
	if len(s.Hosts) == 0 {
		c.fault(s.key(), "hosts: is missing; list the names and addresses that clients use")
	}
	s.Hosts = normalHosts(s.Hosts)
	for _, host := range s.Hosts {
		if addr, err := netip.ParseAddr(host); (err != nil || addr.Zone() != "") && !pki.IsHostName(strings.TrimPrefix(host, "*.")) {
			c.fault(s.key(), "hosts: %q is not an IP address or a host name, without a scheme or a port", host)
		}
	}
}

func normalHosts(hosts []string) []string {
	normal := make([]string, len(hosts))
	for i, host := range hosts {
		normal[i] = strings.ToLower(strings.TrimSuffix(host, "."))
		if addr, err := netip.ParseAddr(strings.Trim(host, "[]")); err == nil {
			normal[i] = addr.Unmap().String()
		}
	}
	return asSet(normal)
}

func asSet(values []string) []string { return slices.Compact(slices.Sorted(slices.Values(values))) }

func (c *completion) client(client *Client) {
	key := client.key()
	c.leaf(key, &client.Item, &client.Authority)
	client.User, client.Groups = cmp.Or(client.User, client.Name), asSet(client.Groups)
	for _, name := range append([]string{client.User}, client.Groups...) {
		if err := identity.CheckSystemName(name); err != nil {
			c.fault(key, "the user or group %q %v", name, err)
		}
	}
	k := client.Kubeconfig
	if k == nil {
		return
	}
	c.claim(key, client.file(".kubeconfig"))
	// The value is not repeated, since a wrong one may hold a password.
	k.Server = strings.TrimSuffix(k.Server, "/")
	if u, err := url.Parse(k.Server); err != nil || u.Scheme != "https" || u.Hostname() == "" ||
		u.User != nil || strings.ContainsAny(k.Server, "?# ") {
		c.fault(key, "kubeconfig.server: must have the form https://HOST[:PORT][/PATH]")
	}
	switch {
	case k.CAFile != "" && k.Trust != "":
		c.fault(key, "kubeconfig: set trust or caFile, not both")
	case k.CAFile != "":
		k.CAFile = c.resolve(c.folder, k.CAFile)
	default:
		k.Trust = cmp.Or(k.Trust, client.Authority)
		c.signedBy(key, "kubeconfig.trust", &k.Trust)
	}
}
