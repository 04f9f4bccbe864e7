package history

import (
	"bytes"
	"context"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"log/slog"
	"maps"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	auditv1 "k8s.io/apiserver/pkg/apis/audit/v1"

	"github.com/gatehouse/gatehouse/internal/auditchain"
	"github.com/gatehouse/gatehouse/internal/pki"
	"github.com/gatehouse/gatehouse/server/internal/config"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func FuzzALineComesBackAsItWas(f *testing.F) {
	f.Add(`{"auditID":"1","requestURI":"/a/n/pods/get?x=n","verb":"get","user":{"a":"n"},"objectRef":{"name":"get"},`+
		`"requestObject":{"requestReceivedTimestamp":"x"},"requestReceivedTimestamp":"1","stageTimestamp":"2",`+
		`"annotations":{"gatehouse.auth/credential":"c","r":"\"n/b\""}}`, "n", "get")
	f.Add(`{"stageTimestamp":"","user":"/a/a/a"}`, "a", "a")
	f.Add(`"auditID":"`, `"`, "/")
	f.Fuzz(func(t *testing.T, line, namespace, name string) {
		line, namespace, name = column(line), column(namespace), column(name)
		var c cutLine
		c.cut([]byte(line), namespace, name)
		stored := storedLine{string(c.template), string(c.ofEvent), string(c.ofCaller), namespace, name}
		if got := string(stored.appendTo(nil)); got != line {
			t.Errorf("got %q from %q", got, stored)
		}
	})
}

func optionsIn(t *testing.T) Options {
	return Options{
		History: config.History{Retention: "90d", MaxSizeMiB: 1}, File: filepath.Join(t.TempDir(), "a b?#%", "history.db"),
		CA: must(pki.NewCA(must(pki.GenerateKey("")))), Dropped: func() Dropped { return Dropped{} },
		Others: func(context.Context) []string { return nil }, Log: slog.Default(),
	}
}

func eventAt(at time.Time, id string) *Event {
	e := &auditv1.Event{
		AuditID: types.UID(id), Stage: auditv1.StageResponseComplete, StageTimestamp: metav1.NewMicroTime(at), Verb: "get",
		RequestURI: "/?" + strings.Repeat("x", 500), ResponseStatus: &metav1.Status{Code: 200},
	}
	return NewEvent(must(json.Marshal(e)), e, nil)
}

func exportOf(t *testing.T, h *History, period Period) (string, *auditchain.Summary) {
	t.Helper()
	var file bytes.Buffer
	must(0, h.Export(t.Context(), period, func(line []byte) error {
		file.Write(append(line, '\n'))
		return nil
	}))
	text := file.String()
	summary, err := (&auditchain.Verifier{CAs: []*x509.Certificate{h.options.CA.Cert}}).Verify(&file)
	if err != nil {
		t.Fatalf("%v: %v", period, err)
	}
	return text, summary
}

func TestSearchesAndExportsOfAnyPeriodAreWholeAcrossWritersAndSegments(t *testing.T) {
	options, random, start := optionsIn(t), rand.New(rand.NewPCG(1, 2)), time.Now().Add(-time.Hour).Truncate(time.Second)
	options.MaxSizeMiB = 4
	writers, times := []*History{New(options), New(options)}, map[string]time.Time{}
	for len(times) < 1500 {
		var batch []*Event
		for range random.IntN(60) {
			// Many have the same time.
			id, at := fmt.Sprint("id-", len(times), "."), start.Add(time.Duration(len(times)/40)*time.Second)
			batch, times[id] = append(batch, eventAt(at, id)), at
		}
		must(0, writers[random.IntN(2)].Write(t.Context(), batch))
	}
	writers[1].Close(true)
	h := writers[0]
	defer h.Close(true)
	for range 8 {
		period := Period{Since: start.Add(time.Duration(random.IntN(40)) * time.Second)}
		period.Until = period.Since.Add(time.Duration(random.IntN(8)) * time.Second)
		want := maps.Clone(times)
		maps.DeleteFunc(want, func(_ string, at time.Time) bool { return at.Before(period.Since) || at.After(period.Until) })
		var found []string
		for next, first := "", true; next != "" || first; first = false {
			page := must(h.Search(t.Context(), Filter{Period: period}, must(ParseCursor(next)), 20+random.IntN(40), false))
			for _, row := range page.Items {
				found = append(found, row.AuditID)
			}
			next = page.Continue
		}
		if !slices.Equal(slices.Sorted(slices.Values(found)), slices.Sorted(maps.Keys(want))) {
			t.Fatalf("%v: found %d of %d", period, len(found), len(want))
		}
		text, _ := exportOf(t, h, period)
		if at := slices.IndexFunc(found, func(id string) bool { return !strings.Contains(text, id) }); at >= 0 {
			t.Fatalf("%v: the export lacks %s", period, found[at])
		}
	}
	if _, all := exportOf(t, h, Period{}); all.Events != int64(len(times)) || len(all.Ends) < 4 {
		t.Errorf("%d events are in %d segments", all.Events, len(all.Ends))
	}
}

func TestAWriteWhoseAnswerWasLostIsNotStoredTwice(t *testing.T) {
	h := New(optionsIn(t))
	defer h.Close(true)
	must(0, h.Write(t.Context(), nil))
	before, batch := *h.open, []*Event{eventAt(time.Now(), "a")}
	before.shared = maps.Clone(before.shared)
	must(0, h.Write(t.Context(), batch))
	h.open = &before
	must(0, h.Write(t.Context(), batch))
	must(0, h.Write(t.Context(), []*Event{eventAt(time.Now(), "b")}))
	if _, summary := exportOf(t, h, Period{}); summary.Events != 2 || len(summary.Ends) != 1 {
		t.Errorf("%d events are in %d segments", summary.Events, len(summary.Ends))
	}
}

func TestATimeWithoutAnySegmentIsAGap(t *testing.T) {
	const hour = 60 * microsecondsPerMinute
	all := []segment{
		{number: 1, started: hour, seen: 2 * hour, closed: true}, {number: 2, started: 5 * hour, seen: 6 * hour, replica: "killed"},
		{number: 3, started: 6 * hour, seen: 7 * hour, replica: "other"},
	}
	got := fmt.Sprint((&History{}).outages(all, []string{"other"}, 0, 9*hour))
	if !strings.Contains(got, "nothing was recorded from 1970-01-01T02:00:00Z to 1970-01-01T05:00:00Z") ||
		!strings.Contains(got, "killed was killed") || strings.Contains(got, "other") {
		t.Error(got)
	}
}
