package cluster

import (
	"cmp"
	"context"
	"encoding/base64"
	"fmt"
	"io"
	"path/filepath"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/scheme"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	. "github.com/gatehouse/gatehouse/integration/internal/harness"
	"github.com/gatehouse/gatehouse/integration/internal/lab"
)

// guarded is a namespace whose editor needs a lead's approval for some requests.
type guarded struct {
	g               *Gateway
	namespace, team string
	editor, lead    Account
	asks, decides   *Caller
	rule            string
}

const (
	anyWrite = `{apiGroups: ["*"], resources: ["*"], verbs: [create, update, patch, delete]}`
	mapWrite = `{apiGroups: [""], resources: [configmaps], verbs: [update, delete]}`
)

func newGuarded(t *testing.T, g *Gateway, rules string) guarded {
	t.Helper()
	w := guarded{g: g, namespace: NewNamespace(t), team: Unique("leads"), editor: g.NewAccount(t, "editor")}
	w.lead = g.NewAccount(t, "lead", w.team)
	Bind(t, w.namespace, "cluster-admin", User(w.editor.Name), User(w.lead.Name))
	w.asks, w.decides = g.As(t, w.editor).AwaitRight(w.namespace).Impatient(), g.As(t, w.lead)
	w.rule = g.Deny(t, w.editor.Name,
		fmt.Sprintf("namespaces: [%s], rules: [%s], unless: {approvers: [%s]}", w.namespace, rules, ApprovedBy(1, w.team)))
	return w
}

func (w guarded) path(rest string) string { return "/api/v1/namespaces/" + w.namespace + "/" + rest }

// seedMap makes a config map, and returns its path.
func (w guarded) seedMap(t *testing.T) string {
	name := Unique("map")
	Seed(t, w.path("configmaps"), "{metadata: {name: "+name+"}, data: {tea: '3'}}")
	return w.path("configmaps/" + name)
}

// inCluster returns what the cluster has at a path, or why it has nothing.
func inCluster(t *testing.T, path string) string {
	text, _ := SharedCluster(t).Admin.RESTClient().Get().AbsPath(path).DoRaw(t.Context())
	return string(text)
}

