package recording

import (
	"testing"

	v1 "github.com/gatehouse/gatehouse/api/v1"
)

func TestAListingShowsWhatTheClientChoseAsText(t *testing.T) {
	r := &v1.Recording{
		Status: v1.RecordingStatus{Container: "c\x1b[2J", Session: v1.SessionStatus{Action: v1.Action{Namespace: "n", Name: "p\nforged"}}},
	}
	table, err := resource{}.ConvertToTable(t.Context(), r, nil)
	if err != nil {
		t.Fatal(err)
	}
	if cells := table.Rows[0].Cells; cells[4] != `"n/p\nforged"` || cells[5] != `"c\x1b[2J"` {
		t.Errorf("got %q", cells)
	}
}
