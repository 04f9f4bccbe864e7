// Package config reads the gateway's configuration.
//
// It trusts the operator who wrote the file, but not their typing: an unknown or
// repeated key is an error, and every fault is reported with its key. Loading
// writes nothing, and the paths that it returns are absolute.
package config

import (
	"cmp"
	"net/netip"
	"slices"

	apiserverv1 "k8s.io/apiserver/pkg/apis/apiserver/v1"

	"github.com/gatehouse/gatehouse/authn"
	"github.com/gatehouse/gatehouse/internal/files/timespan"
)

// Config is the whole file.
type Config struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`

	Listen          string         `json:"listen"`
	ExternalURL     string         `json:"externalURL"`
	TLS             TLS            `json:"tls"`
	ReplicaAddress  string         `json:"replicaAddress"`
	OpsListen       string         `json:"opsListen"`
	Profiling       bool           `json:"profiling"`
	DataDir         string         `json:"dataDir"`
	RequestTimeout  Span           `json:"requestTimeout"`
	ShutdownDelay   Span           `json:"shutdownDelay"`
	ShutdownTimeout Span           `json:"shutdownTimeout"`
	PingInterval    Span           `json:"pingInterval"`
	Limits          Limits         `json:"limits"`
	AllowedOrigins  []string       `json:"allowedOrigins"`
	TrustedProxies  TrustedProxies `json:"trustedProxies"`
	Storage         Storage        `json:"storage"`
	Authentication  Authentication `json:"authentication"`
	Authorization   Authorization  `json:"authorization"`
	DefaultCluster  string         `json:"defaultCluster"`
	Clusters        []Cluster      `json:"clusters"`
	Audit           Audit          `json:"audit"`
	History         History        `json:"history"`
	Admission       Admission      `json:"admission"`
	Services        []Service      `json:"services"`
	Login           Login          `json:"login"`
	Grants          Grants         `json:"grants"`
	Approvals       Approvals      `json:"approvals"`
	Recording       Recording      `json:"recording"`
	Console         Console        `json:"console"`
}

// section is a key that has a file of its own here.
type section interface {
	applyDefaults(*Config)
	paths() []*string
	validate(*faults, *Config)
}

func (c *Config) sections() []section {
	return []section{&c.Login, &c.Grants, &c.Approvals, &c.Recording, &c.Console, &c.History}
}

// Admission is the stage after authorization.
type Admission struct {
	// Hooks is nil for all that the program has.
	Hooks []string `json:"hooks"`
}

// The gateway's own admission hooks.
const (
	LifecycleHook = "NamespaceLifecycle"
	PolicyHook    = "AdmissionPolicy"
)

// Limits bound what one connection, one caller, or all of them may ask for.
type Limits struct {
	HeaderBytes   int  `json:"headerBytes"`
	HeaderTimeout Span `json:"headerTimeout"`
	HTTP2Streams  int  `json:"http2Streams"`
	// MemoryMiB is for all callers together. It is zero for half of the process's memory limit.
	MemoryMiB int `json:"memoryMiB"`
	// MirrorMiB is for each kind that the gateway mirrors of a cluster with a connector.
	MirrorMiB int `json:"mirrorMiB"`
	// These count the connections on which no request has proved an identity.
	UnauthenticatedConnections           int `json:"unauthenticatedConnections"`
	UnauthenticatedConnectionsPerAddress int `json:"unauthenticatedConnectionsPerAddress"`
	// Callers is tried in order, and the first that matches decides.
	Callers []CallerLimit `json:"callers"`
}

// TrustedProxies are the load balancers whose word on a client's address counts.
type TrustedProxies struct {
	Addresses []string `json:"addresses"`
	// ProxyProtocol takes the address from a PROXY header, and not from X-Forwarded-For.
	ProxyProtocol bool `json:"proxyProtocol"`
}

// Networks returns the validated addresses.
func (p TrustedProxies) Networks() []netip.Prefix {
	networks := make([]netip.Prefix, len(p.Addresses))
	for i, text := range p.Addresses {
		networks[i], _ = parseNetwork(text)
	}
	return networks
}

func parseNetwork(text string) (netip.Prefix, error) {
	if addr, err := netip.ParseAddr(text); err == nil {
		return addr.Unmap().Prefix(addr.Unmap().BitLen())
	}
	return netip.ParsePrefix(text)
}

// Pair is the files of a certificate and its key.
type Pair struct {
	CertFile string `json:"certFile"`
	KeyFile  string `json:"keyFile"`
}

// TLS is a brought serving certificate.
type TLS struct {
	CertFile string `json:"certFile"`
	KeyFile  string `json:"keyFile"`
	// CAFile is what generated kubeconfigs trust.
	CAFile string `json:"caFile"`
}

// Storage is the gateway's own store.
type Storage struct {
	Etcd         Etcd   `json:"etcd"`
	Prefix       string `json:"prefix"`
	MaxStaleness Span   `json:"maxStaleness"`
	// QuotaMiB is etcd's. It is zero for 2 GiB, or for what an external etcd reports.
	QuotaMiB int `json:"quotaMiB"`
}

// Etcd is an external etcd; with no endpoints, etcd is embedded.
type Etcd struct {
	Endpoints []string `json:"endpoints"`
	CAFile    string   `json:"caFile"`
	CertFile  string   `json:"certFile"`
	KeyFile   string   `json:"keyFile"`
}

// Authentication is the ways in.
type Authentication struct {
	Anonymous struct {
		Enabled bool `json:"enabled"`
	} `json:"anonymous"`
	TokenParam    string                         `json:"tokenParam"`
	ClientCAFiles []string                       `json:"clientCAFiles"`
	MaxTTL        Span                           `json:"maxTTL"`
	SSHLoginTTL   Span                           `json:"sshLoginTTL"`
	JWT           []apiserverv1.JWTAuthenticator `json:"jwt"`
}

// Authorization names the groups that are bound to default roles of the gateway's own policy.
type Authorization struct {
	AdminGroups   []string `json:"adminGroups"`
	AuditorGroups []string `json:"auditorGroups"`
}

// Audit is the audit log.
type Audit struct {
	Path       string `json:"path"`
	MaxSizeMiB int    `json:"maxSizeMiB"`
	MaxBackups int    `json:"maxBackups"`
	Webhook    struct {
		Kubeconfig string `json:"kubeconfig"`
	} `json:"webhook"`
	PolicyFile string `json:"policyFile"`
	Strict     bool   `json:"strict"`
}

// Stdout is the audit path that means standard output.
const Stdout = "-"

// The hand-offs.
const (
	Impersonate   = "impersonate"
	RequestHeader = "requestHeader"
)

// Span is a length of time.
type Span = timespan.Span

const (
	apiVersion = "gatehouse.auth/v1"
	kind       = "GatewayConfiguration"
)

// beforeDecoding holds the defaults of the keys whose zero value has a meaning.
func beforeDecoding() *Config {
	c := &Config{}
	c.Authentication.Anonymous.Enabled = true
	c.Authentication.TokenParam = authn.DefaultTokenParam
	c.Audit.MaxSizeMiB, c.Audit.MaxBackups = 100, 10
	// The first two are an API server's own, so no client that works there meets them here.
	c.Limits = Limits{HeaderBytes: 1 << 20, HeaderTimeout: "32s", HTTP2Streams: 250, MirrorMiB: 32}
	c.Limits.UnauthenticatedConnections, c.Limits.UnauthenticatedConnectionsPerAddress = 1024, 256
	return c
}

func (c *Config) applyDefaults() {
	orElse(&c.APIVersion, apiVersion)
	orElse(&c.Kind, kind)
	orElse(&c.Listen, "127.0.0.1:8443")
	orElse(&c.DataDir, "data")
	// Just over an API server's 60 s, so that its own, more exact, answer comes first.
	orElse(&c.RequestTimeout, "65s")
	orElse(&c.ShutdownDelay, "0s")
	// Within the 30 s that Kubernetes gives a pod.
	orElse(&c.ShutdownTimeout, "25s")
	orElse(&c.PingInterval, "15s")
	orElse(&c.Storage.Prefix, "/gatehouse")
	orElse(&c.Storage.MaxStaleness, "60s")
	orElse(&c.Authentication.MaxTTL, "365d")
	orElse(&c.Authentication.SSHLoginTTL, "1h")
	if len(c.Clusters) == 1 {
		orElse(&c.Clusters[0].Name, "default")
		orElse(&c.DefaultCluster, c.Clusters[0].Name)
	}
	for i := range c.Clusters {
		c.Clusters[i].applyDefaults()
	}
	c.assignNamespaces()
	for _, s := range c.sections() {
		s.applyDefaults(c)
	}
	for i := range c.Services {
		if service := &c.Services[i]; service.Component != "" {
			orElse(&service.Cluster, c.DefaultCluster)
		}
	}
}

func (c *Config) hasCluster(name string) bool {
	return slices.ContainsFunc(c.Clusters, func(cluster Cluster) bool { return cluster.Name == name })
}

func (c *Config) assignNamespaces() {
	for i := range c.Clusters {
		c.Clusters[i].OwnsNamespaces = c.Clusters[i].Name == c.DefaultCluster &&
			(c.Admission.Hooks == nil || slices.Contains(c.Admission.Hooks, LifecycleHook))
	}
}

func orElse[T comparable](value *T, fallback T) {
	*value = cmp.Or(*value, fallback)
}

// paths returns every key that names a file or a folder.
func (c *Config) paths() []*string {
	etcd := &c.Storage.Etcd
	paths := []*string{&c.DataDir, &c.TLS.CertFile, &c.TLS.KeyFile, &c.TLS.CAFile, &etcd.CAFile, &etcd.CertFile, &etcd.KeyFile}
	addAll := func(list []string) {
		for i := range list {
			paths = append(paths, &list[i])
		}
	}
	addAll(c.Authentication.ClientCAFiles)
	paths = append(paths, &c.Audit.PolicyFile, &c.Audit.Webhook.Kubeconfig)
	if c.Audit.Path != Stdout {
		paths = append(paths, &c.Audit.Path)
	}
	for i := range c.Clusters {
		paths = append(paths, &c.Clusters[i].Kubeconfig, &c.Clusters[i].FrontProxy.CertFile, &c.Clusters[i].FrontProxy.KeyFile)
		addAll(c.Clusters[i].ClientCAFiles)
		paths = append(paths, &c.Clusters[i].ServiceAccountDir)
		for n := range c.Clusters[i].Components {
			paths = append(paths, &c.Clusters[i].Components[n].Kubeconfig)
		}
	}
	for i := range c.Services {
		paths = append(paths, &c.Services[i].CAFile)
	}
	for _, s := range c.sections() {
		paths = append(paths, s.paths()...)
	}
	return paths
}
