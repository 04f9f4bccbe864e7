package auditor

import (
	"bufio"
	"context"
	"database/sql"
	"encoding/json"
	"flag"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	auditv1 "k8s.io/apiserver/pkg/apis/audit/v1"
	"k8s.io/apiserver/pkg/authentication/user"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/authz"
	"github.com/gatehouse/gatehouse/internal/historyapi"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/observe/auditnote"
	"github.com/gatehouse/gatehouse/internal/pki"
	"github.com/gatehouse/gatehouse/internal/policy/component"
	"github.com/gatehouse/gatehouse/policycache"
	"github.com/gatehouse/gatehouse/server/internal/access"
	"github.com/gatehouse/gatehouse/server/internal/call"
	"github.com/gatehouse/gatehouse/server/internal/config"
	"github.com/gatehouse/gatehouse/server/internal/observe/history"
)

var benchEvents = flag.Int("events", 10_000_000, "how many BenchmarkHistory stores")

// The company of the benchmark: each user has a new token each day, and works in the two namespaces of their team.
const benchUsers, benchTeams, benchObjects, benchDays = 1000, 100, 500, 30

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func benchService() *Service {
	objects := []runtime.Object{&rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{Name: "edit"}, Rules: []rbacv1.PolicyRule{
		component.Rule("get list watch patch delete", "", "pods secrets configmaps services"),
	}}}
	for i := range 2 * benchTeams {
		objects = append(objects, &rbacv1.RoleBinding{
			ObjectMeta: metav1.ObjectMeta{Name: "developers", Namespace: fmt.Sprint("namespace-", i)},
			RoleRef:    rbacv1.RoleRef{Kind: "ClusterRole", Name: "edit"},
			Subjects:   []rbacv1.Subject{{Kind: "Group", Name: fmt.Sprint("sso:team-", i/2)}},
		})
	}
	rules := &access.Rules{Recording: func() []config.RecordingRule { return nil }}
	settings := config.Cluster{Name: "production", Projects: config.Projects{Enabled: new(true)}, Grants: config.Switch{Enabled: new(true)}}
	settings.Authorization.Modes = []authz.Mode{authz.RBAC}
	cluster := rules.ForCluster(settings, must(policycache.FromObjects(objects...)), nil)
	s := &Service{
		Rules: rules, Own: rules.ForOwnAPI(must(policycache.FromObjects()), nil), Log: slog.Default(),
		Clusters:    func() []string { return []string{"production"} },
		WithGrants:  func(caller *identity.Caller, _ string) *identity.Caller { return caller },
		GrantHolder: func(rbacv1.Subject) (string, bool) { return "", false },
		Check:       func(context.Context, string, runtime.Object) error { return nil },
		Users: func(context.Context) (all []*v1.User, _ error) {
			for i := range benchUsers {
				u := benchUser(i)
				all = append(all, &v1.User{ObjectMeta: metav1.ObjectMeta{Name: u.Name, UID: types.UID(u.UID)},
					Spec: v1.UserSpec{Groups: u.Groups[:2]}})
			}
			return all, nil
		},
	}
	s.PolicyOf = func(name string) (*access.Policy, error) {
		return map[bool]*access.Policy{true: s.Own, false: cluster}[name == "gatehouse"], nil
	}
	return s
}

func benchUser(i int) *user.DefaultInfo {
	return &user.DefaultInfo{
		Name: fmt.Sprintf("person-%d@example.com", i), UID: fmt.Sprintf("00000000-0000-4000-8000-%012d", i),
		Groups: []string{"sso:engineering", fmt.Sprint("sso:team-", i%benchTeams), user.AllAuthenticated},
	}
}

