// Package storage is the gateway's own store: etcd, embedded or external, the
// resources kept in it, and the caches in front of it.
//
// It trusts whoever can write to etcd. A write is acknowledged only once etcd has
// made it durable. Look-ups come from LRUs of 100,000 tokens, 50,000 users and 50,000 SSH keys;
// revocations, deny rules, admission policies, grants and their policies, approvals, passkeys, clusters and fleet
// bindings are held whole. A
// write here is in force before it returns, one from elsewhere as soon as its
// watch event arrives, and look-ups fail once the watch has not been proved
// current for MaxStaleness.
package storage

import (
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"math"
	"strconv"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/registry/rest"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/observe/stats"
	"github.com/gatehouse/gatehouse/internal/pki"
	"github.com/gatehouse/gatehouse/internal/policy/clusterid"
	"github.com/gatehouse/gatehouse/internal/replicas"
	"github.com/gatehouse/gatehouse/storage/internal/etcd"
	"github.com/gatehouse/gatehouse/storage/internal/lookup"
	"github.com/gatehouse/gatehouse/storage/internal/registry"
)

const (
	cachedTokens  = 100_000
	cachedUsers   = 50_000
	cachedSSHKeys = 50_000

	// history is how far back a paged list or a resumed watch can reach.
	history = 10 * time.Minute
)

var errStale = errors.New("the gateway's store has been out of reach for longer than storage.maxStaleness")

// Options configures a Store.
type Options struct {
	// Endpoints of an external etcd, reached with TLS. With none, etcd runs
	// in-process in Dir, which the caller must have locked.
	Endpoints []string
	TLS       func() *tls.Config
	Dir       string
	// Prefix begins every key.
	Prefix       string
	MaxStaleness time.Duration
	// QuotaBytes is etcd's quota. Zero means what an external one reports, or else 2 GiB.
	QuotaBytes int64
	// LookOnly opens the store for Check, Vault, Close and reading whole kinds, and writes nothing to it.
	LookOnly bool

	// Policy answers what a write needs beyond its own verb.
	Policy registry.Policy
	// ShedRule, if set, names a rule that binds someone as they were and not as they would be, or is empty.
	ShedRule func(was, wouldBe *user.DefaultInfo) string
	// CA returns the CA that signs users' certificates.
	CA func() *pki.CA
	// MaxTTL is the longest life of a credential, and LoginMaxAge that of a login.
	MaxTTL, LoginMaxAge time.Duration
	// LoginLimits, if set, returns the limits in force. maxAge replaces LoginMaxAge, and a user whom their
	// provider has not confirmed within confirmWithin is listed as such.
	LoginLimits func() (maxAge, confirmWithin time.Duration)
	// Clusters names the clusters that are served.
	Clusters func() []string
	// ClusterDirectory, if set, tells a new token which clusters its names mean.
	ClusterDirectory *clusterid.Directory
	// MayServe is false only if every destination is known to lack a resource.
	MayServe func(group, resource string) bool
	// ClusterScoped is true only if a resource is known to lie outside namespaces.
	ClusterScoped func(group, resource string) bool
	// CheckExpression compiles an admission policy's CEL, and PoliciesOff is set if no
	// hook would apply it.
	CheckExpression func(string) error
	PoliciesOff     bool
	// RuleWarnings, if set, returns the warnings for whoever writes a valid deny rule, admission policy, grant policy,
	// fleet binding or token.
	RuleWarnings func(ctx context.Context, rule runtime.Object) []string
	Observer     Observer
	Log          *slog.Logger
}

// Store is an open store.
type Store struct {
	options     Options
	client      *etcd.Client
	registry    *registry.Registry
	follower    *lookup.Follower
	users       *lookup.Cache[v1.User]
	tokens      *lookup.Cache[v1.AccessToken]
	sshKeys     *lookup.Cache[v1.SSHKey]
	systemUsers sync.Map
	usage       lookup.Usage
	revocations revocations
	replicas    *replicas.Group
}

