package storage

import (
	"context"
	"encoding/json"
	"slices"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/budget"
	"github.com/gatehouse/gatehouse/storage/internal/etcd"
	"github.com/gatehouse/gatehouse/storage/internal/registry"
)

// Users reads every user from etcd, save those who are being deleted. They are named as by User.
// LookOnly suffices for it.
func (s *Store) Users(ctx context.Context) ([]*v1.User, error) {
	users, err := readAll[v1.User](ctx, s.client, registry.UsersResource)
	for _, u := range users {
		registry.WithUserName(u)
	}
	return slices.DeleteFunc(users, func(u *v1.User) bool { return u.DeletionTimestamp != nil }), err
}

// DenyRules reads every deny rule from etcd. LookOnly suffices for it.
func (s *Store) DenyRules(ctx context.Context) ([]*v1.DenyRule, error) {
	return readAll[v1.DenyRule](ctx, s.client, registry.DenyRulesResource)
}

// AdmissionPolicies reads every admission policy from etcd. LookOnly suffices for it.
func (s *Store) AdmissionPolicies(ctx context.Context) ([]*v1.AdmissionPolicy, error) {
	return readAll[v1.AdmissionPolicy](ctx, s.client, registry.AdmissionPoliciesResource)
}

// Clusters reads every Cluster object from etcd. LookOnly suffices for it.
func (s *Store) Clusters(ctx context.Context) ([]*v1.Cluster, error) {
	return readAll[v1.Cluster](ctx, s.client, registry.ClustersResource)
}

// FleetBindings reads every fleet binding from etcd. LookOnly suffices for it.
func (s *Store) FleetBindings(ctx context.Context) ([]*v1.FleetBinding, error) {
	return readAll[v1.FleetBinding](ctx, s.client, registry.FleetBindingsResource)
}

// GrantPolicies reads every grant policy from etcd. LookOnly suffices for it.
func (s *Store) GrantPolicies(ctx context.Context) ([]*v1.GrantPolicy, error) {
	return readAll[v1.GrantPolicy](ctx, s.client, registry.GrantPoliciesResource)
}

// Passkeys reads every passkey from etcd. LookOnly suffices for it.
func (s *Store) Passkeys(ctx context.Context) ([]*v1.Passkey, error) {
	return readAll[v1.Passkey](ctx, s.client, registry.PasskeysResource)
}

// readAll leaves out what cannot be decoded. Such a user cannot log in, and such a rule is logged and refuses everything.
func readAll[T any](ctx context.Context, client *etcd.Client, resource string) (all []*T, _ error) {
	for record, err := range client.Scan(ctx, etcd.Range{Folder: resource + "/"}) {
		if err == nil {
			err = budget.Take(ctx, 2*len(record.Value))
		}
		if err != nil {
			return nil, err
		}
		if object := new(T); json.Unmarshal(record.Value, object) == nil {
			all = append(all, object)
		}
	}
	return all, nil
}
