package registry

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	metatable "k8s.io/apimachinery/pkg/api/meta/table"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// column is one column of `kubectl get`, between the name and the age.
type column[T object] struct {
	name, description string
	// wide columns show only with -o wide.
	wide bool
	cell func(T) string
}

type table[T object] []column[T]

func (t table[T]) ConvertToTable(_ context.Context, obj, options runtime.Object) (*metav1.Table, error) {
	rows, err := metatable.MetaToTableRow(obj, func(item runtime.Object, _ metav1.Object, name, age string) ([]any, error) {
		cells := []any{name}
		for _, c := range t {
			cells = append(cells, c.cell(as[T](item)))
		}
		return append(cells, age), nil
	})
	if err != nil {
		return nil, err
	}
	result := &metav1.Table{Rows: rows}
	if list, err := meta.ListAccessor(obj); err == nil {
		result.ResourceVersion, result.Continue = list.GetResourceVersion(), list.GetContinue()
		result.RemainingItemCount = list.GetRemainingItemCount()
	} else if single, err := meta.CommonAccessor(obj); err == nil {
		result.ResourceVersion = single.GetResourceVersion()
	}
	if o, ok := options.(*metav1.TableOptions); !ok || o == nil || !o.NoHeaders {
		result.ColumnDefinitions = t.definitions()
	}
	return result, nil
}

func (t table[T]) definitions() []metav1.TableColumnDefinition {
	definitions := []metav1.TableColumnDefinition{{Name: "Name", Type: "string", Format: "name", Description: "The object's name."}}
	for _, c := range t {
		definition := metav1.TableColumnDefinition{Name: c.name, Type: "string", Description: c.description}
		if c.wide {
			definition.Priority = 1
		}
		definitions = append(definitions, definition)
	}
	return append(definitions, metav1.TableColumnDefinition{Name: "Age", Type: "string", Description: "How long ago it was created."})
}

// listCell cuts a long list short, since kubectl pads every row to the longest cell.
func listCell(values ...string) string {
	const width = 200
	shown, length := 0, 0
	for ; shown < len(values) && (shown == 0 || length+len(values[shown]) <= width); shown++ {
		length += len(values[shown]) + 1
	}
	text := cmp.Or(strings.Join(values[:shown], ","), "<none>")
	if shown < len(values) {
		text += fmt.Sprintf(" + %d more...", len(values)-shown)
	}
	return text
}
