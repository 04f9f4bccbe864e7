package storage

import (
	"context"
	"encoding/json"
	"slices"
	"strings"
	"sync"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/authentication/user"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/policy/clusterid"
	"github.com/gatehouse/gatehouse/storage/internal/etcd"
	"github.com/gatehouse/gatehouse/storage/internal/lookup"
	"github.com/gatehouse/gatehouse/storage/internal/registry"
)

// Observer hears of what can take access away, after the store's own answers have
// changed. Its functions must not block.
type Observer struct {
	// Revoked gets a credential's ID.
	Revoked func(id string)
	// UserChanged gets a user's name.
	UserChanged func(name string)
	// UserWritten, if set, is told of this replica's own writes alone. old is nil for a new user, and user for a deleted one.
	UserWritten func(ctx context.Context, user, old *v1.User)
	// DenyRule gets each rule, from the start on, and nil for one that is gone.
	DenyRule func(name string, rule *v1.DenyRule)
	// AdmissionPolicy is as DenyRule.
	AdmissionPolicy func(name string, policy *v1.AdmissionPolicy)
	// Grant is as DenyRule. One that cannot be read counts as gone.
	Grant func(name string, grant *v1.Grant)
	// Cluster and FleetBinding, if set, are as Grant.
	Cluster      func(name string, cluster *v1.Cluster)
	FleetBinding func(name string, binding *v1.FleetBinding)
	// Approval and Passkey, if set, are as Grant. So is GrantPolicy, save that one which cannot be read covers all and allows nothing.
	Approval    func(name string, approval *v1.Approval)
	Passkey     func(name string, passkey *v1.Passkey)
	GrantPolicy func(name string, policy *v1.GrantPolicy)
	// ClusterName, if set, gets each record of which cluster a name has led to, from the start on.
	ClusterName func(clusterid.Record)
	// Lost says that any token or user may have changed.
	Lost func()
}

// revocations is the fingerprints of all revoked certificates.
type revocations struct {
	mu  sync.RWMutex
	set map[string]bool
}

// Revoked reports whether a certificate is revoked, however stale the store is.
func (s *Store) Revoked(fingerprint string) bool {
	s.revocations.mu.RLock()
	defer s.revocations.mu.RUnlock()
	return s.revocations.set[fingerprint]
}

// heldWhole returns the resources of which every object is followed, with what is told of each.
func (s *Store) heldWhole() []heldResource {
	observer := &s.options.Observer
	return []heldResource{
		// Before the grants, which end with their cluster.
		{registry.ClustersResource, giving(s, "cluster", observer.Cluster)},
		{registry.ClusterNamesFolder, s.setClusterName},
		{registry.RevocationsResource, s.setRevocation},
		{registry.DenyRulesResource, s.setDenyRule},
		{registry.AdmissionPoliciesResource, s.setAdmissionPolicy},
		{registry.GrantPoliciesResource, s.setGrantPolicy},
		{registry.GrantsResource, giving(s, "grant", observer.Grant)},
		{registry.FleetBindingsResource, giving(s, "fleet binding", observer.FleetBinding)},
		{registry.PasskeysResource, giving(s, "passkey", observer.Passkey)},
		{registry.ApprovalsResource, giving(s, "approval", observer.Approval)},
	}
}

type heldResource struct {
	folder string
	set    func(name string, value []byte)
}

func (s *Store) tables() []*lookup.Table {
	s.revocations.set = map[string]bool{}
	tables := s.systemUserTables()
	for _, held := range s.heldWhole() {
		tables = append(tables, &lookup.Table{Prefix: s.client.Prefix + held.folder + "/", Set: held.set})
	}
	return tables
}

func (s *Store) setRevocation(fingerprint string, value []byte) {
	s.revocations.mu.Lock()
	if value == nil {
		delete(s.revocations.set, fingerprint)
	} else {
		s.revocations.set[fingerprint] = true
	}
	s.revocations.mu.Unlock()
	s.options.Observer.Revoked(identity.Credential{Kind: identity.Certificate, Name: fingerprint}.ID())
}

func (s *Store) setDenyRule(name string, value []byte) {
	var rule *v1.DenyRule
	if err := json.Unmarshal(value, &rule); value != nil && (err != nil || rule == nil) {
		s.options.Log.Error("a stored deny rule cannot be read, so it refuses everything; replace it in etcd", "name", name, "error", err)
		all := []string{"*"}
		rule = &v1.DenyRule{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: v1.DenyRuleSpec{
			Subjects: []rbacv1.Subject{
				{Kind: rbacv1.GroupKind, Name: user.AllAuthenticated},
				{Kind: rbacv1.GroupKind, Name: user.AllUnauthenticated},
			},
			Rules:   []rbacv1.PolicyRule{{Verbs: all, APIGroups: all, Resources: all}, {Verbs: all, NonResourceURLs: all}},
			Message: "it is stored in a form that cannot be read",
		}}
	}
	s.options.Observer.DenyRule(name, rule)
}