func TestEveryWayToAWriteWaitsForItsApproverAndPassesOnce(t *testing.T) {
	t.Parallel()
	w := newGuarded(t, SharedGateway(t), anyWrite)
	replicaSets := "/apis/apps/v1/namespaces/" + w.namespace + "/replicasets"
	// No controller writes to it while it has no replicas, once its status is observed.
	Seed(t, replicaSets, `{metadata: {name: r}, spec: {replicas: 0, selector: {matchLabels: {a: b}},
		template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: none}]}}}}`)
	for _, pod := range []string{"evicted", "bound", "bound-too", "status"} {
		Seed(t, w.path("pods"), "{metadata: {name: "+pod+"}, spec: {containers: [{name: c, image: none}]}}")
	}
	inProtobuf := func(path string) string {
		info, _ := runtime.SerializerInfoForMediaType(scheme.Codecs.SupportedMediaTypes(), runtime.ContentTypeProtobuf)
		changed := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: filepath.Base(path)}, Data: map[string]string{"tea": "4"}}
		return string(Must(runtime.Encode(scheme.Codecs.EncoderForVersion(info.Serializer, corev1.SchemeGroupVersion), changed))(t))
	}
	const asJSON, dearer = "Content-Type: application/json", " data:\n-  tea: \"3\"\n+  tea: \"4\"\n"
	var maps [7]string
	for i := range maps {
		maps[i] = w.seedMap(t)
	}
	apply := func(path string) string {
		return "{apiVersion: v1, kind: ConfigMap, metadata: {name: " + filepath.Base(path) + "}, data: {tea: '4'}}"
	}
	binding := func(pod string) string { return `{"metadata":{"name":"` + pod + `"},"target":{"name":"elsewhere"}}` }
	for i, way := range []struct{ method, path, query, body, header, object, diff string }{
		{"POST", w.path("configmaps"), "", apply("new"), AsYAML, w.path("configmaps/new"), "+  tea: \"4\"\n"},
		{"PATCH", w.path("configmaps/applied"), "&fieldManager=m", apply("applied"), AsApply, "", "+  name: applied\n"},
		{"PATCH", maps[0], "&fieldManager=m&force=true", apply(maps[0]), AsApply, "", dearer},
		{"PATCH", maps[1], "", `{"data":{"tea":"4"}}`, AsMerge, "", dearer},
		{"PATCH", maps[2], "", `[{"op":"replace","path":"/data/tea","value":"4"}]`, AsJSONPatch, "", dearer},
		{"PUT", maps[3], "", apply(maps[3]), AsYAML, "", dearer},
		{"PUT", maps[4], "", inProtobuf(maps[4]), AsProtobuf, "", dearer},
		{"DELETE", maps[5], "", "", asJSON, "", "-  tea: \"3\"\n"},
		// An API server ignores the query's dry run beside a body.
		{"DELETE", maps[6], "&dryRun=All", `{"propagationPolicy":"Background"}`, asJSON, "", `options {"propagationPolicy":"Background"}`},
		{"PATCH", replicaSets + "/r/scale", "", `{"spec":{"replicas":1}}`, AsMerge, replicaSets + "/r", "+  replicas: 1\n"},
		{"PATCH", w.path("pods/status/status"), "", `{"status":{"message":"hi"}}`, AsMerge, w.path("pods/status"), "+  message: hi\n"},
		{"POST", w.path("pods/evicted/eviction"), "", `{"apiVersion":"policy/v1","kind":"Eviction","metadata":{"name":"evicted"}}`, asJSON,
			w.path("pods/evicted"), "Deletes the object"},
		{"POST", w.path("pods/bound/binding"), "", binding("bound"), asJSON, w.path("pods/bound"), "+  nodeName: elsewhere\n"},
		{"POST", w.path("bindings"), "", binding("bound-too"), asJSON, w.path("pods/bound-too"), "+  nodeName: elsewhere\n"},
	} {
		t.Log(way.method, way.path)
		c, object := w.asks.At([]string{"default", "front", "open"}[i%3]), cmp.Or(way.object, way.path)
		send := func() Reply { return c.Send(way.method, way.path+"?"+way.query, way.body, way.header) }
		before := inCluster(t, object)
		name := send().Waits(t, `It needs 1 of the group "`+w.team, "https://localhost:", "gatehouse approval show", "ask for a grant")
		Equal(t, send().Waits(t), name)
		Contains(t, w.decides.Approval(name).Status.Details, way.diff)
		w.decides.Decide(name, "approve").Is(t, 201, `"phase":"Approved"`)
		Equal(t, inCluster(t, object), before)

		passed := send()
		Equal(t, passed.Code/100, 2)
		Equal(t, inCluster(t, object) != before, true)
		notes := w.g.EventOf(t, passed).Annotations
		Equal(t, []string{notes["gatehouse.auth/approval"], notes["gatehouse.auth/approved-by"]}, []string{name, w.lead.Name})
		Equal(t, w.decides.Approval(name).Status.Phase, v1.ApprovalUsed)
		if again := send(); again.Code < 400 {
			t.Fatalf("it passed twice: %s", again.Body)
		} else if again.Code == 403 {
			w.asks.Decide(again.Waits(t), "deny").Is(t, 201)
		}
	}
	w.asks.Send("DELETE", w.path("configmaps"), "").Next(t, "DoNotRetry", "delete the objects by name")
}

