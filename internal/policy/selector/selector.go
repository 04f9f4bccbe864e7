// Package selector holds a rule's clusterSelector and namespaceSelector against the labels of a
// cluster and of its namespaces.
//
// It trusts those labels. What takes access away binds in doubt, as when a namespace's labels
// cannot be read, and what gives access does not count in doubt. No selector matches the own API.
package selector

import (
	"maps"
	"slices"
	"sync/atomic"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

// Labels is those of one cluster and of its namespaces. Its zero value knows none, and nil stands for the own API.
type Labels struct {
	// OfNamespace may be nil. known is false of a namespace that is not in a current mirror.
	OfNamespace func(name string) (_ map[string]string, known bool)

	ofCluster atomic.Pointer[labels.Set]
}

// SetCluster replaces the cluster's labels, and reports whether they differ.
func (l *Labels) SetCluster(next map[string]string) (changed bool) {
	old := l.ofCluster.Swap(new(labels.Set(next)))
	return old == nil || !maps.Equal(*old, next)
}

// OfCluster returns the cluster's labels, which must not be changed.
func (l *Labels) OfCluster() map[string]string {
	if known := l.ofCluster.Load(); known != nil {
		return *known
	}
	return nil
}

// Pair is a rule's two selectors. Its zero value has neither, and matches everywhere.
type Pair struct {
	cluster, namespace labels.Selector
	// invalid is set if one of them could not be read.
	invalid bool
}

// Compile takes nil for a selector that is absent.
func Compile(cluster, namespace *metav1.LabelSelector) (p Pair) {
	compile := func(written *metav1.LabelSelector) labels.Selector {
		if written == nil {
			return nil
		}
		compiled, err := metav1.LabelSelectorAsSelector(written)
		if err != nil {
			p.invalid, compiled = true, labels.Everything()
		}
		return compiled
	}
	p.cluster, p.namespace = compile(cluster), compile(namespace)
	return p
}

// SelectsNamespaces reports whether there is a namespaceSelector.
func (p *Pair) SelectsNamespaces() bool { return p.namespace != nil }

// BindsCluster reports whether what takes access away holds in a cluster.
func (p *Pair) BindsCluster(l *Labels) bool {
	if l == nil {
		return p.cluster == nil && p.namespace == nil
	}
	known := l.ofCluster.Load()
	return p.cluster == nil || known == nil || p.cluster.Matches(known)
}

// BindsNamespace reports whether what takes access away holds in one of a cluster's namespaces.
func (p *Pair) BindsNamespace(l *Labels, name string) bool {
	matches, known := p.matchNamespace(l, name)
	return matches || !known
}

// OpensCluster reports whether what gives access counts in a cluster.
func (p *Pair) OpensCluster(l *Labels) bool {
	return !p.invalid && l != nil && l.ofCluster.Load() != nil && p.BindsCluster(l)
}

// OpensNamespace reports whether what gives access counts in one of a cluster's namespaces.
func (p *Pair) OpensNamespace(l *Labels, name string) bool {
	matches, _ := p.matchNamespace(l, name)
	return matches && !p.invalid
}

// MatchesNamespace reports whether a namespace with some labels would be selected.
func (p *Pair) MatchesNamespace(held map[string]string) bool {
	return p.namespace == nil || p.namespace.Matches(labels.Set(held))
}

func (p *Pair) matchNamespace(l *Labels, name string) (matches, known bool) {
	if p.namespace == nil {
		return true, true
	}
	if l == nil || l.OfNamespace == nil {
		return false, false
	}
	held, known := l.OfNamespace(name)
	return known && p.MatchesNamespace(held), known
}

// MaxLabels bounds a cluster's labels, and a selector's requirements.
const MaxLabels = 64

// maxValues bounds the values of one requirement.
const maxValues = 1000

// Validate checks a selector, which may be nil.
func Validate(path *field.Path, written *metav1.LabelSelector) field.ErrorList {
	if written == nil {
		return nil
	}
	if count := len(written.MatchLabels) + len(written.MatchExpressions); count > MaxLabels {
		return field.ErrorList{field.TooMany(path, count, MaxLabels)}
	}
	for i, requirement := range written.MatchExpressions {
		if len(requirement.Values) > maxValues {
			return field.ErrorList{field.TooMany(path.Child("matchExpressions").Index(i).Child("values"), len(requirement.Values),
				maxValues)}
		}
	}
	return metavalidation.ValidateLabelSelector(written, metavalidation.LabelSelectorValidationOptions{}, path)
}

// ValidateLabels checks a cluster's labels.
func ValidateLabels(path *field.Path, held map[string]string) field.ErrorList {
	if len(held) > MaxLabels {
		return field.ErrorList{field.TooMany(path, len(held), MaxLabels)}
	}
	return metavalidation.ValidateLabels(held, path)
}

// ChangeableKeys returns the labels that a namespaceSelector reads, and that whoever may write a namespace
// can change. The API server itself keeps the label that holds a namespace's name.
func ChangeableKeys(written *metav1.LabelSelector) []string {
	if written == nil {
		return nil
	}
	keys := slices.Collect(maps.Keys(written.MatchLabels))
	for _, requirement := range written.MatchExpressions {
		keys = append(keys, requirement.Key)
	}
	slices.Sort(keys)
	return slices.DeleteFunc(slices.Compact(keys), func(key string) bool { return key == "kubernetes.io/metadata.name" })
}

// Describe words a selector as kubectl takes it.
func Describe(written *metav1.LabelSelector) string {
	if len(written.MatchLabels)+len(written.MatchExpressions) == 0 {
		return "<all>"
	}
	return metav1.FormatLabelSelector(written)
}
