package config

import (
	"cmp"
	"net"
	"net/url"
	"slices"
	"strings"
	"time"
)

// Console is the web console, which is off without Listen.
type Console struct {
	Listen string `json:"listen"`
	// ExternalURL is where browsers find it.
	ExternalURL string `json:"externalURL"`
	// SessionTTL is the longest that a browser stays signed in.
	SessionTTL Span `json:"sessionTTL"`
}

func (s *Console) applyDefaults(*Config) {
	orElse(&s.SessionTTL, "12h")
	s.ExternalURL = asBrowsersSpell(s.ExternalURL)
}

// asBrowsersSpell returns an origin as the Origin header would have it.
func asBrowsersSpell(origin string) string {
	return strings.TrimSuffix(strings.TrimSuffix(strings.ToLower(origin), "/"), ":443")
}

func (*Console) paths() []*string { return nil }

func (s *Console) validate(f *faults, c *Config) {
	const why = "pages of pods and services are served there, and must not share the console's origin"
	f.span("console.sessionTTL", s.SessionTTL, time.Second)
	if s.Listen == "" {
		if s.ExternalURL != "" {
			f.add("console.externalURL", "has no effect without console.listen")
		}
		return
	}
	f.address("console.listen", s.Listen)
	if s.Listen == c.Listen && !strings.HasSuffix(s.Listen, ":0") {
		f.add("console.listen", "is the gateway's own address; %s", why)
	}
	if s.ExternalURL == "" {
		return
	}
	if u := f.origin("console.externalURL", s.ExternalURL, "https"); u != nil && slices.Contains(c.origins(), s.ExternalURL) {
		f.add("console.externalURL", "is an address of the gateway itself; %s", why)
	}
}

// origins are those under which the gateway's own listener is known to be reached.
func (c *Config) origins() []string {
	origins := []string{asBrowsersSpell("https://" + c.Listen)}
	_, port, _ := net.SplitHostPort(c.Listen)
	if external, err := url.Parse(c.ExternalURL); err == nil && external.Host != "" {
		origins, port = append(origins, asBrowsersSpell(c.ExternalURL)), cmp.Or(external.Port(), "443")
	}
	for _, cluster := range c.Clusters {
		for _, host := range cluster.Hosts {
			origins = append(origins, asBrowsersSpell("https://"+net.JoinHostPort(host, port)))
		}
	}
	return origins
}