func TestAnApprovalBindsOneRequestOfOneCredentialToOneVersion(t *testing.T) {
	t.Parallel()
	g := SharedGateway(t)
	w := newGuarded(t, g, mapWrite)
	patch := func(c *Caller, path, value string, headers ...string) Reply {
		return c.Send("PATCH", path, `{"data":{"tea":"`+value+`"}}`, append(headers, AsMerge)...)
	}
	approved := func(path string) string {
		name := patch(w.asks, path, "4").Waits(t)
		w.decides.Decide(name, "approve").Is(t, 201)
		return name
	}

	t.Log("Nothing else passes by it.")
	path := w.seedMap(t)
	name := approved(path)
	for _, other := range []Reply{
		patch(w.asks, path, "5"), patch(w.asks, path+"?fieldManager=m", "4"), patch(w.asks, w.seedMap(t), "4"),
		patch(w.asks.At("front"), path, "4"), w.asks.Send("DELETE", path, ""),
		patch(g.WithToken(t, CreateToken(w.asks, w.editor.Name).Token(t)).Impatient(), path, "4"),
	} {
		Equal(t, other.Waits(t) != name, true)
		Equal(t, g.EventOf(t, other).Annotations["authorization.k8s.io/decision"], "forbid")
		w.asks.Decide(other.Waits(t), "deny").Is(t, 201)
	}

	t.Log("Racing repeats make one write.")
	path = w.seedMap(t)
	appending := func() Reply {
		return w.asks.Send("PATCH", path, `[{"op":"add","path":"/data/more","value":"x"}]`, AsJSONPatch)
	}
	w.decides.Decide(appending().Waits(t), "approve").Is(t, 201)
	codes := map[int]int{}
	for _, done := range []<-chan Reply{InBackground(appending), InBackground(appending), InBackground(appending),
		InBackground(appending)} {
		codes[Receive(t, "a repeat", done).Code]++
	}
	Equal(t, codes, map[int]int{200: 1, 403: 3})

	t.Log("An object that has changed is neither approved nor written.")
	path = w.seedMap(t)
	name = patch(w.asks, path, "4").Waits(t)
	patch(w.decides, path, "7").Is(t, 200)
	w.decides.Decide(name, "approve").Is(t, 409, "its object has changed")
	approved(path)
	w.decides.Send("DELETE", path, "").Is(t, 200)
	Seed(t, w.path("configmaps"), "{metadata: {name: "+filepath.Base(path)+"}, data: {tea: '7'}}")
	patch(w.asks, path, "4").Next(t, "ApprovalEnded", "its object has changed")
	Contains(t, inCluster(t, path), `"tea":"7"`)

	t.Log("A denial counts until the approval is used, and a repeat gets the same.")
	path = w.seedMap(t)
	name = approved(path)
	w.decides.Send("POST", ApprovalsPath+name+"/decision", `{"spec":{"action":"deny","comment":"not today"}}`).Is(t, 201)
	Equal(t, patch(w.asks, path, "4").Next(t, "DoNotRetry", w.lead.Name, "not today"), name)

	t.Log("It gives no right.")
	path = w.seedMap(t)
	approved(path)
	g.Deny(t, w.editor.Name, "message: Frozen., rules: ["+mapWrite+"]")
	patch(w.asks, path, "4").Is(t, 403, "Frozen.")
	Contains(t, inCluster(t, path), `"tea":"3"`)
}

func TestAHeldRequestGoesOnOnlyWhileItsClientAndItsRightDo(t *testing.T) {
	t.Parallel()
	g := SharedGateway(t)
	w := newGuarded(t, g, mapWrite)
	path, patient := w.seedMap(t), g.As(t, w.editor)
	remove := func() Reply { return patient.Send("DELETE", path, "") }

	ctx, hangUp := context.WithCancel(t.Context())
	left := InBackground(func() Reply {
		return ReadReply(patient.Client.Do(patient.Request("DELETE", path, nil).WithContext(ctx)))
	})
	name := w.decides.AwaitPending().Name
	hangUp()
	Receive(t, "the client's end", left)
	FindEvent(t, func() string { return g.AuditLog(t) }, path, `"code":499`)
	w.decides.Decide(name, "approve").Is(t, 201)
	Contains(t, inCluster(t, path), `"tea":"3"`)
	Equal(t, w.decides.Approval(name).Status.Phase, v1.ApprovalApproved)

	t.Log("A client with a timeout gets the link in time. Only ten are held, and they share one approval.")
	path = w.seedMap(t)
	patient.Send("DELETE", path+"?timeout=2s", "").Waits(t)
	replies := make(chan Reply, 12)
	for range 12 {
		go func() { replies <- remove() }()
	}
	name = Receive(t, "one past the limit", replies).Waits(t)
	Equal(t, Receive(t, "another", replies).Waits(t), name)
	Equal(t, w.decides.AwaitPending().Name, name)
	g.Deny(t, w.editor.Name, "message: Frozen., rules: ["+mapWrite+"]")
	w.decides.Decide(name, "approve").Is(t, 201)
	for range 10 {
		Receive(t, "a held one", replies).Is(t, 403, "Frozen.")
	}
	Contains(t, inCluster(t, path), `"tea":"3"`)
}

