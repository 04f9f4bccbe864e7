package auditor

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/uuid"
	strictjson "sigs.k8s.io/json"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/files/shape"
	"github.com/gatehouse/gatehouse/internal/historyapi"
	"github.com/gatehouse/gatehouse/internal/policy/fleetbinding"
	"github.com/gatehouse/gatehouse/policycache"
	"github.com/gatehouse/gatehouse/server/internal/access"
	"github.com/gatehouse/gatehouse/server/internal/call"
)

// proposal is a client's, checked.
type proposal struct {
	historyapi.Proposal
	change access.Change
	notes  []string
}

func (s *Service) readProposal(c *call.Call) (*proposal, error) {
	ctx, p := c.Context(), &proposal{}
	limit := call.BodyLimit{What: "a change to simulate", Size: shape.Size{Bytes: 8 << 20, Nodes: 300_000, Depth: 32}}
	body, err := limit.Read(ctx, c.Request.Body, c.Request.ContentLength)
	if err == nil {
		err = limit.Check(ctx, body, runtime.ContentTypeJSON)
	}
	if err == nil {
		err = decodeStrictly(body, &p.Proposal)
	}
	if err != nil {
		return nil, err
	}
	if _, err := s.PolicyOf(p.Cluster); err != nil && p.Cluster != "" {
		return nil, call.BadRequest("the cluster %.100q %v", p.Cluster, err)
	}
	p.change = access.Change{DenyRules: map[string]*v1.DenyRule{}, FleetBindings: map[string]*v1.FleetBinding{}}
	for i, text := range slices.Concat(p.Objects, p.Deleted) {
		if err := s.take(ctx, p, text, i >= len(p.Objects)); err != nil {
			return nil, err
		}
	}
	return p, nil
}

func decodeStrictly[T any](text []byte, into T) error {
	unknown, err := strictjson.UnmarshalStrict(text, into)
	if err = cmp.Or(append([]error{err}, unknown...)...); err != nil {
		return call.BadRequest("the change cannot be read: %.500v", err)
	}
	return nil
}

type object interface {
	runtime.Object
	metav1.Object
}

func (s *Service) take(ctx context.Context, p *proposal, text json.RawMessage, deleted bool) error {
	var header metav1.PartialObjectMetadata
	if err := json.Unmarshal(text, &header); err != nil || header.Name == "" {
		return call.BadRequest("each object of a change needs a kind and a name")
	}
	what := fmt.Sprintf("the %.100s %.300q", header.Kind, header.Name)
	if header.Kind == "AdmissionPolicy" || header.Kind == "GrantPolicy" {
		p.notes = append(p.notes, "the effect of "+what+" is unknown, since that kind cannot be simulated")
		return nil
	}
	o, known := map[string]object{
		"DenyRule": &v1.DenyRule{}, "FleetBinding": &v1.FleetBinding{}, "Role": &rbacv1.Role{}, "ClusterRole": &rbacv1.ClusterRole{},
		"RoleBinding": &rbacv1.RoleBinding{}, "ClusterRoleBinding": &rbacv1.ClusterRoleBinding{},
	}[header.Kind]
	if !known {
		return call.BadRequest("%s cannot be simulated; deny rules, fleet bindings, roles and bindings can", what)
	}
	if err := decodeStrictly(text, o); err != nil {
		return err
	}
	o.SetUID(uuid.NewUUID())
	o.SetCreationTimestamp(metav1.Now())
	exists, err := s.add(ctx, p, o, deleted)
	if err == nil && deleted && !exists {
		err = call.BadRequest("%s cannot be deleted, since there is none", what)
	}
	return err
}

func (s *Service) add(ctx context.Context, p *proposal, o object, deleted bool) (exists bool, _ error) {
	name := o.GetName()
	switch o := o.(type) {
	case *v1.DenyRule:
		if deleted {
			p.change.DenyRules[name] = nil
			return slices.ContainsFunc(s.Rules.Deny.All(), func(r *v1.DenyRule) bool { return r.Name == name }), nil
		}
		p.change.DenyRules[name] = o
		if o.Spec.Mode == v1.ModeWarn || o.Spec.Mode == v1.ModeAudit {
			p.notes = append(p.notes, fmt.Sprintf("the deny rule %q is in the mode %s, and so refuses nothing", name, o.Spec.Mode))
		}
		return true, s.Check(ctx, "denyrules", o)
	case *v1.FleetBinding:
		if deleted {
			p.change.FleetBindings[name] = nil
			return slices.ContainsFunc(s.Rules.Fleet.All(), func(b *fleetbinding.Binding) bool { return b.Name == name }), nil
		}
		p.change.FleetBindings[name] = o
		return true, s.Check(ctx, "fleetbindings", o)
	}
	policy, err := s.PolicyOf(cmp.Or(p.RBACCluster, p.Cluster))
	if err != nil {
		return false, call.BadRequest("the cluster that the roles and bindings are for %v", err)
	} else if err := policy.RBAC.Err(); err != nil {
		return false, call.Unavailable("%s: %v", policy.Target, err)
	} else if _, err := policycache.FromObjects(o); err != nil {
		return false, call.BadRequest("%v", err)
	}
	p.change.Cluster = policy.Target.Cluster
	if !deleted {
		p.change.RBAC = append(p.change.RBAC, o)
		return true, nil
	}
	p.change.DeletedRBAC = append(p.change.DeletedRBAC, o)
	return has(policy.RBAC, o), nil
}

func has(rbac *policycache.Cache, o object) bool {
	switch o.(type) {
	case *rbacv1.ClusterRole:
		_, exists := rbac.ClusterRole(o.GetName())
		return exists
	case *rbacv1.Role:
		return rbac.Role(o.GetNamespace(), o.GetName()) != nil
	}
	return slices.ContainsFunc(rbac.AllBindings(), func(b *policycache.Binding) bool {
		return b.Name == o.GetName() && b.Namespace == o.GetNamespace()
	})
}
