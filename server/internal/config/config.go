// Package config reads the gateway's configuration.
//
// It trusts the operator who wrote the file, but not their typing: an unknown or
// repeated key is an error, and every fault is reported with its key. Loading
// writes nothing, and the paths that it returns are absolute.
package config

import (
	"encoding/json"
	"time"

	"github.com/gatehouse/gatehouse/authn"
	"github.com/gatehouse/gatehouse/authz"
	"github.com/gatehouse/gatehouse/internal/timespan"
)

// Config is the whole file.
type Config struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`

	Listen          string         `json:"listen"`
	ExternalURL     string         `json:"externalURL"`
	TLS             TLS            `json:"tls"`
	OpsListen       string         `json:"opsListen"`
	DataDir         string         `json:"dataDir"`
	RequestTimeout  Span           `json:"requestTimeout"`
	ShutdownTimeout Span           `json:"shutdownTimeout"`
	Storage         Storage        `json:"storage"`
	Authentication  Authentication `json:"authentication"`
	DefaultCluster  string         `json:"defaultCluster"`
	Clusters        []Cluster      `json:"clusters"`

	Services []json.RawMessage `json:"services"`
	Audit    Audit             `json:"audit"`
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
	TokenParam    string            `json:"tokenParam"`
	ClientCAFiles []string          `json:"clientCAFiles"`
	MaxTTL        Span              `json:"maxTTL"`
	JWT           []json.RawMessage `json:"jwt"`
}

// Cluster is one Kubernetes cluster behind the gateway.
type Cluster struct {
	Name          string   `json:"name"`
	Kubeconfig    string   `json:"kubeconfig"`
	Endpoints     []string `json:"endpoints"`
	Hosts         []string `json:"hosts"`
	Handoff       string   `json:"handoff"`
	ClientCAFiles []string `json:"clientCAFiles"`
	Authorization struct {
		Modes []authz.Mode `json:"modes"`
	} `json:"authorization"`
	Components []json.RawMessage `json:"components"`

	// Key is how messages name the kubeconfig: its key in the file, or its flag.
	Key string `json:"-"`
}

// Audit is the audit log.
type Audit struct {
	Path string `json:"path"`
}

// Impersonate is the default hand-off.
const Impersonate = "impersonate"

// Span is a length of time. It stays text until validation, which can name its key.
type Span string

// Duration returns the length of a validated span.
func (s Span) Duration() time.Duration {
	d, _ := timespan.Parse(string(s))
	return d
}

const (
	apiVersion = "gatehouse.auth/v1"
	kind       = "GatewayConfiguration"
)

// beforeDecoding holds the defaults of the keys whose zero value has a meaning.
func beforeDecoding() *Config {
	c := &Config{}
	c.Authentication.Anonymous.Enabled = true
	c.Authentication.TokenParam = authn.DefaultTokenParam
	return c
}

func (c *Config) applyDefaults() {
	orElse(&c.APIVersion, apiVersion)
	orElse(&c.Kind, kind)
	orElse(&c.Listen, "127.0.0.1:8443")
	orElse(&c.DataDir, "data")
	// Just over an API server's 60 s, so that its own, more exact, answer comes first.
	orElse(&c.RequestTimeout, "65s")
	// Within the 30 s that Kubernetes gives a pod.
	orElse(&c.ShutdownTimeout, "25s")
	orElse(&c.Storage.Prefix, "/gatehouse")
	orElse(&c.Storage.MaxStaleness, "60s")
	orElse(&c.Authentication.MaxTTL, "365d")
	if len(c.Clusters) == 1 {
		orElse(&c.Clusters[0].Name, "default")
		orElse(&c.DefaultCluster, c.Clusters[0].Name)
	}
	for i := range c.Clusters {
		cluster := &c.Clusters[i]
		orElse(&cluster.Handoff, Impersonate)
		if cluster.Authorization.Modes == nil {
			cluster.Authorization.Modes = []authz.Mode{authz.Node, authz.RBAC}
		}
	}
}

func orElse[T comparable](value *T, fallback T) {
	var zero T
	if *value == zero {
		*value = fallback
	}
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
	for i := range c.Clusters {
		paths = append(paths, &c.Clusters[i].Kubeconfig)
		addAll(c.Clusters[i].ClientCAFiles)
	}
	return paths
}