func TestOnlyWhatCouldBeWrittenIsPutToApprovers(t *testing.T) {
	t.Parallel()
	g := SharedGateway(t)
	w := newGuarded(t, g, `{apiGroups: [""], resources: [configmaps, pods], verbs: [create, delete]}`)
	path, maps := w.seedMap(t), w.path("configmaps")
	g.AdmissionPolicy(t, "namespaces: [%s], %s, %s", w.namespace, RulesFor("", "configmaps", "CREATE"),
		Validating("object.metadata.name != 'banned'"))
	w.asks.Send("POST", maps, `{"metadata":{"name":"banned"}}`).Is(t, 403, "not so")
	w.asks.Send("POST", maps, `{"metadata":{"name":"Not Valid"}}`).Is(t, 422)
	w.asks.Send("DELETE", maps+"/absent", "").Is(t, 404)
	w.asks.Send("POST", maps+"?dryRun=All", `{"metadata":{"name":"tried"}}`).Is(t, 201)
	w.asks.Send("DELETE", path+"?dryRun=All", "").Is(t, 200)
	Seed(t, w.path("pods"), "{metadata: {name: p}, spec: {containers: [{name: c, image: none}]}}")
	const eviction = `{"apiVersion":"policy/v1","kind":"Eviction","metadata":{"name":"p"}`
	w.asks.Send("POST", w.path("pods/p/eviction?dryRun=All"), eviction+"}").Is(t, 201)
	w.asks.Send("POST", w.path("pods/p/eviction"), eviction+`,"deleteOptions":{"dryRun":["All"]}}`).Is(t, 201)
	Contains(t, inCluster(t, w.path("pods/p")), `"kind":"Pod"`)
	Contains(t, inCluster(t, path)+inCluster(t, maps+"/tried"), `"tea":"3"`, "NotFound")
	// An update is not what this rule binds.
	w.asks.Send("PATCH", path+"?fieldManager=m", "{apiVersion: v1, kind: ConfigMap, data: {milk: '1'}}", AsApply).Is(t, 200)
	stranger := g.NewAccount(t, "stranger")
	g.Deny(t, stranger.Name, "rules: ["+anyWrite+"], unless: {approvers: ["+ApprovedBy(1, w.team)+"]}")
	for _, route := range []string{"default", "open"} {
		g.As(t, stranger).At(route).Send("DELETE", path, "").Is(t, 403, "RBAC rule")
	}
	Equal(t, len(w.decides.Approvals()), 0)

	review := `{"spec":{"resourceAttributes":{"verb":"delete","resource":"configmaps","namespace":"` + w.namespace + `"}}}`
	w.asks.Send("POST", "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", review).Is(t, 201, `"allowed":true`, "needs approval by")
	Contains(t, OK(t, g.Admin().CLI(t, "who-can", "delete", "configmaps", "-n", w.namespace)), "the request is approved by 1 of")

	t.Log("A caller has twenty open at most.")
	for i := range 20 {
		w.asks.Send("POST", maps, fmt.Sprintf(`{"metadata":{"generateName":"m%d-"}}`, i)).Waits(t)
	}
	w.asks.Send("POST", maps, `{"metadata":{"generateName":"m0-"}}`).Waits(t)
	w.asks.Send("POST", maps, `{"metadata":{"name":"more"}}`).Next(t, "DoNotRetry", "20 requests of this caller are open")
}

