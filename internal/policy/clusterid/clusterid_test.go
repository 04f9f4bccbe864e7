package clusterid

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	v1 "github.com/gatehouse/gatehouse/api/v1"
)

type served map[string]types.UID

func (s served) ClusterNames() []string { return slices.Sorted(maps.Keys(s)) }

func (s served) ClusterUID(name string) (types.UID, bool) {
	uid, found := s[name]
	return uid, found
}

// play goes through configurations such as "a=1 b=2", where "a=" is a cluster that has not told its UID.
// It returns the time of the step "MADE", at which a rule, a token or a grant is made.
func play(steps string) (d *Directory, made time.Time) {
	d = &Directory{}
	for step := range strings.SplitSeq(steps, ", ") {
		time.Sleep(time.Microsecond)
		if step == "MADE" {
			made = time.Now()
			continue
		}
		now := served{}
		for _, entry := range strings.Fields(step) {
			name, uid, _ := strings.Cut(entry, "=")
			now[name] = types.UID(uid)
		}
		d.Served = now
		for _, record := range d.Unrecorded(time.Now()) {
			d.Set(record)
		}
	}
	return d, made
}

func where(d *Directory, holds func(name string) bool) string {
	names := append(d.Served.ClusterNames(), "gatehouse")
	return strings.Join(slices.DeleteFunc(names, func(name string) bool { return !holds(name) }), " ")
}

func TestWhereARuleAndAPinForTheNameAHold(t *testing.T) {
	for _, c := range []struct{ steps, rule, pin string }{
		{"a=1 b=2, MADE", "a", "a"},
		{"a=1 b=2, MADE, c=1 b=2", "c", "c"},
		{"a=1, MADE, b=1, c=1", "c", "c"},
		{"a=1, MADE, a=2", "a", ""},
		{"a=1 b=2, MADE, a=2 b=1", "a b", "b"},
		{"a=1, MADE, a=2, a=1 b=2", "a b", "a"},
		{"a=1, a=2 old=1, MADE", "a", "a"},
		{"a=1, a=2, a=1, MADE, b=1 c=2", "b", "b"},

		// Several names of one cluster.
		{"a=1 b=1, MADE", "a", "a"},
		{"a=1, a=1 b=1, MADE", "a", "a"},
		{"a=1, MADE, a=1 b=1", "a b", "a"},
		{"a=1 b=2, MADE, a=1 b=1", "a b", "a"},
		{"a=1 b=1, MADE, b=1", "b", "b"},
		{"b=1, a=1, MADE, a=1 b=1", "a b", "a"},
		{"b=1, a=1 b=2, MADE, a=1 b=1", "a b", "a"},
		{"b=1, a=1, a=1 b=1, MADE", "a", "a"},
		{"a=1 b=1, MADE, a=1 b=, a=1 b=1", "a", "a"},
		{"a=1 b=1, MADE, a= b=1", "a", ""},

		// Clusters that do not tell.
		{"a= b=, MADE", "a", "a"},
		{"a=1, MADE, b=", "b", ""},
		{"a=1, MADE, b=1 c=", "b", "b"},
		{"a=1, MADE, a= b=", "a", ""},
		{"a=1, a=, MADE, a=1", "a", "a"},
		{"a=1, a=, MADE, a=2 old=1", "a old", ""},
		{"a=1, a=, MADE, old=1", "old", ""},

		// What was made before the first record.
		{"MADE, a=1 b=1", "a", "a"},
		{"MADE, a=1, a=2 b=1", "a b", "b"},
	} {
		d, made := play(c.steps)
		if got := where(d, func(name string) bool { return d.Binds([]string{"a"}, made, name) }); got != c.rule {
			t.Errorf("%s: the rule holds on %q, want %q", c.steps, got, c.rule)
		}
		pin := Pin{Name: "a", Made: made}
		if before, _, _ := strings.Cut(c.steps, ", MADE"); before != c.steps {
			then, _ := play(before)
			pin.UID = then.UIDForPin("a")
		}
		if got := where(d, func(name string) bool { return d.Opens(pin, name) }); got != c.pin {
			t.Errorf("%s: the pin opens %q, want %q", c.steps, got, c.pin)
		}
	}
}

