package etcd

import (
	"context"
	"errors"
	"log/slog"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/gatehouse/gatehouse/internal/files/backupfile"
)

func TestAnUpgradeIsExplicitAndCanBeRepeated(t *testing.T) {
	ctx, options := t.Context(), Options{Dir: t.TempDir(), Prefix: "/p", Log: slog.Default(), History: time.Hour}
	client, err := Open(ctx, options)
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	expect := func(key, want string) {
		t.Helper()
		if got, err := client.Read(ctx, key); err != nil || string(got) != want {
			t.Fatalf("%s is %q (%v), want %q", key, got, err, want)
		}
	}
	if err := client.Set(ctx, FormatName, []byte("1")); err != nil {
		t.Fatal(err)
	}
	if from, to, err := client.Upgrade(ctx); from != 1 || to != 1 || err != nil {
		t.Fatal(from, to, err)
	}
	fault := errors.New("cut off")
	if _, _, err := client.Upgrade(ctx, func(context.Context, *Rewrite) error { return fault }); !errors.Is(err, fault) {
		t.Fatal(err)
	}
	expect(FormatName, "1 upgrading")
	if err := client.initFormat(ctx, options); err == nil || !strings.Contains(err.Error(), "`gatehouse store upgrade` again") {
		t.Fatalf("a gateway's start gave %v", err)
	}
	if _, _, err := client.Upgrade(ctx); err == nil || !strings.Contains(err.Error(), "newer version") {
		t.Fatalf("a version without that conversion gave %v", err)
	}
	put := func(value string) Conversion {
		return func(ctx context.Context, r *Rewrite) error {
			return r.Put(ctx, backupfile.Record{Key: value, Value: []byte(value)})
		}
	}
	if from, to, err := client.Upgrade(ctx, put("second"), put("third")); from != 1 || to != 3 || err != nil {
		t.Fatal(from, to, err)
	}
	expect(FormatName, "3")
	expect("second", "second")
	expect("third", "third")
}

func FuzzFormat(f *testing.F) {
	for _, seed := range []string{
		"1", "", "2", "01", "+1", "1 ", " 1", "1\n", "-1", "1 restoring", "1 upgrading", "1 other", "2 restoring", "3",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, value string) {
		served, rewritten := checkFormat("/p/", []byte(value), false) == nil, checkFormat("/p/", []byte(value), true) == nil
		known := regexp.MustCompile(`^[12]( restoring| upgrading)?$`).MatchString(value)
		if served != (value == "1" || value == "2") || rewritten != known {
			t.Fatalf("%q is served: %t, and rewritten: %t", value, served, rewritten)
		}
	})
}
