package config

import (
	"encoding/json"
	"errors"
	"reflect"
	"slices"

	"sigs.k8s.io/yaml"
)

// With returns the configuration that a running gateway has after reading next, and the keys
// whose new values have to wait for a restart.
func (c *Config) With(next *Config) (_ *Config, waiting []string, _ error) {
	merged := *c
	merged.Clusters, merged.DefaultCluster, merged.Services = next.Clusters, next.DefaultCluster, next.Services
	// Or a cluster that is added with its rule would go unrecorded until a restart.
	merged.Recording.Rules = next.Recording.Rules
	merged.Login, merged.Grants, merged.Approvals = next.Login, next.Grants, next.Approvals
	// The names' default was chosen for a file without authentication.jwt and clientCAFiles, which go only at a restart.
	if merged.hasUnguardedNames() && !next.hasUnguardedNames() && next.Login.givesBareNames() && !c.Login.givesBareNames() {
		return nil, nil, errors.New("login.provider's names would lose their prefix at once, " +
			"and the change under authentication would act only after a restart; restart to apply both")
	}
	have, want := reflect.ValueOf(merged), reflect.ValueOf(*next)
	for i := range have.NumField() {
		if !reflect.DeepEqual(have.Field(i).Interface(), want.Field(i).Interface()) {
			waiting = append(waiting, have.Type().Field(i).Tag.Get("json"))
		}
	}
	merged.Clusters = slices.Clone(next.Clusters)
	merged.assignNamespaces()
	return &merged, waiting, nil
}

// SameAs reports whether two entries differ at most in their place in the file, in their labels,
// and in which requests are routed to them.
func (c Cluster) SameAs(other Cluster) bool {
	c.Hosts, c.OwnsNamespaces, c.Key, c.KubeconfigKey = other.Hosts, other.OwnsNamespaces, other.Key, other.KubeconfigKey
	c.Labels = other.Labels
	return reflect.DeepEqual(c, other)
}

// HasService reports whether a service of another configuration is in this one unchanged.
func (c *Config) HasService(s Service, of *Config) bool {
	return slices.ContainsFunc(c.Services, func(own Service) bool { return reflect.DeepEqual(own, s) }) &&
		reflect.DeepEqual(c.ComponentOf(s), of.ComponentOf(s))
}

// IsEmpty reports whether a valid file has no key.
func IsEmpty(text []byte) bool {
	var keys map[string]json.RawMessage
	return yaml.Unmarshal(text, &keys) == nil && len(keys) == 0
}