func TestAnOutageIsNotTakenForAnotherCluster(t *testing.T) {
	d, _ := play("a=1, a=")
	guess := Pin{Name: "a", UID: d.UIDForPin("a")}
	back, _ := play("a=1")
	if d.Replaced(Pin{Name: "a", UID: "1"}) || back.Replaced(guess) {
		t.Error("an outage was taken for another cluster")
	}
}

func TestAPinWithoutAUIDIsForTheClusterThatWasConfiguredThen(t *testing.T) {
	made := time.Now().Truncate(time.Second)
	for configured, opens := range map[time.Duration]bool{-time.Hour: true, time.Second / 2: true, time.Second: false} {
		d := &Directory{Served: served{"a": ""}}
		pin := Pin{Name: "a", Made: made}
		pin.UID = d.UIDForPin("a")
		d.Served = served{"a": "1"}
		d.Set(d.Unrecorded(made.Add(configured))[0])
		child := Pin{Name: "a", UID: d.Resolve(pin), Made: made.Add(time.Hour)}
		if d.Opens(pin, "a") != opens || d.Opens(child, "a") != opens || d.Replaced(pin) == opens {
			t.Errorf("configured %s after the pin: it resolves to %q", configured, d.Resolve(pin))
		}
	}
}

func TestReplicasWithDifferentConfigurationsSettle(t *testing.T) {
	older := time.Now()
	d, _ := play("a=1 b=1, a=1")
	for configured, names := range map[time.Time]served{older.Add(time.Nanosecond): {"a": "1", "b": "1"}, time.Now(): {"a": "1"}} {
		d.Served = names
		for _, record := range d.Unrecorded(configured) {
			d.Set(record)
		}
	}
	if d.lastKnown("b").Left.IsZero() || len(d.Unrecorded(older.Add(time.Nanosecond))) > 0 {
		t.Errorf("b is %+v", d.lastKnown("b"))
	}
}

func TestFormerNamesAreThoseSinceAPolicyWasMade(t *testing.T) {
	for steps, want := range map[string]string{
		"a=1, MADE, b=1": "[a] false", "a=1, b=1, MADE": "[] false", "a=1 b=1, MADE": "[] false",
		"a=1 b=2, MADE, a=2 b=1": "[a] true", "a=1 b=2, a=2 b=1, MADE": "[] true",
	} {
		d, made := play(steps)
		if got := fmt.Sprint(d.FormerNames("b", made)); got != want {
			t.Errorf("%s: got %s, want %s", steps, got, want)
		}
	}
}

func TestReplicasComeToAgreeOnWhenNamesWereConfigured(t *testing.T) {
	d, _ := play("a=1, a=1 b=1")
	first := d.lastKnown("a").First
	for _, record := range d.Unrecorded(first) {
		d.Set(record)
	}
	if got := d.lastKnown("b").First; !got.Equal(first) || len(d.Unrecorded(time.Now())) > 0 {
		t.Errorf("b was first configured at %v, want %v and nothing more to record", got, first)
	}
}

func TestAPinForAClusterObjectOpensOnlyThatObject(t *testing.T) {
	d, _ := play("a=1")
	pinned := &v1.Cluster{ObjectMeta: metav1.ObjectMeta{UID: "first"}}
	object := pinned
	d.Object = func(string) *v1.Cluster { return object }
	pin := Pin{Name: "a", UID: ofObject + pinned.UID}
	// The same cluster is added anew, and then put into the configuration file.
	for _, object = range []*v1.Cluster{pinned, {ObjectMeta: metav1.ObjectMeta{UID: "second"}}, nil} {
		if opens := d.Opens(pin, "a"); opens != (object == pinned) || d.Replaced(pin) == opens {
			t.Errorf("for %v it opens: %t", object, opens)
		}
	}
}
