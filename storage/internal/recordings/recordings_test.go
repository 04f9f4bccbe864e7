package recordings

import (
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/recorded"
	"github.com/gatehouse/gatehouse/internal/seal"
	"github.com/gatehouse/gatehouse/storage/internal/etcd"
)

type trial struct {
	*testing.T
	*Archive
}

func (t trial) check(err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (t trial) begin(name, user string, retention time.Duration) (recorded.Writer, error) {
	about := &v1.Recording{ObjectMeta: metav1.ObjectMeta{Name: name, CreationTimestamp: metav1.Now()}}
	about.Status.Session.User = user
	return t.Begin(t.Context(), about, []byte("header\n"), recorded.Terms{
		UserBytes: 1 << 20, TotalBytes: 5 << 19, Retention: retention, Failed: func(error) {},
	})
}

func (t trial) text(name string) (text string) {
	t.Helper()
	cast, err := t.Cast(t.Context(), name)
	t.check(err)
	for part, err := range cast.Parts {
		t.check(err)
		text += string(part)
	}
	if int64(len(text)) != cast.Size {
		t.Fatalf("%d bytes were promised, and %d came", cast.Size, len(text))
	}
	return text
}

// stored returns the keys and the bytes in a folder.
func (t trial) stored(folder string) (keys, bytes int) {
	reply, err := t.get(t.Context(), t.key(folder, ""), clientv3.WithPrefix())
	t.check(err)
	for _, kv := range reply.Kvs {
		bytes += len(kv.Key) + len(kv.Value)
	}
	return len(reply.Kvs), bytes
}

func TestTheArchive(t *testing.T) {
	log := slog.New(slog.DiscardHandler)
	client, err := etcd.Open(t.Context(), etcd.Options{Dir: t.TempDir(), History: time.Hour, Prefix: "/p", Log: log})
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	sealer, _ := seal.New(make([]byte, 32))
	for name, run := range map[string]func(trial){
		"joins pieces, and reads past what a restore brings back": piecesAndOverlaps,
		"holds replicas together to the limits":                   limits,
		"pages, expires and recounts":                             pagesAndSweeps,
	} {
		t.Run(name, func(t *testing.T) {
			run(trial{t, New(client, sealer, log)})
			client.Delete(t.Context(), "/p/"+root, clientv3.WithPrefix())
		})
	}
}

func piecesAndOverlaps(t trial) {
	w, err := t.begin("a", "ann", time.Hour)
	t.check(err)
	want := "header\n"
	for i := range chunkPieces + 10 {
		line := fmt.Sprintln("line", i)
		want += line
		t.check(errors.Join(w.Write(t.Context(), []byte(line)), w.Flush(t.Context())))
		if got := t.text("a"); got != want {
			t.Fatalf("got %q, want %q", got, want)
		}
	}
	t.check(w.Close(""))
	if keys, _ := t.stored(castFolder); keys != 2 {
		t.Fatalf("the text has %d keys", keys)
	}
	beyondAGap := t.pack("a", int64(len(want)+1), []byte("lost"))
	_, err = t.commit(t.Context(), nil, t.pack("a", 0, []byte(want[:7])).put(), t.pack("a", 7, []byte(want[7:14])).put(), beyondAGap.put())
	t.check(err)
	if t.text("a") != want {
		t.Fatal(t.text("a"))
	}
	// A part opens under no other name.
	_, err = t.client.Put(t.Context(), t.pack("b", 0, []byte("lost")).key, string(beyondAGap.sealed))
	t.check(err)
	if _, err := t.unpack(t.Context(), t.pack("b", 0, []byte("lost")).key, 0); err == nil {
		t.Fatal("a part that was moved could be read")
	}
}

func limits(t trial) {
	// flood reports what stopped it, having checked that all that was taken is there.
	flood := func(name, user string) error {
		replica := trial{t.T, New(t.client, t.sealer, t.log)}
		w, err := replica.begin(name, user, time.Hour)
		if err != nil {
			return err
		}
		random, line, taken := rand.NewChaCha8([32]byte{}), make([]byte, 10_000), len("header\n")
		for random.Read(line); ; random.Read(line) {
			if err = w.Write(t.Context(), line); err != nil {
				break
			}
			taken += len(line)
		}
		if closing := w.Close("full"); closing != nil || len(t.text(name)) != taken {
			return fmt.Errorf("%d bytes were taken, and %d kept: %w", taken, len(t.text(name)), closing)
		}
		return err
	}
	var floods sync.WaitGroup
	for i := range 4 {
		floods.Go(func() {
			err := flood(fmt.Sprint("robot", i), fmt.Sprint("system:serviceaccount:ci:robot", i))
			if !errors.Is(err, recorded.ErrUserFull) {
				t.Error(err)
			}
		})
	}
	floods.Wait()
	if _, bytes := t.stored(root); bytes > 1<<20 || bytes < 1<<19 {
		t.Fatalf("one namespace's service accounts have %d bytes", bytes)
	}
	if err := flood("bo", "bo"); !errors.Is(err, recorded.ErrUserFull) {
		t.Fatal(err)
	}
	if err := flood("cy", "cy"); !errors.Is(err, recorded.ErrFull) {
		t.Fatal(err)
	}
	used, err := t.Used(t.Context())
	if _, bytes := t.stored(root); err != nil || int64(bytes) > used || used > 5<<19 {
		t.Fatalf("%d bytes count for %d: %v", bytes, used, err)
	}
	t.check(t.Delete(t.Context(), "bo"))
	if err := flood("di", "di"); err == nil || len(t.text("di")) < 1<<19 {
		t.Fatalf("a deletion made no room: %v", err)
	}
}

func pagesAndSweeps(t trial) {
	var all, anns []string
	for i := range 2 * (userPage + 5) {
		name, user := fmt.Sprint("r", i), []string{"ann", "bo"}[i%2]
		w, err := t.begin(name, user, []time.Duration{time.Hour, 0}[i%2])
		t.check(err)
		t.check(w.Close(""))
		if user == "ann" {
			anns = slices.Insert(anns, 0, name)
		}
		all = append(all, name)
	}
	for _, q := range []recorded.Query{{}, {Limit: 7}, {User: "ann"}, {User: "ann", Limit: 35}} {
		var names []string
		q.Wants = func(*v1.Recording) bool { return true }
		for more := true; more; more = q.Continue != "" {
			page, err := t.List(t.Context(), q)
			t.check(err)
			q.Continue = page.Continue
			if q.Limit > 0 && len(page.Items) > q.Limit {
				t.Fatalf("a page has %d", len(page.Items))
			}
			for _, r := range page.Items {
				names = append(names, r.Name)
			}
		}
		if !slices.Equal(names, anns) {
			t.Fatalf("%+v: %s", q, strings.Join(names, " "))
		}
	}
	before, _ := t.Used(t.Context())
	_, err := t.commit(t.Context(), nil, setNumber(t.key(usageFolder, everyone), 1), setNumber(t.key(usageFolder, "nobody"), 7))
	t.check(errors.Join(err, t.Sweep(t.Context())))
	if after, _ := t.Used(t.Context()); after != before/2 {
		t.Fatalf("half of %d bytes have expired, and %d are left", before, after)
	}
	for _, name := range all {
		t.check(t.Delete(t.Context(), name))
	}
	if keys, _ := t.stored(root); keys > 0 {
		t.Fatalf("%d keys are left", keys)
	}
}