func benchEvent(random *rand.Rand, at time.Time) *history.Event {
	who := random.IntN(benchUsers)
	a := access.Action{APIVersion: "v1", Method: "GET", Action: v1.Action{
		Verb:      []string{"get", "get", "get", "get", "get", "get", "list", "list", "patch", "delete"}[random.IntN(10)],
		Resource:  []string{"pods", "pods", "secrets", "configmaps", "services"}[random.IntN(5)],
		Namespace: fmt.Sprint("namespace-", who%benchTeams*2+random.IntN(2)),
	}}
	query := "?limit=500"
	if a.Verb != "list" {
		a.Name, query = fmt.Sprint("checkout-7d9f8b6c5d-", random.IntN(benchObjects)), ""
	}
	a.URLPath = a.RESTPath()
	caller := &identity.Caller{User: benchUser(who), Credential: identity.Credential{Kind: identity.Token}}
	caller.Credential.Name, caller.Credential.UserUID = fmt.Sprintf("%032x%032x", who, at.YearDay()), types.UID(caller.User.UID)
	e := &auditv1.Event{
		TypeMeta: metav1.TypeMeta{Kind: "Event", APIVersion: "audit.k8s.io/v1"}, Level: auditv1.LevelMetadata,
		AuditID: types.UID(uuid.NewString()),
		Stage:   auditv1.StageResponseComplete, RequestURI: "/clusters/production" + a.URLPath + query, Verb: a.Verb,
		User: identity.UserInfo(caller.User), SourceIPs: []string{fmt.Sprint("192.0.2.", who%250)},
		UserAgent:      "kubectl/v1.34.3 (linux/amd64) kubernetes/df11db1",
		ObjectRef:      &auditv1.ObjectReference{Resource: a.Resource, Namespace: a.Namespace, Name: a.Name, APIVersion: "v1"},
		ResponseStatus: &metav1.Status{Code: 200}, RequestReceivedTimestamp: metav1.NewMicroTime(at),
		StageTimestamp: metav1.NewMicroTime(at),
		Annotations: map[string]string{
			auditnote.Decision: "allow", auditnote.Credential: caller.Credential.ID(), auditnote.Destination: "/clusters/production",
			auditnote.Reason: `RBAC: allowed by RoleBinding "` + a.Namespace +
				`/developers" of ClusterRole "edit", rule verbs=["get" "list" ` +
				`"watch" "patch" "delete"] apiGroups=[""] resources=["pods" "secrets" "configmaps" "services"]`,
		},
	}
	return history.NewEvent(must(json.Marshal(e)), e,
		&access.Request{Caller: caller, Target: access.Target{Cluster: "production"}, Action: a})
}

// BenchmarkHistory stores a month of requests, and asks about them.
func BenchmarkHistory(b *testing.B) {
	for _, system := range []string{"SQLite", "PostgreSQL"} {
		b.Run(system, func(b *testing.B) {
			s, options := benchService(), history.Options{
				History: config.History{Retention: "90d", MaxSizeMiB: 8192}, File: filepath.Join(b.TempDir(), "history", "history.db"),
				CA: must(pki.NewCA(must(pki.GenerateKey("ed25519")))), Dropped: func() history.Dropped { return history.Dropped{} },
				Others: func(context.Context) []string { return nil }, Log: slog.Default(),
			}
			size := func() int64 { return must(os.Stat(options.File)).Size() + must(os.Stat(options.File+"-wal")).Size() }
			if system == "PostgreSQL" {
				options.Postgres.URLFile, size = startPostgres(b)
			}
			s.History = history.New(options)
			defer s.History.Close(true)
			start := time.Now().Add(-benchDays * 24 * time.Hour)
			b.ReportMetric(float64(*benchEvents)/fill(b, s.History, start).Seconds(), "written/s")
			b.ReportMetric(float64(size())/float64(*benchEvents), "B/event")
			day := history.Period{Since: start.Add(240 * time.Hour), Until: start.Add(264 * time.Hour)}
			for name, filter := range map[string]history.Filter{
				"users-day": {Period: day, User: benchUser(7).Name},
				"object":    {Resource: "secrets", Namespace: "namespace-7", Name: "checkout-7d9f8b6c5d-7"},
				"no-user":   {User: "nobody"},
				"no-object": {Resource: "secrets", Namespace: "elsewhere", Name: "nothing"},
			} {
				began := time.Now()
				page := must(s.History.Search(b.Context(), filter, must(history.ParseCursor("")), historyapi.MaxPage, false))
				must(s.History.Coverage(b.Context(), filter.Period))
				b.ReportMetric(float64(time.Since(began).Milliseconds()), name+"-ms")
				b.Logf("%s: %d rows, more: %t", name, len(page.Items), page.Continue != "")
			}
			b.ReportMetric(simulateDenying(b, s).Seconds(), "simulation-s")
			began, c := time.Now(), call.New(httptest.NewRecorder(), httptest.NewRequestWithContext(b.Context(), "GET", "/", nil))
			defer c.Finish()
			must(0, s.report(c, &lines{call: c}))
			b.ReportMetric(time.Since(began).Seconds(), "report-s")
		})
	}
}

