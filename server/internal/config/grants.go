package config

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/validate/content"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/gatehouse/gatehouse/internal/identity"
)

// Grants is what users may ask for, and who hears of it.
type Grants struct {
	MaxDuration Span `json:"maxDuration"`
	// Roles is nil for any role.
	Roles   []string `json:"roles"`
	OnCall  []OnCall `json:"onCall"`
	Webhook struct {
		// URLFile, and no URL, since a chat's is a credential.
		URLFile string `json:"urlFile"`
		CAFile  string `json:"caFile"`
		// Format is empty to go by the URL's host.
		Format string `json:"format"`
	} `json:"webhook"`
}

// The formats of a webhook.
const (
	Slack      = "slack"
	GoogleChat = "googlechat"
	Teams      = "teams"
	Discord    = "discord"
)

// OnCall lets some groups activate some ClusterRoles without an approver.
type OnCall struct {
	Groups []string `json:"groups"`
	Roles  []string `json:"roles"`
	// Clusters is nil for all, and Namespaces for all and the whole cluster.
	Clusters    []string `json:"clusters"`
	Namespaces  []string `json:"namespaces"`
	MaxDuration Span     `json:"maxDuration"`
	Lasting     bool     `json:"lasting"`
}

func (g *Grants) applyDefaults(*Config) {
	orElse(&g.MaxDuration, "8h")
	for i := range g.OnCall {
		g.OnCall[i].MaxDuration = cmp.Or(g.OnCall[i].MaxDuration, g.MaxDuration)
	}
}

func (g *Grants) paths() []*string { return []*string{&g.Webhook.URLFile, &g.Webhook.CAFile} }

func (g *Grants) validate(f *faults, c *Config) {
	f.span("grants.maxDuration", g.MaxDuration, time.Second)
	f.names("grants.roles", g.Roles, isRoleName)
	if g.Webhook.CAFile != "" && g.Webhook.URLFile == "" {
		f.add("grants.webhook.caFile", "has no effect without urlFile")
	}
	if formats := []string{Slack, GoogleChat, Teams, Discord}; g.Webhook.Format != "" && !slices.Contains(formats, g.Webhook.Format) {
		f.add("grants.webhook.format", "is %q; it must be one of %s", g.Webhook.Format, strings.Join(formats, ", "))
	}
	for i, entry := range g.OnCall {
		key := fmt.Sprintf("grants.onCall[%d]", i)
		if len(entry.Groups) == 0 || len(entry.Roles) == 0 {
			f.add(key, "needs groups, and the roles that they may activate")
		}
		f.groups(key+".groups", entry.Groups)
		f.span(key+".maxDuration", entry.MaxDuration, time.Second)
		f.names(key+".roles", entry.Roles, isRoleName)
		f.names(key+".namespaces", entry.Namespaces, func(name string) bool { return len(validation.IsDNS1123Label(name)) == 0 })
		f.names(key+".clusters", entry.Clusters, c.hasCluster)
	}
}

func isRoleName(name string) bool {
	return name != "*" && identity.CheckText(name) == nil && len(content.IsPathSegmentName(name)) == 0
}

// notEmpty checks a list whose absence means all, so that an empty one is not taken for that.
func (f *faults) notEmpty(key string, names []string) {
	if names != nil && len(names) == 0 {
		f.add(key, "is empty; name some, or leave the key out")
	}
}

// names is notEmpty for a list whose entries must each name something.
func (f *faults) names(key string, names []string, known func(string) bool) {
	f.notEmpty(key, names)
	for i, name := range names {
		if !known(name) {
			f.add(fmt.Sprintf("%s[%d]", key, i), "%q can name nothing here; there are no wildcards", name)
		}
	}
}
