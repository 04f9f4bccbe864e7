package cluster

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	admissionv1 "k8s.io/api/admission/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	. "github.com/gatehouse/gatehouse/integration/internal/harness"
)

func refusing(message string) admissionv1.AdmissionResponse {
	return admissionv1.AdmissionResponse{Result: &metav1.Status{Message: message}}
}

func TestAWebhookGetsAnAdmissionReviewAndNoCredential(t *testing.T) {
	t.Parallel()
	g, a, namespace := SharedGateway(t), almighty(t), NewNamespace(t)
	m, webhook := StartWebhook(t, func(r *admissionv1.AdmissionRequest) admissionv1.AdmissionResponse {
		if strings.Contains(string(r.Object.Raw), `"bad"`) {
			return refusing("no\r\nX-Evil: \x1b[2Jway")
		}
		return admissionv1.AdmissionResponse{
			Allowed: true, Warnings: []string{"mind\nthe gap"}, AuditAnnotations: map[string]string{"seen": "yes"},
		}
	})
	policy := g.AdmissionPolicy(t, "subjects: [{kind: User, name: %s}], %s, %s}", a.Name, RulesFor("*", `"*/*"`, `"*"`), webhook)
	Seed(t, ConfigMaps(namespace), "{metadata: {name: m}, data: {k: first}}")
	c := g.As(t, a)

	r := c.Send("PATCH", ConfigMaps(namespace)+"/m", `{"data":{"j":"good"}}`, AsMerge).Is(t, 200)
	Equal(t, r.Header["Warning"], []string{`299 - "mind the gap"`})
	Equal(t, g.EventOf(t, r).Annotations[policy+".admission.gatehouse.auth/seen"], "yes")
	got := m.One(t)
	Lacks(t, got.String(), a.Token, "Authorization")
	Equal(t, got.URL.Path+" "+got.Header.Get("Gatehouse-Cluster"), "/review default")
	var review admissionv1.AdmissionReview
	Check(t, json.Unmarshal([]byte(got.BodyText), &review))
	asked := review.Request
	Equal(t, []string{
		review.APIVersion, string(asked.Operation), asked.Kind.Kind, asked.Resource.Resource,
		asked.Namespace, asked.Name, asked.UserInfo.Username,
	},
		[]string{"admission.k8s.io/v1", "UPDATE", "ConfigMap", "configmaps", namespace, "m", a.Name})
	Contains(t, string(asked.Object.Raw), `"data":{"j":"good","k":"first"}`)
	Contains(t, string(asked.OldObject.Raw), `"data":{"k":"first"}`)

	c.Send("PATCH", ConfigMaps(namespace)+"/m", `{"data":{"j":"bad"}}`, AsMerge).Is(t, 403, policy, "no X-Evil: [2Jway")
	m.Take()

	// Neither a token under review nor a new one reaches it.
	c.Send("POST", "/apis/authentication.k8s.io/v1/tokenreviews", `{"spec":{"token":"a-secret"}}`).Is(t, 201)
	m.None(t)
	fresh := strings.TrimSpace(OK(t, a.CLI(t, "token", "create")))
	Lacks(t, m.One(t).BodyText, fresh)
	Seed(t, "/api/v1/namespaces/"+namespace+"/serviceaccounts", "{metadata: {name: s}}")
	OK(t, a.Kubectl(t, "-n", namespace, "create", "token", "s"))
	Lacks(t, m.One(t).BodyText, `"token":"ey`)
}

