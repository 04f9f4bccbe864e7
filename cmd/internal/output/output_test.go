package output

import (
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestOneLongCellWidensOnlyItsOwnRow(t *testing.T) {
	long := strings.Repeat("g", 300)
	table := &metav1.Table{
		ColumnDefinitions: []metav1.TableColumnDefinition{{Name: "Groups"}, {Name: "Wide", Priority: 1}, {Name: "Age"}},
		Rows:              []metav1.TableRow{{Cells: []any{"süß,other", "w", "1d"}}, {Cells: []any{long, "w", "2d"}}},
	}
	var out strings.Builder
	err := Table(&out, table, false)
	if want := "GROUPS      AGE\nsüß,other   1d\n" + long + "   2d\n"; err != nil || out.String() != want {
		t.Errorf("got %v and\n%s", err, &out)
	}
}
