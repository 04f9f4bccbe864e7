package cluster

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/gatehouse/gatehouse/internal/policy/component"
	"github.com/gatehouse/gatehouse/internal/sleep"
	"github.com/gatehouse/gatehouse/server/internal/call"
	"github.com/gatehouse/gatehouse/server/internal/proxy/balance"
	"github.com/gatehouse/gatehouse/server/internal/proxy/relay"
)

const (
	// proofLife is how long a cluster's settings are taken to be as last seen.
	proofLife    = time.Minute
	proofRenewal = 20 * time.Second
	proofRetry   = time.Second
	proofTimeout = 10 * time.Second
	probeName    = "gatehouse:probe"
	// publishedFlags is the config map in which API servers publish their header flags.
	publishedFlags = "extension-apiserver-authentication"
)

func frontProxyChecker() component.Component {
	return component.Component{
		Name: "front-proxy-checker", Namespaces: []string{metav1.NamespaceSystem},
		Rules: []rbacv1.PolicyRule{component.Rule("get", "", "configmaps", publishedFlags)},
	}
}

// frontProxy is what is known of how a cluster treats the front-proxy certificate.
// An API server that does not take it as one would run each request as the
// certificate's own subject, so nothing is sent on it without a recent proof.
type frontProxy struct {
	proving sync.Mutex
	last    atomic.Pointer[proof]
}

type proof struct {
	at      time.Time
	aliases aliases
	// asked is the servers that were in use, and proved those of them that gave the proof.
	asked, proved []balance.Stamp
	err           error
}

func (p *proof) newerThan(age time.Duration) bool {
	if p != nil && p.err != nil {
		age = proofRetry
	}
	return p != nil && time.Since(p.at) < age
}

// aliases is every header that the API server reads an identity from. It gathers
// groups from all of them, so a client's must not get through.
type aliases struct{ names, prefixes []string }

func (a aliases) drop(header http.Header) {
	for name := range header {
		if slices.Contains(a.names, name) ||
			slices.ContainsFunc(a.prefixes, func(prefix string) bool { return strings.HasPrefix(name, prefix) }) {
			delete(header, name)
		}
	}
}

func (c *connections) checkFrontProxy(ctx context.Context, u *upstream) (*proof, error) {
	p := c.prove(ctx, u, proofLife)
	if p.err == nil && !u.endpoints.AnyHolds(p.proved) {
		p = c.prove(ctx, u, proofRetry)
	}
	if p.err != nil {
		return nil, call.Unavailable("the gateway cannot confirm that cluster %q takes its front-proxy certificate; its log says why",
			c.Config.Name)
	}
	return p, nil
}

// keepProving renews the proof before a request has to wait for it.
func (c *connections) keepProving(ctx context.Context) {
	for ctx.Err() == nil {
		if u := c.upstream.Get(); u.frontProxy != nil {
			if p := c.prove(ctx, u, proofRenewal); !slices.Equal(p.asked, u.endpoints.InUse()) {
				c.prove(ctx, u, proofRetry)
			}
		}
		sleep.For(ctx, proofRenewal/4)
	}
}

func (c *connections) prove(ctx context.Context, u *upstream, maxAge time.Duration) *proof {
	f := u.frontProxy
	if p := f.last.Load(); p.newerThan(maxAge) {
		return p
	}
	f.proving.Lock()
	defer f.proving.Unlock()
	previous := f.last.Load()
	if previous.newerThan(maxAge) {
		return previous
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), proofTimeout)
	defer cancel()
	p := &proof{asked: u.endpoints.InUse()}
	if p.proved, p.err = probeEach(ctx, u, p.asked); p.err == nil {
		p.aliases, p.err = c.readAliases(u.endpoints.Among(ctx, p.proved))
	}
	p.at = time.Now()
	if p.err != nil && !errors.As(p.err, new(misconfiguredError)) && previous != nil && previous.err == nil &&
		previous.newerThan(proofLife) && u.endpoints.AnyHolds(previous.proved) {
		return previous // A hiccup disproves nothing.
	}
	if p.err != nil && (previous == nil || previous.err == nil || previous.err.Error() != p.err.Error()) {
		c.log.Error("handoff: requestHeader does not work, so the cluster's routes answer 503", "error", p.err)
	}
	f.last.Store(p)
	return p
}