// The webhook is where the test gets between the judging and the write.
func TestAWriteIsPinnedToTheVersionThatWasJudged(t *testing.T) {
	t.Parallel()
	g, namespace := SharedGateway(t), NewNamespace(t)
	c, path, direct := g.As(t, almighty(t)), ConfigMaps(namespace), SharedCluster(t).Admin.RESTClient()
	var meanwhile atomic.Pointer[func()]
	var asked atomic.Value
	_, webhook := StartWebhook(t, func(r *admissionv1.AdmissionRequest) admissionv1.AdmissionResponse {
		if strings.Contains(string(r.OldObject.Raw), `"locked"`) {
			return refusing("it is locked")
		}
		asked.Store(r.Kind.Kind)
		if do := meanwhile.Swap(nil); do != nil {
			(*do)()
		}
		return admissionv1.AdmissionResponse{Allowed: true}
	})
	g.AdmissionPolicy(t, "namespaces: [%s], %s, %s}", namespace, RulesFor("", "configmaps, endpoints, pods", `"*"`), webhook)
	remove := func(path string) { direct.Delete().AbsPath(path).Do(t.Context()) }
	label := func(path, key string) {
		direct.Patch("application/merge-patch+json").AbsPath(path).
			Body(fmt.Appendf(nil, `{"metadata":{"labels":{%q:%q}}}`, key, Unique("v"))).Do(t.Context())
	}
	all := updates(t)
	all["DELETE"] = write{"DELETE", "/m", "Accept: */*", text(""), 200}
	for name, w := range all {
		t.Run(name, func(t *testing.T) {
			for interference, do := range map[string]func(){
				"locked": func() { label(path+"/m", "locked") },
				"replaced": func() {
					remove(path + "/m")
					Seed(t, path, "{metadata: {name: m, labels: {locked: x}}, data: {k: first}}")
				},
				"touched": func() { label(path+"/m", "harmless") },
			} {
				remove(path + "/m")
				Seed(t, path, "{metadata: {name: m}, data: {k: first}}")
				meanwhile.Store(&do)
				r := c.Send(w.method, path+w.path, w.body("second"), w.header)
				if interference == "touched" {
					r.Is(t, w.code)
					Lacks(t, stored(t, path), `"k":"first"`)
				} else {
					r.Is(t, 403, "it is locked")
					Contains(t, stored(t, path), `"k":"first"`)
				}
			}
		})
	}

	// What was judged as a creation may not update, and what was judged as an update may not create.
	endpoints := "/api/v1/namespaces/" + namespace + "/endpoints"
	g.AdmissionPolicy(t, "namespaces: [%s], %s, %s", namespace, RulesFor("", "endpoints", "CREATE"),
		Validating("object.metadata.name == 'new'"))
	for _, send := range []func(name string) Reply{
		func(name string) Reply { return c.Send("PUT", endpoints+"/"+name, `{"metadata":{"name":"`+name+`"}}`) },
		func(name string) Reply {
			return c.Send("PATCH", endpoints+"/"+name+"?fieldManager=t",
				"{apiVersion: v1, kind: Endpoints, metadata: {name: "+name+"}}", AsApply)
		},
	} {
		meanwhile.Store(new(func() { Seed(t, endpoints, "{metadata: {name: new, labels: {locked: x}}}") }))
		send("new").Is(t, 403, "it is locked")
		remove(endpoints + "/new")
		Seed(t, endpoints, "{metadata: {name: old}}")
		meanwhile.Store(new(func() { remove(endpoints + "/old") }))
		send("old").Is(t, 403, "not so")
		Equal(t, stored(t, endpoints), "[]")
	}

	pods := "/api/v1/namespaces/" + namespace + "/pods"
	Seed(t, pods, "{metadata: {name: p}, spec: {containers: [{name: c, image: none}]}}")
	meanwhile.Store(new(func() { label(pods+"/p", "locked") }))
	c.Send("POST", pods+"/p/eviction", `{"apiVersion":"policy/v1","kind":"Eviction","metadata":{"name":"p"}}`).Is(t, 403, "it is locked")
	Lacks(t, stored(t, pods+"/p"), "deletionTimestamp", "could not find")

	Seed(t, pods, "{metadata: {name: q}, spec: {containers: [{name: c, image: none}]}}")
	for _, line := range []string{pods + "/q/binding", "/api/v1/namespaces/" + namespace + "/bindings"} {
		direct.Patch("application/merge-patch+json").AbsPath(pods, "q").Body([]byte(`{"metadata":{"labels":null}}`)).Do(t.Context())
		// Not yet while it is judged as a binding: only its pod's update is pinned.
		var later func()
		later = func() {
			if asked.Load() != "Pod" {
				meanwhile.Store(&later)
				return
			}
			label(pods+"/q", "locked")
		}
		meanwhile.Store(&later)
		c.Send("POST", line, `{"metadata":{"name":"q"},"target":{"name":"n"}}`).Is(t, 403, "it is locked")
		Lacks(t, stored(t, pods+"/q"), "nodeName")
	}

	var always func()
	always = func() { label(path+"/busy", "harmless"); meanwhile.Store(&always) }
	Seed(t, path, "{metadata: {name: busy}}")
	meanwhile.Store(&always)
	c.Send("PATCH", path+"/busy", `{"data":{"k":"v"}}`, AsMerge).Is(t, 409, "kept changing")
}

func TestAWebhookWithoutAUsableAnswerFailsClosedUnlessToldOtherwise(t *testing.T) {
	t.Parallel()
	g, elsewhere := SharedGateway(t), StartMock(t)
	c := g.As(t, almighty(t))
	answering := func(response string) http.HandlerFunc {
		return func(w http.ResponseWriter, r *http.Request) {
			var asked admissionv1.AdmissionReview
			json.NewDecoder(r.Body).Decode(&asked)
			io.WriteString(w, `{"apiVersion":"admission.k8s.io/v1","kind":"AdmissionReview"`+
				strings.ReplaceAll(response, "UID", string(asked.Request.UID))+"}")
		}
	}
	for name, fault := range map[string]http.HandlerFunc{
		"down":      nil,
		"untrusted": answering(`,"response":{"uid":"UID","allowed":true}`),
		"silent":    func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() },
		"failing":   func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(500) },
		"redirecting": func(w http.ResponseWriter, r *http.Request) {
			http.Redirect(w, r, elsewhere.URL, http.StatusTemporaryRedirect)
		},
		"no JSON":     func(w http.ResponseWriter, _ *http.Request) { io.WriteString(w, "allowed") },
		"no response": answering(""),
		"another UID": answering(`,"response":{"uid":"other","allowed":true}`),
		"a patch":     answering(`,"response":{"uid":"UID","allowed":true,"patchType":"JSONPatch","patch":"W10="}`),
	} {
		t.Run(name, func(t *testing.T) {
			m, webhook := StartWebhook(t, nil)
			m.Answer(fault)
			switch name {
			case "down":
				m.Close()
			case "untrusted":
				webhook, _, _ = strings.Cut(webhook, ", caBundle")
			}
			for settings, code := range map[string]int{"}": 503, ", failurePolicy: Ignore}": 201, "}, mode: Warn": 201} {
				namespace := NewNamespace(t)
				policy := g.AdmissionPolicy(t, "namespaces: [%s], %s, %s, timeoutSeconds: 1%s",
					namespace, RulesFor("", "configmaps", "CREATE"), webhook, settings)
				r := c.Send("POST", ConfigMaps(namespace), `{"metadata":{"name":"m"}}`).Is(t, code)
				Equal(t, stored(t, ConfigMaps(namespace)) == "[]", code == 503)
				Contains(t, fmt.Sprint(g.EventOf(t, r).Annotations), policy)
			}
			elsewhere.None(t)
		})
	}
}
