package doctor

import (
	"cmp"
	"fmt"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/server/internal/config"
)

type ruleKind int

const (
	denyRule ruleKind = iota
	admissionPolicy
	recordingRule
	grantPolicy
)

// rule is what the kinds have in common.
type rule struct {
	kind ruleKind
	// title names it in findings, and fieldPrefix begins the paths of its fields.
	title, fieldPrefix string
	// created is zero for a recording rule.
	created time.Time

	subjects, except                   []rbacv1.Subject
	clusters, namespaces               []string
	clusterSelector, namespaceSelector *metav1.LabelSelector
	// entries have operations for verbs in an admission policy. A recording rule has none.
	entries []rbacv1.PolicyRule
	// people is whom a deny rule or a grant policy asks for, under the path peoplePrefix.
	people       v1.Conditions
	peoplePrefix string
}

func fromDenyRule(stored *v1.DenyRule) *rule {
	spec := &stored.Spec
	return &rule{
		kind: denyRule, title: "deny rule " + stored.Name, fieldPrefix: "spec.", created: stored.CreationTimestamp.Time,
		subjects: spec.Subjects, except: spec.ExceptSubjects, clusters: spec.Clusters, namespaces: spec.Namespaces, entries: spec.Rules,
		clusterSelector: spec.ClusterSelector, namespaceSelector: spec.NamespaceSelector,
		people: *cmp.Or(spec.Unless, &v1.Conditions{}), peoplePrefix: "spec.unless.",
	}
}

func fromGrantPolicy(stored *v1.GrantPolicy) *rule {
	spec := &stored.Spec
	return &rule{
		kind: grantPolicy, title: "grant policy " + stored.Name, fieldPrefix: "spec.", created: stored.CreationTimestamp.Time,
		subjects: spec.Requesters, clusters: spec.Clusters, namespaces: spec.Namespaces,
		clusterSelector: spec.ClusterSelector, namespaceSelector: spec.NamespaceSelector,
		people: v1.Conditions{Approvers: spec.Approvers, PasskeyWithin: spec.PasskeyWithin}, peoplePrefix: "spec.",
	}
}

func fromAdmissionPolicy(stored *v1.AdmissionPolicy) *rule {
	spec := &stored.Spec
	r := &rule{
		kind: admissionPolicy, title: "admission policy " + stored.Name, fieldPrefix: "spec.", created: stored.CreationTimestamp.Time,
		subjects: spec.Subjects, except: spec.ExceptSubjects, clusters: spec.Clusters, namespaces: spec.Namespaces,
		clusterSelector: spec.ClusterSelector, namespaceSelector: spec.NamespaceSelector,
	}
	for _, entry := range spec.Rules {
		r.entries = append(r.entries, rbacv1.PolicyRule{APIGroups: entry.APIGroups, Resources: entry.Resources, Verbs: entry.Operations})
	}
	return r
}

func fromRecordingRule(index int, configured config.RecordingRule) *rule {
	subjects, except := configured.Subjects()
	return &rule{
		kind: recordingRule, title: fmt.Sprintf("recording.rules[%d]", index),
		subjects: subjects, except: except, clusters: configured.Clusters, namespaces: configured.Namespaces,
		clusterSelector: configured.ClusterSelector, namespaceSelector: configured.NamespaceSelector,
	}
}
