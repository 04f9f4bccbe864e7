// Package openstack reconciles SSH keys into Nova's key pairs.
//
// It trusts clouds.yaml or the OS_ variables, as OpenStack's own client does. It only ever
// adds: a key pair that differs is an error, and is never overwritten.
package openstack

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/openstack"
	"github.com/gophercloud/gophercloud/v2/openstack/config"
	"github.com/gophercloud/gophercloud/v2/openstack/config/clouds"
	"github.com/gophercloud/gophercloud/v2/openstack/identity/v3/tokens"
	"sigs.k8s.io/yaml"
)

// Connect signs in to a cloud of clouds.yaml, by default OS_CLOUD's, or without one to that of
// the OS_ variables. region may be empty.
func Connect(ctx context.Context, cloud, region string) (*gophercloud.ServiceClient, error) {
	auth, endpoint, trust, err := settings(cmp.Or(cloud, os.Getenv("OS_CLOUD")))
	if err != nil {
		return nil, err
	}
	endpoint.Region = cmp.Or(region, endpoint.Region)
	// A redirect would take the password or the token along.
	client := http.Client{
		Timeout:       time.Minute,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	provider, err := config.NewProviderClient(ctx, auth, config.WithHTTPClient(client), config.WithTLSConfig(trust))
	if err != nil {
		return nil, fmt.Errorf("cannot sign in to OpenStack: %w", err)
	}
	if regions := computeRegions(provider); endpoint.Region == "" && len(regions) > 1 {
		return nil, fmt.Errorf("the cloud has the regions %q; choose one with --region or region_name", regions)
	}
	compute, err := openstack.NewComputeV2(provider, endpoint)
	if err != nil {
		return nil, fmt.Errorf("the cloud has no compute service in the region %q: %w", endpoint.Region, err)
	}
	return compute, nil
}

// computeRegions is needed since the library takes the first of several, and ignores the key regions.
func computeRegions(provider *gophercloud.ProviderClient) (regions []string) {
	result, ok := provider.GetAuthResult().(interface {
		ExtractServiceCatalog() (*tokens.ServiceCatalog, error)
	})
	if !ok {
		return nil
	}
	catalog, _ := result.ExtractServiceCatalog() // Signing in has read it once.
	for _, service := range catalog.Entries {
		for _, endpoint := range service.Endpoints {
			if service.Type == "compute" {
				regions = append(regions, cmp.Or(endpoint.RegionID, endpoint.Region))
			}
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(regions)))
}

func settings(cloud string) (auth gophercloud.AuthOptions, endpoint gophercloud.EndpointOpts, trust *tls.Config, err error) {
	options := []clouds.ParseOption{clouds.WithCloudName(cloud)}
	if cloud == "" {
		if options, err = fromEnvironment(); err != nil {
			return auth, endpoint, nil, err
		}
	}
	defer func() {
		// The library trips over a cloud without an auth section.
		if recover() != nil {
			err = fmt.Errorf("the cloud %q in clouds.yaml has no auth section", cloud)
		}
	}()
	if auth, endpoint, trust, err = clouds.Parse(options...); err != nil {
		source := cmp.Or(os.Getenv("OS_CLIENT_CONFIG_FILE"), "clouds.yaml") + " or the secure.yaml beside it"
		if cloud == "" {
			source = "the OS_ variables"
		}
		err = fmt.Errorf("reading %s: %w", source, withoutValues(err))
	}
	return auth, endpoint, trust, err
}

// withoutValues replaces the YAML parser's words, which may quote the password.
func withoutValues(err error) error {
	text := err.Error()
	line := regexp.MustCompile(`line \d+: `).FindString(text)
	switch {
	case errors.Is(err, io.EOF):
		return errors.New("it is empty")
	case strings.Contains(text, "cannot unmarshal"):
		return errors.New(line + "a value has the wrong type")
	case strings.HasPrefix(text, "yaml: ") || strings.Contains(text, " yaml: "):
		return errors.New(line + "it is not valid YAML; indent with spaces, and quote a value that begins with a sign such as * or !")
	}
	return err
}

// fromEnvironment spells the variables as a cloud. The library's own reader of them does not know
// OS_USER_DOMAIN_NAME and its like, which every openrc file sets.
func fromEnvironment() ([]clouds.ParseOption, error) {
	if os.Getenv("OS_AUTH_URL") == "" {
		return nil, errors.New("no cloud is chosen; " +
			"name one of clouds.yaml with --cloud or OS_CLOUD, or set OS_AUTH_URL and the other OS_ variables")
	}
	variable := func(key string) string { return os.Getenv("OS_" + strings.ToUpper(key)) }
	auth := map[string]string{}
	for key := range strings.FieldsSeq("auth_url token username user_id password project_id project_name " +
		"domain_id domain_name user_domain_id user_domain_name " +
		"project_domain_id project_domain_name application_credential_id application_credential_name application_credential_secret") {
		auth[key] = variable(key)
	}
	auth["project_id"] = cmp.Or(auth["project_id"], variable("tenant_id"))
	auth["project_name"] = cmp.Or(auth["project_name"], variable("tenant_name"))
	const name = "environment"
	type cloud struct {
		Auth   map[string]string `json:"auth"`
		CACert string            `json:"cacert"`
		Cert   string            `json:"cert"`
		Key    string            `json:"key"`
	}
	text, err := yaml.Marshal(map[string]map[string]cloud{"clouds": {name: {auth, variable("cacert"), variable("cert"), variable("key")}}})
	return []clouds.ParseOption{
		clouds.WithCloudName(name),
		clouds.WithCloudsYAML(strings.NewReader(string(text))),
		clouds.WithSecureYAML(strings.NewReader("clouds: {}")),
	}, err
}
