package config

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/gatehouse/gatehouse/internal/files/strictfile"
	"github.com/gatehouse/gatehouse/internal/files/textfile"
)

// Flags override the file. Their paths are relative to the working folder.
type Flags struct {
	UpstreamKubeconfig, Listen, DataDir string
}

// Read returns a file's text, which is empty for an empty path.
func Read(path string) ([]byte, error) {
	if path == "" {
		return nil, nil
	}
	text, err := textfile.Read(path)
	if err != nil {
		return nil, fmt.Errorf("cannot read the configuration: %w", err)
	}
	return text, nil
}

// AsWritten decodes a file's text, and neither completes nor validates it.
func AsWritten(path string, text []byte) (*Config, error) {
	c := beforeDecoding()
	if _, err := strictfile.Decode(text, c); err != nil {
		return nil, Report(path, err)
	}
	return c, nil
}

// Parse decodes, completes and validates a file's text.
func Parse(path string, text []byte, flags Flags) (*Config, error) {
	c, err := AsWritten(path, text)
	if err != nil {
		return nil, err
	}
	for i := range c.Clusters {
		c.Clusters[i].Key = fmt.Sprintf("clusters[%d]", i)
		c.Clusters[i].KubeconfigKey = c.Clusters[i].Key + ".kubeconfig"
	}
	if err := c.override(flags); err != nil {
		return nil, Report(path, err)
	}
	c.applyDefaults()
	folder, err := filepath.Abs(filepath.Dir(path))
	if err != nil {
		return nil, err
	}
	for _, p := range c.paths() {
		if *p != "" && !filepath.IsAbs(*p) {
			*p = filepath.Join(folder, *p)
		}
	}
	c.normalize()
	if err := c.validate(); err != nil {
		return nil, Report(path, err)
	}
	return c, nil
}

func (c *Config) override(flags Flags) error {
	var err error
	c.Listen = cmp.Or(flags.Listen, c.Listen)
	if flags.DataDir != "" {
		if c.DataDir, err = filepath.Abs(flags.DataDir); err != nil {
			return err
		}
	}
	if flags.UpstreamKubeconfig == "" {
		return nil
	}
	if len(c.Clusters) > 0 {
		return errors.New("clusters: --upstream-kubeconfig gives the only cluster; drop the flag or this key")
	}
	c.Clusters = []Cluster{{KubeconfigKey: "--upstream-kubeconfig"}}
	c.Clusters[0].Kubeconfig, err = filepath.Abs(flags.UpstreamKubeconfig)
	return err
}

// normalize evens out spellings that mean the same.
func (c *Config) normalize() {
	c.ExternalURL = strings.TrimSuffix(c.ExternalURL, "/")
	for i, origin := range c.AllowedOrigins {
		c.AllowedOrigins[i] = strings.TrimSuffix(origin, "/")
	}
	if prefix := strings.Trim(c.Storage.Prefix, "/"); prefix != "" {
		c.Storage.Prefix = "/" + prefix
	}
	for _, cluster := range c.Clusters {
		for i, host := range cluster.Hosts {
			cluster.Hosts[i] = strings.ToLower(strings.TrimSuffix(host, "."))
		}
	}
}

// Report lays out a configuration's faults, one a line.
func Report(path string, faults error) error {
	what := cmp.Or(path, "the configuration")
	return fmt.Errorf("%s is not valid:\n  %s", what, strings.ReplaceAll(faults.Error(), "\n", "\n  "))
}