func TestADiffIsShownOnlyToThoseWhoMayReadItsObject(t *testing.T) {
	t.Parallel()
	g := SharedGateway(t)
	w := newGuarded(t, g, anyWrite)
	blind, auditor := g.NewAccount(t, "blind", w.team), g.NewAccount(t, "auditor")
	g.AllowOwn(t, auditor, `{apiGroups: [gatehouse.auth], resources: [approvals], verbs: [get, list]}`)
	Seed(t, w.path("secrets"), "{metadata: {name: s, annotations: {copy: hunter2}}, stringData: {old: hunter2, kept: hunter3}}")
	name := w.asks.Send("PATCH", w.path("secrets/s"), `{"stringData":{"old":"hunter4","new":"hunter5"}}`, AsMerge).Waits(t)
	shown := OK(t, w.lead.CLI(t, "approval", "show", name))
	Contains(t, shown, "   kept: (hidden)\n", "+  new: (hidden)\n", "+  old: (hidden, changed)\n", `patch secrets "s"`)
	Lacks(t, shown, "hunter", base64.StdEncoding.EncodeToString([]byte("hunter")))

	name = w.asks.Send("PATCH", w.seedMap(t), `{"data":{"tea":"oolong"}}`, AsMerge).Waits(t)
	Contains(t, w.asks.Approval(name).Status.Details, "oolong")
	for _, reader := range []Account{blind, auditor} {
		got := g.As(t, reader).Get(ApprovalsPath+name).Is(t, 200, "only those who may read the object")
		Lacks(t, got.Body, "oolong")
	}
	g.Deny(t, w.lead.Name, "effect: Redact, "+ReadMaps)
	Contains(t, w.decides.Approval(name).Status.DetailsWithheld, "redacts values")
	stranger := g.As(t, g.NewAccount(t, "stranger"))
	stranger.Get(ApprovalsPath+name).Is(t, 404)
	stranger.Send("POST", ApprovalsPath+name+"/decision", `{"spec":{"action":"deny"}}`).Is(t, 403, "not among its approvers")
	w.asks.Decide(name, "approve").Is(t, 403, "they asked for it")
	Contains(t, OK(t, blind.CLI(t, "approval", "list")), name, "Pending", `1 of the group`)
	Contains(t, Says(t, blind.CLI(t, "approval", "approve", name)), "is approved")
	Lacks(t, g.AuditLog(t)+g.Log(), "oolong")
}

func TestAShellWaitsForApprovalOfItsCommand(t *testing.T) {
	t.Parallel()
	g := SharedGateway(t)
	w := newGuarded(t, g, `{apiGroups: [""], resources: [pods/exec], verbs: [create]}`)
	AddPod(t, w.namespace, "true")
	exec := func(args ...string) lab.Result {
		return w.editor.Kubectl(t, append([]string{"-n", w.namespace, "exec", "p"}, args...)...)
	}
	running := InBackground(func() lab.Result { return exec("--", "echo", "one two") })
	asked := w.decides.Approval(w.decides.AwaitPending().Name)
	Contains(t, asked.Status.Details, `Command: ["echo" "one two"]`)
	Equal(t, asked.Spec.TakesInput, false)
	w.decides.Decide(asked.Name, "approve").Is(t, 201)
	Equal(t, OK(t, Receive(t, "the command", running)), "one two\n")

	t.Log("kubectl's second try, by SPDY, is the same request.")
	running = InBackground(func() lab.Result { return exec("-i", "--", "sh") })
	asked = w.decides.AwaitPending()
	Equal(t, asked.Spec.TakesInput, true)
	w.decides.Decide(asked.Name, "deny").Is(t, 201)
	Fails(t, Receive(t, "the shell", running), "Denied by", asked.Name)
	Equal(t, len(w.decides.Approvals()), 2)

	t.Log("An approved shell outlasts a recheck, and not a rule that asks for others.")
	shell := w.path("pods/p/exec") + "?command=sleep&command=100&stdout=true"
	w.decides.Decide(w.asks.Raw("GET "+shell, Upgrade()...).Waits(t), "approve").Is(t, 201)
	wire := w.asks.Dial()
	wire.Ask("GET "+shell, Upgrade("Sec-WebSocket-Protocol: v5.channel.k8s.io")...).Is(t, 101)
	g.Deny(t, w.editor.Name, ReadMaps)
	Equal(t, len(g.Sessions(t, w.editor.Name)), 1)
	g.Deny(t, w.editor.Name, `rules: [{apiGroups: [""], resources: [pods/exec], verbs: [create]}], unless: {approvers: [`+
		ApprovedBy(1, "security")+`]}`)
	Must(io.ReadAll(wire.Reader))(t)
	FindEvent(t, func() string { return g.AuditLog(t) }, w.editor.Name, "gatehouse.auth/closed",
		`now it needs approval by 1 of the group \"security`)
}
