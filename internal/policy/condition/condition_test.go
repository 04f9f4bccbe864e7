package condition

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/validation/field"
	"sigs.k8s.io/yaml"

	v1 "github.com/gatehouse/gatehouse/api/v1"
)

func read(t *testing.T, text string) (written *v1.Conditions) {
	t.Helper()
	if err := yaml.UnmarshalStrict([]byte(text), &written); err != nil {
		t.Fatal(err)
	}
	return written
}

func TestHoursFollowTheZonesClocks(t *testing.T) {
	const office, night = "days: [Mon, Tue, Wed, Thu, Fri], from: 09:00, to: 18:00", "days: [Fri], from: 22:00, to: 06:00"
	// In 2027 Berlin's clocks skip an hour on 28 March, and repeat one on 31 October.
	for _, c := range []struct {
		hours, at string
		open      bool
		change    string
	}{
		{office, "01-04T07:59:59", false, "01-04T08:00:00"},
		{office, "01-04T08:00:00", true, "01-04T17:00:00"},
		{office, "01-08T17:00:00", false, "01-11T08:00:00"},
		{office, "03-26T17:00:00", false, "03-29T07:00:00"},
		{night, "01-08T04:00:00", false, "01-08T21:00:00"},
		{night, "01-08T23:00:00", true, "01-09T05:00:00"},
		{night, "01-09T22:00:00", false, "01-15T21:00:00"},
		{"days: [Sat], from: 00:00, to: 24:00", "01-08T23:00:00", true, "01-09T23:00:00"},
		{"days: [Sat], from: 18:00, to: 00:00", "01-09T22:59:00", true, "01-09T23:00:00"},
		{"from: 01:00, to: 02:30", "03-28T00:30:00", true, "03-28T01:00:00"},
		{"days: [Sun], from: 02:00, to: 03:00", "03-21T02:00:00", false, "04-04T00:00:00"},
		{"from: 02:00, to: 02:30", "10-31T00:30:00", false, "10-31T01:00:00"},
		{"from: 01:00, to: 03:00", "10-31T00:30:00", true, "10-31T02:00:00"},
	} {
		set := Compile(read(t, "hours: [{timeZone: Europe/Berlin, "+c.hours+"}]"))
		at, _ := time.Parse(time.RFC3339, "2027-"+c.at+"Z")
		set.NextChange(at.Add(-time.Hour)) // What it remembers of another time must not count.
		if open, change := set.Met(at, netip.Addr{}), set.NextChange(at).Format("01-02T15:04:05"); open != c.open || change != c.change {
			t.Errorf("%s, at %s: open %t until %s", c.hours, c.at, open, change)
		}
	}
}

func TestNetworks(t *testing.T) {
	set := Compile(read(t, `networks: [192.0.2.0/24, "::ffff:198.51.100.0/120", 203.0.113.7, "fe80::/10"]`))
	for text, want := range map[string]bool{
		"192.0.2.255": true, "::ffff:192.0.2.1": true, "198.51.100.1": true, "203.0.113.7": true, "fe80::1%eth0": true,
		"192.0.3.0": false, "203.0.113.8": false, "::192.0.2.1": false, "unknown": false,
	} {
		client, _ := netip.ParseAddr(text)
		if set.Met(time.Now(), client) != want || (set.Unmet(time.Now(), client) == "") != want {
			t.Errorf("%s: want %t", text, want)
		}
	}
}

func TestBadConditionsAreRefusedByTheirFieldAndNeverMet(t *testing.T) {
	hours := func(rest string) string { return "hours: [{from: 09:00, to: 18:00, " + rest + "}]" }
	for text, want := range map[string]string{
		"{}":                                "unless: Required",
		"networks: []":                      "unless.networks: Required",
		"networks: [office]":                "unless.networks[0]",
		"networks: [192.0.2.0/33]":          "unless.networks[0]",
		"networks: [192.0.2.1/24]":          "write 192.0.2.0/24",
		"networks: [0.0.0.0]":               "no request comes from there",
		`networks: ["fe80::1%eth0"]`:        "unless.networks[0]",
		"networks: [0.0.0.0/0]":             "always met",
		`networks: ["::ffff:0:0/96"]`:       "always met",
		`networks: ["8000::/1", "::/1"]`:    "always met",
		hours(""):                           "unless.hours[0].timeZone",
		hours("timeZone: Local"):            "unless.hours[0].timeZone",
		hours("timeZone: Europe/Atlantis"):  "unless.hours[0].timeZone",
		hours("timeZone: ../../etc/passwd"): "unless.hours[0].timeZone",
		hours("timeZone: UTC, days: []"):    "unless.hours[0].days: Required",
		hours("timeZone: UTC, days: [Mo]"):  "unless.hours[0].days[0]",

		"hours: [{from: 9am, to: 18:00, timeZone: UTC}]":                                            "unless.hours[0].from",
		"hours: [{from: 24:00, to: 18:00, timeZone: UTC}]":                                          "unless.hours[0].from",
		"hours: [{from: 09:00, to: 09:00, timeZone: UTC}]":                                          "must differ",
		"hours: [{from: 00:00, to: 24:00, timeZone: UTC}]":                                          "always met",
		"hours: [{from: 06:00, to: 18:00, timeZone: UTC}, {from: 18:00, to: 06:00, timeZone: UTC}]": "always met",
	} {
		written := read(t, text)
		if got := fmt.Sprint(Validate(field.NewPath("unless"), written)); !strings.Contains(got, want) {
			t.Errorf("%s: got %s, want %s", text, got, want)
		}
		noon := time.Date(2027, 1, 4, 12, 0, 0, 0, time.UTC)
		if want != "always met" && Compile(written).Met(noon, netip.MustParseAddr("192.0.2.1")) {
			t.Errorf("%s is met", text)
		}
	}
	if errs := Validate(nil, read(t, "networks: [0.0.0.0/1, 128.0.0.0/2]")); errs != nil {
		t.Error(errs)
	}
}