// fill returns how long the writing took. The events are made meanwhile, as a gateway would.
func fill(b *testing.B, h *history.History, start time.Time) (writing time.Duration) {
	const batchSize = 2000
	batches := make(chan []*history.Event, 2)
	go func() {
		defer close(batches)
		random, step := rand.New(rand.NewPCG(1, 2)), benchDays*24*time.Hour/time.Duration(*benchEvents)
		for i := 0; i < *benchEvents; {
			var batch []*history.Event
			for ; len(batch) < batchSize && i < *benchEvents; i++ {
				batch = append(batch, benchEvent(random, start.Add(time.Duration(i)*step)))
			}
			batches <- batch
		}
	}()
	for batch := range batches {
		began := time.Now()
		if err := h.Write(b.Context(), batch); err != nil {
			b.Fatal(err)
		}
		writing += time.Since(began)
	}
	return writing
}

func simulateDenying(b *testing.B, s *Service) time.Duration {
	reply, began := httptest.NewRecorder(), time.Now()
	c := call.New(reply, httptest.NewRequestWithContext(b.Context(), "POST", "/", strings.NewReader(`{"objects":[{"kind":"DenyRule",
		"metadata":{"name":"r"},"spec":{"subjects":[{"kind":"Group","name":"sso:engineering"}],
		"rules":[{"apiGroups":[""],"resources":["secrets"],"verbs":["delete"]}]}}]}`)))
	defer c.Finish()
	if err := s.simulate(c, &lines{call: c}); err != nil {
		b.Fatal(err)
	}
	took, all := time.Since(began), strings.Split(strings.TrimSpace(reply.Body.String()), "\n")
	var last historyapi.Message
	if err := json.Unmarshal([]byte(all[len(all)-1]), &last); err != nil || last.Forecast.Requests != int64(*benchEvents) ||
		len(last.Forecast.Differences) == 0 {
		b.Fatalf("%v: %.500s", err, all[len(all)-1])
	}
	return took
}

func startPostgres(b *testing.B) (urlFile string, size func() int64) {
	server := exec.CommandContext(context.Background(), "go", "run", "../../../../integration/cmd/postgres")
	stop, output := must(server.StdinPipe()), must(server.StdoutPipe())
	server.Stderr = os.Stderr
	must(0, server.Start())
	b.Cleanup(func() { stop.Close(); server.Wait() })
	address, urlFile := strings.TrimSpace(must(bufio.NewReader(output).ReadString('\n'))), filepath.Join(b.TempDir(), "url")
	must(0, os.WriteFile(urlFile, []byte(address), 0o600))
	return urlFile, func() (bytes int64) {
		db := must(sql.Open("pgx", address))
		defer db.Close()
		must(0, db.QueryRowContext(b.Context(), "SELECT pg_database_size(current_database())").Scan(&bytes))
		return bytes
	}
}
