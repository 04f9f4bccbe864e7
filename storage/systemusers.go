package storage

import (
	"encoding/json"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/storage/internal/lookup"
	"github.com/gatehouse/gatehouse/storage/internal/registry"
)

// Users with system: names exist only to be disabled, so they are few. They are held whole, so that
// no node or service account waits for etcd.

// systemUser returns nil if there is none.
func (s *Store) systemUser(name string) *v1.User {
	found, _ := s.systemUsers.Load(name)
	u, _ := found.(*v1.User)
	return u
}

// systemUserTables has one table for the names that are written as they are, and one for those that are escaped.
func (s *Store) systemUserTables() (tables []*lookup.Table) {
	for _, start := range identity.SystemObjectPrefixes() {
		tables = append(tables, &lookup.Table{
			Prefix: s.client.Prefix + registry.UsersResource + "/" + start,
			Set:    func(rest string, value []byte) { s.setSystemUser(identity.UserName(start+rest), value) },
		})
	}
	return tables
}

func (s *Store) setSystemUser(name string, value []byte) {
	u := &v1.User{}
	_ = json.Unmarshal(value, u) // One that cannot be read is disabled all the same.
	u.Name, u.Spec.Disabled = name, true
	if value == nil || u.DeletionTimestamp != nil {
		s.systemUsers.Delete(name)
	} else {
		s.systemUsers.Store(name, u)
	}
	s.options.Observer.UserChanged(name)
}
