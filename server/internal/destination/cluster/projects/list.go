package projects

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metatable "k8s.io/apimachinery/pkg/api/meta/table"
	"k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/gatehouse/gatehouse/internal/budget"
	"github.com/gatehouse/gatehouse/server/internal/call"
)

const (
	phaseField = "status.phase"
	// leastVersion is beyond any revision that etcd will reach.
	leastVersion   = 1 << 62
	continuePrefix = "projects."
)

// view is the namespaces as one call sees them.
type view struct {
	table
	projects *Projects
	call     *call.Call
}

// version is the sum of the digests of some namespaces, so that one can change without the others being read.
type version uint64

// versionOf is zero for nil.
func versionOf(n *corev1.Namespace) version {
	if n == nil {
		return 0
	}
	digest := sha256.Sum256([]byte(n.Name + " " + n.ResourceVersion))
	return version(binary.BigEndian.Uint64(digest[:]))
}

func (v version) String() string { return strconv.FormatUint(leastVersion|uint64(v)>>2, 10) }

// visible returns the selected namespaces by name.
func (v *view) visible(options *internalversion.ListOptions) (seen []*corev1.Namespace) {
	names := slices.Sorted(v.projects.policy.Projects(v.call.CurrentCaller(), v.call.Info.Verb, v.projects.namespaces.Names()))
	for _, name := range slices.Compact(names) {
		if n := v.selected(name, options); n != nil {
			seen = append(seen, n)
		}
	}
	return seen
}

// selected returns a namespace if it exists and the selectors match it.
func (v *view) selected(name string, options *internalversion.ListOptions) *corev1.Namespace {
	n := v.projects.namespaces.Get(name)
	if n == nil || options.LabelSelector != nil && !options.LabelSelector.Matches(labels.Set(n.Labels)) ||
		options.FieldSelector != nil && !options.FieldSelector.Empty() &&
			!options.FieldSelector.Matches(fields.Set{"metadata.name": n.Name, phaseField: string(n.Status.Phase)}) {
		return nil
	}
	return n
}

func (*view) NewList() runtime.Object { return &corev1.NamespaceList{} }

// List gives every page the first one's version. If the namespaces change in between,
// the watch that follows gets 410.
func (v *view) List(ctx context.Context, options *internalversion.ListOptions) (runtime.Object, error) {
	done, err := budget.Turn(ctx)
	if err != nil {
		return nil, err
	}
	defer done()
	seen, sum := v.visible(options), version(0)
	for _, n := range seen {
		sum += versionOf(n)
	}
	version := sum.String()
	if options.ResourceVersionMatch == metav1.ResourceVersionMatchExact && options.ResourceVersion != version {
		return nil, expired()
	}
	if options.Continue != "" {
		first, after, ok := parseContinue(options.Continue)
		if !ok {
			return nil, expired()
		}
		version, seen = first, slices.DeleteFunc(seen, func(n *corev1.Namespace) bool { return n.Name <= after })
	}
	list := &corev1.NamespaceList{ListMeta: metav1.ListMeta{ResourceVersion: version}, Items: []corev1.Namespace{}}
	if options.Limit > 0 && int64(len(seen)) > options.Limit {
		seen = seen[:options.Limit]
		list.Continue = continueToken(version, seen[len(seen)-1].Name)
	}
	// For the copies, and for their encoding.
	const perNamespace, perByte = 1 << 10, 4
	memory := 0
	for _, n := range seen {
		memory += perNamespace + perByte*n.Size()
	}
	v.call.WeighReply()
	if err := budget.Take(ctx, memory); err != nil {
		return nil, err
	}
	for _, n := range seen {
		list.Items = append(list.Items, *n.DeepCopy())
	}
	return list, nil
}

func continueToken(version, after string) string { return continuePrefix + version + "." + after }

func parseContinue(token string) (version, after string, ok bool) {
	rest, ours := strings.CutPrefix(token, continuePrefix)
	version, after, whole := strings.Cut(rest, ".")
	return version, after, ours && whole
}

// table has an API server's columns.
type table struct{}

func (table) ConvertToTable(_ context.Context, obj, options runtime.Object) (*metav1.Table, error) {
	rows, err := metatable.MetaToTableRow(obj, func(item runtime.Object, _ metav1.Object, name, age string) ([]any, error) {
		n, _ := item.(*corev1.Namespace)
		return []any{name, string(n.Status.Phase), age}, nil
	})
	result := &metav1.Table{Rows: rows}
	if common, err := meta.CommonAccessor(obj); err == nil {
		result.ResourceVersion = common.GetResourceVersion()
	}
	if list, ok := obj.(*corev1.NamespaceList); ok {
		result.Continue = list.Continue
	}
	if o, ok := options.(*metav1.TableOptions); !ok || o == nil || !o.NoHeaders {
		result.ColumnDefinitions = []metav1.TableColumnDefinition{
			{Name: "Name", Type: "string", Format: "name"}, {Name: "Status", Type: "string"}, {Name: "Age", Type: "string"},
		}
	}
	return result, err
}
