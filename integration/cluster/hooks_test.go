package cluster

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"sync"
	"testing"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/warning"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	. "github.com/gatehouse/gatehouse/integration/internal/harness"
	"github.com/gatehouse/gatehouse/integration/internal/lab"
	"github.com/gatehouse/gatehouse/server"
)

// journal is what the hooks of a test have been asked.
type journal struct {
	mu    sync.Mutex
	lines []string
}

func (j *journal) add(line string) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.lines = append(j.lines, line)
}

func (j *journal) take() (lines []string) {
	j.mu.Lock()
	defer j.mu.Unlock()
	lines, j.lines = j.lines, nil
	return lines
}

// witness labels what it may, and refuses the object of its own name.
type witness struct {
	*admission.Handler
	name    string
	journal *journal
}

func (w witness) Admit(_ context.Context, a admission.Attributes, _ admission.ObjectInterfaces) error {
	w.journal.add(w.name + " mutates")
	object, err := meta.Accessor(a.GetObject())
	if err == nil {
		object.SetLabels(map[string]string{"last": w.name})
	}
	return err
}

func (w witness) Validate(ctx context.Context, a admission.Attributes, _ admission.ObjectInterfaces) error {
	w.journal.add(fmt.Sprint(w.name, " validates ", a.GetKind().Kind, " on ", server.AdmissionCluster(ctx)))
	if a.GetName() == w.name {
		return errors.New("that is my name")
	}
	warning.AddWarning(ctx, "", w.name+" was here")
	return a.AddAnnotation("example.com/"+w.name, "seen")
}

func TestAProgramsHooksRunInTheConfiguredOrder(t *testing.T) {
	t.Parallel()
	seen := &journal{}
	hook := func(name string, rules ...v1.AdmissionRule) server.AdmissionHook {
		return server.AdmissionHook{Name: name, Plugin: witness{admission.NewHandler(admission.Create), name, seen}, Rules: rules}
	}
	hooks := []server.AdmissionHook{
		hook("a"), hook("off"),
		hook("b", v1.AdmissionRule{APIGroups: []string{"*"}, Resources: []string{"configmaps", "users"}, Operations: []string{"*"}}),
	}
	config := WriteFile(t, "gatehouse.yaml", fmt.Appendf(nil,
		"admission: {hooks: [b, AdmissionPolicy, a]}\naudit: {path: audit.log}\nclusters: [{name: lab, kubeconfig: %s}]", Enrolled(t)))
	Check(t, server.CheckConfig(config, hooks...))
	Fails(t, Account{}.CLI(t, "config", "check", config), "admission.hooks", `"b" is unknown`, "NamespaceLifecycle")
	Contains(t, fmt.Sprint(server.CheckConfig(config, append(hooks, hook("a"))...)), `"a"`, "taken")
	Contains(t, fmt.Sprint(server.CheckConfig(config, server.AdmissionHook{Name: "idle", Plugin: admission.NewHandler()})), "neither")

	ready, ended := make(chan server.Ready, 1), make(chan error, 1)
	go func() {
		ended <- server.Run(t.Context(), server.Options{
			ConfigFile: config, Listen: "127.0.0.1:0", AdmissionHooks: hooks,
			Logger: slog.New(slog.DiscardHandler), OnReady: func(r server.Ready) { ready <- r },
		})
	}()
	t.Cleanup(func() { Check(t, Receive(t, "the gateway's end", ended)) })
	g := &Gateway{Gateway: &lab.Gateway{Addr: Receive(t, "the gateway", ready).Addr, Dir: filepath.Dir(config)}}
	c, namespace := g.As(t, g.Admin()), NewNamespace(t)
	post := func(path, name string, headers ...string) Reply {
		return c.Send("POST", path, `{"metadata":{"name":"`+name+`"}}`, headers...)
	}

	r := post(ConfigMaps(namespace), "off").Is(t, 201)
	Lacks(t, r.Body, "last")
	Equal(t, seen.take(), []string{"b validates ConfigMap on lab", "a validates ConfigMap on lab"})
	Equal(t, r.Header["Warning"], []string{`299 - "b was here"`, `299 - "a was here"`})
	Equal(t, g.EventOf(t, r).Annotations["example.com/b"], "seen")
	post(ConfigMaps(namespace), "b").Is(t, 403, `the admission hook "b" refuses it: that is my name`)
	Equal(t, seen.take(), []string{"b validates ConfigMap on lab"})
	Lacks(t, stored(t, ConfigMaps(namespace)), `"name":"b"`)
	post("/api/v1/namespaces/"+namespace+"/secrets", "b").Is(t, 201)
	Equal(t, seen.take(), []string{"a validates Secret on lab"})
	c.Send("DELETE", ConfigMaps(namespace), "").Is(t, 200)

	operator := []string{"Impersonate-User: operator", "Impersonate-Group: system:masters"}
	post(UsersPath, "u", operator...).Is(t, 201, `"last":"a"`)
	Equal(t, seen.take(), []string{"b mutates", "a mutates", "b validates User on gatehouse", "a validates User on gatehouse"})
	// NamespaceLifecycle is left out.
	post("/gatehouse/apis/rbac.authorization.k8s.io/v1/namespaces/nowhere/roles", "r").Is(t, 201)
}
