package config

import (
	"fmt"
	"slices"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/gatehouse/gatehouse/internal/policy/selector"
)

// Recording says which execs and attaches are recorded, and how much of them is kept.
type Recording struct {
	Rules     []RecordingRule `json:"rules"`
	Retention Span            `json:"retention"`
	// These are pointers so that a 0, which could mean none or no limit, can be refused.
	MaxSessionMiB *int `json:"maxSessionMiB"`
	MaxUserMiB    *int `json:"maxUserMiB"`
	MaxTotalMiB   *int `json:"maxTotalMiB"`
}

// RecordingRule selects sessions. A list that is left out selects all.
type RecordingRule struct {
	Clusters          []string              `json:"clusters"`
	Namespaces        []string              `json:"namespaces"`
	Users             []string              `json:"users"`
	Groups            []string              `json:"groups"`
	ExceptUsers       []string              `json:"exceptUsers"`
	ExceptGroups      []string              `json:"exceptGroups"`
	ClusterSelector   *metav1.LabelSelector `json:"clusterSelector"`
	NamespaceSelector *metav1.LabelSelector `json:"namespaceSelector"`
	// Selectors is those two, compiled.
	Selectors selector.Pair `json:"-"`
	// Input records what is typed too.
	Input bool `json:"input"`
	// Required refuses or ends a session that cannot be recorded.
	Required *bool `json:"required"`
}

// Subjects returns whom the rule names, and whom it leaves out, as a binding would name them.
func (r *RecordingRule) Subjects() (subjects, except []rbacv1.Subject) {
	named := func(kind string, names []string) (all []rbacv1.Subject) {
		for _, name := range names {
			all = append(all, rbacv1.Subject{Kind: kind, Name: name})
		}
		return all
	}
	return append(named(rbacv1.UserKind, r.Users), named(rbacv1.GroupKind, r.Groups)...),
		append(named(rbacv1.UserKind, r.ExceptUsers), named(rbacv1.GroupKind, r.ExceptGroups)...)
}

func (r *Recording) applyDefaults(*Config) {
	orElse(&r.Retention, "30d")
	// A quarter of etcd's usual quota.
	orElse(&r.MaxTotalMiB, new(512))
	orElse(&r.MaxUserMiB, new(max(1, *r.MaxTotalMiB/8)))
	orElse(&r.MaxSessionMiB, new(64))
	for i := range r.Rules {
		rule := &r.Rules[i]
		orElse(&rule.Required, new(true))
		rule.Selectors = selector.Compile(rule.ClusterSelector, rule.NamespaceSelector)
	}
}

func (*Recording) paths() []*string { return nil }

func (r *Recording) validate(f *faults, c *Config) {
	f.span("recording.retention", r.Retention, time.Second)
	f.between("recording.maxSessionMiB", *r.MaxSessionMiB, 1, 1024)
	embeddedMost := max(c.Storage.QuotaMiB/2, 1024)
	switch total := *r.MaxTotalMiB; {
	case total > embeddedMost && len(c.Storage.Etcd.Endpoints) == 0:
		f.add("recording.maxTotalMiB", "must be at most %d, half of the embedded etcd's quota; "+
			"for more, set a larger storage.quotaMiB, or use an external etcd", embeddedMost)
	case total < 1 || total > 16<<10:
		f.between("recording.maxTotalMiB", total, 1, 16<<10)
	case *r.MaxUserMiB < 1 || *r.MaxUserMiB > total:
		f.add("recording.maxUserMiB", "must be between 1 and recording.maxTotalMiB, which is %d", total)
	}
	for i, rule := range r.Rules {
		rule.validate(f, fmt.Sprintf("recording.rules[%d]", i), c)
	}
}

// validate refuses what would select nothing, since nobody would notice that nothing is recorded.
func (r *RecordingRule) validate(f *faults, key string, c *Config) {
	f.notEmpty(key+".clusters", r.Clusters)
	f.notEmpty(key+".namespaces", r.Namespaces)
	f.notEmpty(key+".users", r.Users)
	f.notEmpty(key+".groups", r.Groups)
	f.selector(key, "cluster", r.ClusterSelector, r.Clusters)
	f.selector(key, "namespace", r.NamespaceSelector, r.Namespaces)
	for _, name := range r.Clusters {
		if !c.hasCluster(name) {
			f.add(key+".clusters", "%q is not among the clusters of this file; "+
				"to select all, leave the key out, and for others use clusterSelector", name)
		}
	}
	for _, name := range r.Namespaces {
		if len(validation.IsDNS1123Label(name)) > 0 {
			f.add(key+".namespaces", "%q is not the name of a namespace; to select all, leave the key out", name)
		}
	}
	f.subjects(key, "select", slices.Concat(r.Users, r.Groups, r.ExceptUsers, r.ExceptGroups))
}

// selector checks a rule's selector of clusters or of namespaces, beside its list of their names.
func (f *faults) selector(key, of string, written *metav1.LabelSelector, names []string) {
	key += "." + of + "Selector"
	if written != nil && names != nil {
		f.add(key, "takes the place of %ss; set one of them", of)
	}
	for _, fault := range selector.Validate(field.NewPath(key), written) {
		*f = append(*f, fault)
	}
}