// Open connects to the store. Run must follow, or it goes stale.
func Open(ctx context.Context, options Options) (*Store, error) {
	client, err := etcd.Open(ctx, etcd.Options{
		Endpoints: options.Endpoints,
		TLS:       options.TLS,
		Dir:       options.Dir,
		History:   history,
		Quota:     options.QuotaBytes,
		Prefix:    options.Prefix,
		LookOnly:  options.LookOnly,
		Log:       options.Log,
	})
	if err != nil {
		return nil, err
	}
	s := &Store{options: options, client: client}
	shared := client.Client
	if len(options.Endpoints) == 0 {
		shared = nil // The folder's lock admits no other.
	}
	s.replicas = replicas.New(shared, client.Prefix+etcd.LiveFolder, options.MaxStaleness, options.Log)
	if options.LookOnly {
		return s, nil
	}
	if err := s.start(ctx); err != nil {
		client.Close()
		return nil, err
	}
	return s, nil
}

func (s *Store) start(ctx context.Context) error {
	loginLimits := s.options.LoginLimits
	if loginLimits == nil {
		loginLimits = func() (_, _ time.Duration) { return s.options.LoginMaxAge, math.MaxInt64 }
	}
	var err error
	s.registry, err = registry.New(registry.Options{
		Client: s.client, Policy: s.options.Policy, CA: s.options.CA, MaxTTL: s.options.MaxTTL, LoginLimits: loginLimits,
		Clusters: s.options.Clusters, MayServe: s.options.MayServe, ClusterScoped: s.options.ClusterScoped,
		ClusterDirectory: s.options.ClusterDirectory,
		CheckExpression:  s.options.CheckExpression, PoliciesOff: s.options.PoliciesOff, RuleWarnings: s.options.RuleWarnings,
		ShedRule: s.options.ShedRule, Written: s.written, Revoked: s.Revoked, UserWritten: s.options.Observer.UserWritten,
	})
	if err != nil {
		return err
	}
	s.usage.Write = s.registry.RecordUse
	s.users = lookup.NewCache(cachedUsers, true, s.registry.User)
	s.tokens = lookup.NewCache(cachedTokens, false, s.fetchToken)
	s.sshKeys = lookup.NewCache(cachedSSHKeys, true, s.registry.SSHKey)
	s.follower = &lookup.Follower{
		Client: s.client, Interval: min(time.Second, s.options.MaxStaleness/4),
		Changed: s.changed, Tables: s.tables(), Lost: s.lost, Log: s.options.Log,
	}
	return s.follower.Start(ctx)
}

// fetchToken lets the watch catch up with a token that another replica has just made, so that its
// user is not taken from before it.
func (s *Store) fetchToken(ctx context.Context, name string) (*v1.AccessToken, error) {
	token, err := s.registry.Token(ctx, name)
	if token != nil {
		if revision, _ := strconv.ParseInt(token.ResourceVersion, 10, 64); !s.follower.WaitFor(revision) {
			s.users.Forget(token.Spec.User)
		}
	}
	return token, err
}

// Run keeps the caches current until the context ends. It
// fails only if an embedded etcd stops.
func (s *Store) Run(ctx context.Context) error {
	var running sync.WaitGroup
	defer running.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	running.Go(func() { s.follower.Run(ctx) })
	running.Go(func() { s.keepRecordingUse(ctx) })
	running.Go(func() { s.client.Maintain(ctx) })
	select {
	case <-ctx.Done():
		return nil
	case <-s.client.Stopped():
		return errors.New("the embedded etcd stopped; see its errors above")
	}
}

func (s *Store) keepRecordingUse(ctx context.Context) {
	// A failure leaves the uses in memory for the next time, and the follower reports outages.
	wait.UntilWithContext(ctx, func(ctx context.Context) { _ = s.usage.Flush(ctx, false) }, 500*time.Millisecond)
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*time.Second)
	defer cancel()
	_ = s.usage.Flush(ctx, true)
}

// NoteUse records that a token has just been used.
func (s *Store) NoteUse(token *v1.AccessToken) { s.usage.Note(token) }

