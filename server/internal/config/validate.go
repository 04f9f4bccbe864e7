package config

import (
	"errors"
	"fmt"
	"net"
	"net/url"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/gatehouse/gatehouse/internal/files/timespan"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/localhost"
	"github.com/gatehouse/gatehouse/internal/pki"
)

// faults collects what is wrong, so that one run reports all of it.
type faults []error

func (f *faults) add(key, format string, args ...any) {
	*f = append(*f, fmt.Errorf("%s: %s", key, fmt.Sprintf(format, args...)))
}

func (c *Config) validate() error {
	f := &faults{}
	if c.APIVersion != apiVersion {
		f.add("apiVersion", "is %q; this version reads %s", c.APIVersion, apiVersion)
	}
	if c.Kind != kind {
		f.add("kind", "is %q; it must be %s", c.Kind, kind)
	}
	f.address("listen", c.Listen)
	if c.ReplicaAddress != "" {
		f.address("replicaAddress", c.ReplicaAddress)
	}
	if c.OpsListen != "" {
		f.address("opsListen", c.OpsListen)
	} else if c.Profiling {
		f.add("profiling", "has no effect without opsListen")
	}
	if c.ExternalURL != "" {
		f.origin("externalURL", c.ExternalURL, "https")
	}
	f.pair("tls", c.TLS.CertFile, c.TLS.KeyFile)
	f.connections(c)
	f.audit(c.Audit, c.History)
	f.storage(c.Storage)
	f.authentication(c.Authentication)
	f.groups("authorization.adminGroups", c.Authorization.AdminGroups)
	f.groups("authorization.auditorGroups", c.Authorization.AuditorGroups)
	f.clusters(c)
	f.services(c)
	for _, s := range c.sections() {
		s.validate(f, c)
	}
	return errors.Join(*f...)
}

func (f *faults) address(key, address string) {
	host, port, err := net.SplitHostPort(address)
	if _, portErr := strconv.ParseUint(port, 10, 16); err != nil || portErr != nil || host != "" && !isHost(host) {
		f.add(key, "%q is not a host and a port, such as 127.0.0.1:8443 or :8443", address)
	}
}

func isHost(host string) bool {
	return net.ParseIP(host) != nil || pki.IsHostName(strings.ToLower(host))
}

// origin checks a URL that is only a scheme, a host and perhaps a port. The value
// is not repeated, since a wrong one may hold a password.
func (f *faults) origin(key, text string, schemes ...string) *url.URL {
	u, err := url.Parse(text)
	if err == nil && u.Port() != "" {
		_, err = strconv.ParseUint(u.Port(), 10, 16)
	}
	if err != nil || !slices.Contains(schemes, u.Scheme) || !isHost(u.Hostname()) || text != u.Scheme+"://"+u.Host {
		f.add(key, "must have the form https://HOST or https://HOST:PORT, with nothing after it")
		return nil
	}
	return u
}

func (f *faults) pair(key, certFile, keyFile string) {
	if (certFile == "") != (keyFile == "") {
		f.add(key, "certFile and keyFile go together; set both or neither")
	}
}

func (f *faults) span(key string, s Span, least time.Duration) {
	if d, err := timespan.Parse(string(s)); err != nil {
		f.add(key, "%v", err)
	} else if d < least {
		f.add(key, "must be at least %s", least)
	}
}

func (f *faults) files(key string, paths []string) {
	if slices.Contains(paths, "") {
		f.add(key, "has an empty entry; each must name a file")
	}
}

func (f *faults) between(key string, value, least, most int) {
	if value < least || value > most {
		f.add(key, "must be between %d and %d", least, most)
	}
}

func (f *faults) connections(c *Config) {
	f.span("requestTimeout", c.RequestTimeout, 0)
	if delay, err := time.ParseDuration(string(c.ShutdownDelay)); err != nil || delay != 0 {
		f.span("shutdownDelay", c.ShutdownDelay, 0)
	}
	f.span("shutdownTimeout", c.ShutdownTimeout, 0)
	f.span("pingInterval", c.PingInterval, 100*time.Millisecond)
	f.span("limits.headerTimeout", c.Limits.HeaderTimeout, 100*time.Millisecond)
	f.between("limits.headerBytes", c.Limits.HeaderBytes, 4<<10, 16<<20)
	f.between("limits.http2Streams", c.Limits.HTTP2Streams, 1, 4000)
	if c.Limits.MemoryMiB != 0 {
		f.between("limits.memoryMiB", c.Limits.MemoryMiB, LeastMemoryMiB, 1<<20)
	}
	if c.Storage.QuotaMiB != 0 {
		f.between("storage.quotaMiB", c.Storage.QuotaMiB, 16, 1<<20)
	}
	f.between("limits.unauthenticatedConnections", c.Limits.UnauthenticatedConnections, 16, 1<<20)
	f.between("limits.unauthenticatedConnectionsPerAddress", c.Limits.UnauthenticatedConnectionsPerAddress, 1, 1<<20)
	f.between("limits.mirrorMiB", c.Limits.MirrorMiB, 1, 4096)
	f.callerLimits(c.Limits.Callers)
	for i, origin := range c.AllowedOrigins {
		f.origin(fmt.Sprintf("allowedOrigins[%d]", i), origin, "https", "http")
	}
	for _, address := range c.TrustedProxies.Addresses {
		if _, err := parseNetwork(address); err != nil {
			f.add("trustedProxies.addresses", "%q is not an IP address or a range such as 10.0.0.0/24", address)
		}
	}
	if c.TrustedProxies.ProxyProtocol && len(c.TrustedProxies.Addresses) == 0 {
		f.add("trustedProxies.proxyProtocol", "needs the proxies in trustedProxies.addresses")
	}
}