func (s *Store) setAdmissionPolicy(name string, value []byte) {
	var policy *v1.AdmissionPolicy
	if err := json.Unmarshal(value, &policy); value != nil && (err != nil || policy == nil) {
		s.options.Log.Error("a stored admission policy cannot be read, so it refuses every write; replace it in etcd",
			"name", name, "error", err)
		all := []string{"*"}
		policy = &v1.AdmissionPolicy{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: v1.AdmissionPolicySpec{
			Rules:       []v1.AdmissionRule{{APIGroups: all, Resources: []string{"*/*"}, Operations: all}},
			Validations: []v1.Validation{{Expression: "false", Message: "it is stored in a form that cannot be read"}},
		}}
	}
	s.options.Observer.AdmissionPolicy(name, policy)
}

func (s *Store) setGrantPolicy(name string, value []byte) {
	var policy *v1.GrantPolicy
	if err := json.Unmarshal(value, &policy); value != nil && (err != nil || policy == nil) {
		s.options.Log.Error("a stored grant policy cannot be read, so only other policies give grants; replace it in etcd",
			"name", name, "error", err)
		policy = &v1.GrantPolicy{ObjectMeta: metav1.ObjectMeta{Name: name}}
	}
	if observe := s.options.Observer.GrantPolicy; observe != nil {
		observe(name, policy)
	}
}

// giving passes on the objects of a kind that gives access, to an observer that may be nil. One that cannot be read counts as gone.
func giving[T any](s *Store, what string, observe func(name string, object *T)) func(name string, value []byte) {
	return func(name string, value []byte) {
		var object *T
		if err := json.Unmarshal(value, &object); value != nil && err != nil {
			s.options.Log.Error("a stored "+what+" cannot be read, so it gives nothing; delete it in etcd", "name", name, "error", err)
			object = nil
		}
		if observe != nil {
			observe(name, object)
		}
	}
}

func (s *Store) split(key string) (resource, name string) {
	resource, name, _ = strings.Cut(strings.TrimPrefix(key, s.client.Prefix), "/")
	return resource, name
}

// changed follows the watch; value is nil for a deletion.
func (s *Store) changed(key string, value []byte) {
	switch resource, name := s.split(key); resource {
	case registry.UsersResource:
		s.users.Forget(identity.UserName(name))
		s.options.Observer.UserChanged(identity.UserName(name))
	case registry.SSHKeysResource:
		s.sshKeys.Forget(name)
		s.options.Observer.Revoked(identity.Credential{Kind: identity.SSHKey, Name: name}.ID())
	case registry.TokensResource:
		// An active token is rewritten every minute, and must stay known through that.
		var token *v1.AccessToken
		if value != nil && s.tokens.Has(name) && json.Unmarshal(value, &token) == nil && token != nil && token.DeletionTimestamp == nil {
			s.tokens.Replace(name, token)
			return
		}
		s.tokens.Forget(name)
		s.options.Observer.Revoked(identity.Credential{Kind: identity.Token, Name: name}.ID())
	}
}

// written puts a write of this gateway's in force before it is acknowledged.
func (s *Store) written(write etcd.Write) {
	resource, name := s.split(write.Key)
	systemUser := resource == registry.UsersResource && identity.IsSystem(identity.UserName(name))
	switch {
	case resource == registry.UsersResource && !systemUser, resource == registry.SSHKeysResource,
		resource == registry.TokensResource && write.Deletes:
		s.changed(write.Key, nil)
	case systemUser, slices.ContainsFunc(s.heldWhole(), func(held heldResource) bool { return held.folder == resource }):
		switch {
		case s.follower.WaitFor(write.Revision):
		case resource == registry.RevocationsResource && !write.Deletes:
			s.setRevocation(name, []byte{})
		default:
			s.options.Log.Warn("a change is stored but not yet in force, since the watch of etcd lags", "resource", resource, "name", name)
		}
	}
}

func (s *Store) lost() {
	s.users.ForgetAll()
	s.tokens.ForgetAll()
	s.sshKeys.ForgetAll()
	s.options.Observer.Lost()
}