// HoldToken counts a token as in use until release is called.
func (s *Store) HoldToken(name string) (release func()) { return s.usage.Hold(name) }

// LastUse returns when a token was last used, or else created.
func (s *Store) LastUse(token *v1.AccessToken) time.Time { return s.usage.Last(token) }

// Close disconnects, after Run has returned.
func (s *Store) Close() { s.client.Close() }

// Check asks etcd whether it answers and takes writes.
func (s *Store) Check(ctx context.Context) error { return s.client.Check(ctx) }

// Err returns nil while what is known of the store may be relied on.
func (s *Store) Err() error {
	if err := s.follower.Err(); err != nil {
		return err
	}
	if s.follower.Age() > s.options.MaxStaleness {
		return errStale
	}
	return nil
}

// User returns a user, or nil if there is none. It must not be changed. Its Name is the user name,
// even where the API's object has that escaped. A system: name is answered however stale the store is.
func (s *Store) User(ctx context.Context, name string) (*v1.User, error) {
	if identity.IsSystem(name) {
		return s.systemUser(name), nil
	}
	if err := s.Err(); err != nil {
		return nil, err
	}
	return s.users.Get(ctx, name)
}

// Token returns a token's record, or nil if there is none. It must not be changed.
func (s *Store) Token(ctx context.Context, name string) (*v1.AccessToken, error) {
	if err := s.Err(); err != nil {
		return nil, err
	}
	return s.tokens.Get(ctx, name)
}

// SSHKey returns a key's record, or nil if there is none. It must not be changed.
func (s *Store) SSHKey(ctx context.Context, name string) (*v1.SSHKey, error) {
	if err := s.Err(); err != nil {
		return nil, err
	}
	return s.sshKeys.Get(ctx, name)
}

// SSHKeyByHash is SSHKey by the key's SHA-256 in hex. It always asks etcd.
func (s *Store) SSHKeyByHash(ctx context.Context, hash string) (*v1.SSHKey, error) {
	return s.registry.SSHKeyByHash(ctx, hash)
}

// Issuers returns the other users who issued a credential, or one that led to it. It always asks etcd.
func (s *Store) Issuers(ctx context.Context, credential identity.Credential) ([]v1.Principal, error) {
	return s.registry.Issuers(ctx, credential)
}

// Spend reports whether this is the first use of a name within a time, on any replica.
func (s *Store) Spend(ctx context.Context, name string, remember time.Duration) (bool, error) {
	return s.client.Claim(ctx, "spent/"+name, remember)
}

// Spent reports whether Spend would say no, and writes nothing.
func (s *Store) Spent(ctx context.Context, name string) (bool, error) {
	return s.client.Has(ctx, "spent/"+name)
}

// Lock waits until no one else on any replica holds a name, and holds it until unlock is called, or
// at most for a time.
func (s *Store) Lock(ctx context.Context, name string, atMost time.Duration) (unlock func(), _ error) {
	return s.client.Lock(ctx, etcd.LiveFolder+"locks/"+name, atMost)
}

// Logins writes the users and tokens of sign-ons, for which the gateway itself vouches.
type Logins = registry.Logins

// Logins returns them.
func (s *Store) Logins() Logins { return s.registry.Logins() }

// TokenCached reports whether Token would answer without asking etcd.
func (s *Store) TokenCached(name string) bool { return s.tokens.Has(name) }

// API returns the stored resources, by API group and name, and their scheme.
func (s *Store) API() (*runtime.Scheme, map[string]map[string]rest.Storage) {
	return s.registry.Scheme, s.registry.Resources
}

// Replicas is the gateways on this store.
func (s *Store) Replicas() *replicas.Group { return s.replicas }

// Vitals describes the store for metrics.
func (s *Store) Vitals() stats.Store {
	used, quota := s.client.Quota()
	return stats.Store{
		Age: s.follower.Age(), Members: s.client.Members(), UsedBytes: used, QuotaBytes: quota, Format: s.client.Format(),
		Caches: []stats.Cache{s.tokens.Stats("tokens"), s.users.Stats("users"), s.sshKeys.Stats("sshkeys")},
	}
}