func (f *faults) audit(a Audit, history History) {
	// The history never delays a request, so it cannot be strict.
	if a.Path == "" && a.Webhook.Kubeconfig == "" && (a.Strict || a.PolicyFile != "" && !history.Enabled) {
		f.add("audit", "has no destination; set path or webhook.kubeconfig")
	}
	// A batch of events must fit into one file.
	f.between("audit.maxSizeMiB", a.MaxSizeMiB, 4, 1<<20)
	f.between("audit.maxBackups", a.MaxBackups, 0, 1<<20)
}

func (f *faults) storage(s Storage) {
	if s.Prefix == "/" || path.Clean(s.Prefix) != s.Prefix || identity.CheckText(s.Prefix) != nil {
		f.add("storage.prefix", "%q is not a plain path, such as /gatehouse", s.Prefix)
	}
	f.span("storage.maxStaleness", s.MaxStaleness, time.Second)
	f.pair("storage.etcd", s.Etcd.CertFile, s.Etcd.KeyFile)
	hasTLS := s.Etcd.CAFile != "" || s.Etcd.CertFile != ""
	if hasTLS && len(s.Etcd.Endpoints) == 0 {
		f.add("storage.etcd", "has certificates but no endpoints; add them, or drop the files to use the embedded etcd")
	}
	for i, endpoint := range s.Etcd.Endpoints {
		key := fmt.Sprintf("storage.etcd.endpoints[%d]", i)
		switch u := f.origin(key, endpoint, "https", "http"); {
		case u == nil:
		case slices.Contains(s.Etcd.Endpoints[:i], endpoint):
			f.add(key, "is there twice")
		case u.Port() == "":
			f.add(key, "needs a port; etcd's usual one is 2379")
		case !strings.HasPrefix(s.Etcd.Endpoints[0], u.Scheme+":"):
			f.add(key, "all endpoints must have the same scheme")
		case u.Scheme == "http" && hasTLS:
			f.add(key, "is http, so the certificates would not be used; use https")
		case u.Scheme == "http" && !localhost.Is(u.Hostname()):
			f.add(key, "must be https unless it is on loopback: whoever can write to etcd can mint tokens")
		}
	}
}

func (f *faults) authentication(a Authentication) {
	// Lifting one of Kubernetes' own parameters would change what requests mean.
	kubernetes := []string{
		"allowWatchBookmarks", "command", "container", "continue", "dryRun", "fieldManager", "fieldSelector", "fieldValidation",
		"follow", "force", "hash", "labelSelector", "limit", "path", "ports", "pretty", "resourceVersion", "resourceVersionMatch",
		"sendInitialEvents", "stderr", "stdin", "stdout", "timeout", "timeoutSeconds", "tty", "watch",
	}
	if !regexp.MustCompile(`^[A-Za-z0-9_.-]*$`).MatchString(a.TokenParam) || slices.Contains(kubernetes, a.TokenParam) {
		f.add("authentication.tokenParam", `%q must be a plain name that Kubernetes does not use, or "" to turn it off`, a.TokenParam)
	}
	f.files("authentication.clientCAFiles", a.ClientCAFiles)
	f.span("authentication.maxTTL", a.MaxTTL, time.Second)
	f.span("authentication.sshLoginTTL", a.SSHLoginTTL, 2*time.Second)
}

// subjects checks a rule's users and groups. verb is what the rule does with them, such as "match".
func (f *faults) subjects(key, verb string, names []string) {
	for _, name := range names {
		if err := identity.CheckSystemName(name); err != nil {
			f.add(key, "the user or group %q %v", name, err)
		} else if name == "*" {
			f.add(key, "there are no wildcards; to %s everyone, leave users and groups out", verb)
		}
	}
}

// groups refuses system: ones, among which are those that everyone is in.
func (f *faults) groups(key string, groups []string) {
	for i, group := range groups {
		if err := identity.CheckName(group); err != nil {
			f.add(fmt.Sprintf("%s[%d]", key, i), "%q %v", group, err)
		}
	}
}