// misconfiguredError is a cluster's definite answer that the hand-off is unsafe or
// does not work.
type misconfiguredError string

func (e misconfiguredError) Error() string { return string(e) }

// probeEach needs one server's proof, and no other's disproof: each has flags of its own.
func probeEach(ctx context.Context, u *upstream, servers []balance.Stamp) (proved []balance.Stamp, _ error) {
	// One that hangs must leave time for the rest of the proof.
	ctx, cancel := context.WithTimeout(ctx, proofTimeout*3/4)
	defer cancel()
	errs := make([]error, len(servers))
	var running sync.WaitGroup
	for i := range servers {
		running.Go(func() { errs[i] = probe(u.endpoints.Among(ctx, servers[i:i+1]), u) })
	}
	running.Wait()
	for i, err := range errs {
		if err == nil {
			proved = append(proved, servers[i])
		}
	}
	if err := errors.Join(errs...); proved == nil || errors.As(err, new(misconfiguredError)) {
		return nil, err
	}
	return proved, nil
}

// probe asks the cluster who it takes the certificate for, with headers and without.
func probe(ctx context.Context, u *upstream) error {
	ask := func(asserted *user.DefaultInfo) (authenticationv1.UserInfo, error) {
		// On connections of their own, since an API server closes one after a 401.
		client := newClient(u.server, frontProxyChecker().UserAgent(), asserting(asserted, u.gatewayCredential.upgrades))
		review, err := client.AuthenticationV1().SelfSubjectReviews().
			Create(ctx, &authenticationv1.SelfSubjectReview{}, metav1.CreateOptions{})
		if apierrors.IsUnauthorized(err) || apierrors.IsForbidden(err) && strings.Contains(err.Error(), `"`+user.Anonymous+`"`) {
			return authenticationv1.UserInfo{Username: user.Anonymous}, nil
		} else if err != nil {
			return authenticationv1.UserInfo{}, fmt.Errorf("asking for a SelfSubjectReview: %w", err)
		}
		return review.Status.UserInfo, nil
	}
	alone, err := ask(nil)
	if err != nil {
		return err
	}
	if alone.Username != user.Anonymous {
		return misconfiguredError(fmt.Sprintf("the cluster takes the certificate as the user %q; "+
			"use one of a front-proxy CA that signs nothing else", alone.Username))
	}
	got, err := ask(&user.DefaultInfo{Name: probeName, Groups: []string{probeName}, Extra: map[string][]string{"probe": {probeName}}})
	if err == nil && (got.Username != probeName || !slices.Contains(got.Groups, probeName) || len(got.Extra["probe"]) == 0) {
		return misconfiguredError("the cluster does not take X-Remote-User, X-Remote-Group and X-Remote-Extra- from the certificate; " +
			"check its --requestheader-client-ca-file, --requestheader-allowed-names and the header flags")
	}
	return err
}

// asserting is for the gateway's own requests over the front-proxy certificate.
func asserting(u *user.DefaultInfo, next http.RoundTripper) http.RoundTripper {
	return relay.Transport(func(r *http.Request) (*http.Response, error) {
		if u != nil {
			r = r.Clone(r.Context())
			remoteHeaders().write(r.Header, u, u.Groups, nil)
		}
		return next.RoundTrip(r)
	})
}

// readAliases reads the header flags that API servers publish.
func (c *connections) readAliases(ctx context.Context) (aliases, error) {
	const name = publishedFlags
	published, err := c.ClientFor(frontProxyChecker()).CoreV1().ConfigMaps(metav1.NamespaceSystem).Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return aliases{}, fmt.Errorf("reading the config map kube-system/%s: %w", name, err)
	}
	var a aliases
	for key, into := range map[string]*[]string{
		"username-headers": &a.names, "uid-headers": &a.names, "group-headers": &a.names, "extra-headers-prefix": &a.prefixes,
	} {
		var listed []string
		if text := published.Data["requestheader-"+key]; text != "" || key != "uid-headers" {
			if err := json.Unmarshal([]byte(text), &listed); err != nil {
				return aliases{}, fmt.Errorf("kube-system/%s: requestheader-%s: %w", name, key, err)
			}
		}
		for _, header := range listed {
			*into = append(*into, http.CanonicalHeaderKey(header))
		}
	}
	return a, nil
}
