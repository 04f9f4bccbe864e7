package integration

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// startWebhook returns a mock that reviews, and a policy's key for it without the closing brace.
func startWebhook(t *testing.T, review func(*admissionv1.AdmissionRequest) admissionv1.AdmissionResponse) (*mock, string) {
	t.Helper()
	m := startMock(t)
	m.answer(func(w http.ResponseWriter, r *http.Request) {
		var asked admissionv1.AdmissionReview
		json.NewDecoder(r.Body).Decode(&asked)
		answer := review(asked.Request)
		answer.UID = asked.Request.UID
		json.NewEncoder(w).Encode(admissionv1.AdmissionReview{TypeMeta: asked.TypeMeta, Response: &answer})
	})
	return m, fmt.Sprintf("webhook: {url: %q, caBundle: %s", m.URL+"/review", base64.StdEncoding.EncodeToString(m.ca.Pair.Cert))
}

func refusing(message string) admissionv1.AdmissionResponse {
	return admissionv1.AdmissionResponse{Result: &metav1.Status{Message: message}}
}

func TestAWebhookGetsAnAdmissionReviewAndNoCredential(t *testing.T) {
	t.Parallel()
	g, a, namespace := theGateway, almighty(t), newNamespace(t)
	m, webhook := startWebhook(t, func(r *admissionv1.AdmissionRequest) admissionv1.AdmissionResponse {
		if strings.Contains(string(r.Object.Raw), `"bad"`) {
			return refusing("no\r\nX-Evil: \x1b[2Jway")
		}
		return admissionv1.AdmissionResponse{Allowed: true, Warnings: []string{"mind\nthe gap"}, AuditAnnotations: map[string]string{"seen": "yes"}}
	})
	policy := g.admissionPolicy(t, "subjects: [{kind: User, name: %s}], %s, %s}", a.name, rulesFor("*", `"*/*"`, `"*"`), webhook)
	seed(t, configMaps(namespace), "{metadata: {name: m}, data: {k: first}}")
	c := g.as(t, a)

	r := c.send("PATCH", configMaps(namespace)+"/m", `{"data":{"j":"good"}}`, asMerge).is(t, 200)
	equal(t, r.header["Warning"], []string{`299 - "mind the gap"`})
	equal(t, g.eventOf(t, r).Annotations[policy+".admission.gatehouse.auth/seen"], "yes")
	got := m.one(t)
	lacks(t, got.String(), a.token, "Authorization")
	equal(t, got.URL.Path+" "+got.Header.Get("Gatehouse-Cluster"), "/review default")
	var review admissionv1.AdmissionReview
	check(t, json.Unmarshal([]byte(got.body), &review))
	asked := review.Request
	equal(t, []string{review.APIVersion, string(asked.Operation), asked.Kind.Kind, asked.Resource.Resource, asked.Namespace, asked.Name, asked.UserInfo.Username},
		[]string{"admission.k8s.io/v1", "UPDATE", "ConfigMap", "configmaps", namespace, "m", a.name})
	contains(t, string(asked.Object.Raw), `"data":{"j":"good","k":"first"}`)
	contains(t, string(asked.OldObject.Raw), `"data":{"k":"first"}`)

	c.send("PATCH", configMaps(namespace)+"/m", `{"data":{"j":"bad"}}`, asMerge).is(t, 403, policy, "no X-Evil: [2Jway")
	m.take()

	// Neither a token under review nor a new one reaches it.
	c.send("POST", "/apis/authentication.k8s.io/v1/tokenreviews", `{"spec":{"token":"a-secret"}}`).is(t, 201)
	m.none(t)
	fresh := strings.TrimSpace(ok(t, a.cli(t, "token", "create")))
	lacks(t, m.one(t).body, fresh)
	seed(t, "/api/v1/namespaces/"+namespace+"/serviceaccounts", "{metadata: {name: s}}")
	ok(t, a.kubectl(t, "-n", namespace, "create", "token", "s"))
	lacks(t, m.one(t).body, `"token":"ey`)
}

// The webhook is where the test gets between the judging and the write.
func TestAWriteIsPinnedToTheVersionThatWasJudged(t *testing.T) {
	t.Parallel()
	g, namespace := theGateway, newNamespace(t)
	c, path, direct := g.as(t, almighty(t)), configMaps(namespace), theCluster.Admin.RESTClient()
	var meanwhile atomic.Pointer[func()]
	var asked atomic.Value
	_, webhook := startWebhook(t, func(r *admissionv1.AdmissionRequest) admissionv1.AdmissionResponse {
		if strings.Contains(string(r.OldObject.Raw), `"locked"`) {
			return refusing("it is locked")
		}
		asked.Store(r.Kind.Kind)
		if do := meanwhile.Swap(nil); do != nil {
			(*do)()
		}
		return admissionv1.AdmissionResponse{Allowed: true}
	})
	g.admissionPolicy(t, "namespaces: [%s], %s, %s}", namespace, rulesFor("", "configmaps, endpoints, pods", `"*"`), webhook)
	remove := func(path string) { direct.Delete().AbsPath(path).Do(t.Context()) }
	label := func(path, key string) {
		direct.Patch("application/merge-patch+json").AbsPath(path).Body(fmt.Appendf(nil, `{"metadata":{"labels":{%q:%q}}}`, key, unique("v"))).Do(t.Context())
	}
	all := updates(t)
	all["DELETE"] = write{"DELETE", "/m", "Accept: */*", text(""), 200}
	for name, w := range all {
		t.Run(name, func(t *testing.T) {
			for interference, do := range map[string]func(){
				"locked": func() { label(path+"/m", "locked") },
				"replaced": func() {
					remove(path + "/m")
					seed(t, path, "{metadata: {name: m, labels: {locked: x}}, data: {k: first}}")
				},
				"touched": func() { label(path+"/m", "harmless") },
			} {
				remove(path + "/m")
				seed(t, path, "{metadata: {name: m}, data: {k: first}}")
				meanwhile.Store(&do)
				if r := c.send(w.method, path+w.path, w.body("second"), w.header); interference == "touched" {
					r.is(t, w.code)
					lacks(t, stored(t, path), `"k":"first"`)
				} else {
					r.is(t, 403, "it is locked")
					contains(t, stored(t, path), `"k":"first"`)
				}
			}
		})
	}

	// What was judged as a creation may not update, and what was judged as an update may not create.
	endpoints := "/api/v1/namespaces/" + namespace + "/endpoints"
	g.admissionPolicy(t, "namespaces: [%s], %s, %s", namespace, rulesFor("", "endpoints", "CREATE"), validating("object.metadata.name == 'new'"))
	for _, send := range []func(name string) reply{
		func(name string) reply { return c.send("PUT", endpoints+"/"+name, `{"metadata":{"name":"`+name+`"}}`) },
		func(name string) reply {
			return c.send("PATCH", endpoints+"/"+name+"?fieldManager=t", "{apiVersion: v1, kind: Endpoints, metadata: {name: "+name+"}}", asApply)
		},
	} {
		meanwhile.Store(new(func() { seed(t, endpoints, "{metadata: {name: new, labels: {locked: x}}}") }))
		send("new").is(t, 403, "it is locked")
		remove(endpoints + "/new")
		seed(t, endpoints, "{metadata: {name: old}}")
		meanwhile.Store(new(func() { remove(endpoints + "/old") }))
		send("old").is(t, 403, "not so")
		equal(t, stored(t, endpoints), "[]")
	}

	pods := "/api/v1/namespaces/" + namespace + "/pods"
	seed(t, pods, "{metadata: {name: p}, spec: {containers: [{name: c, image: none}]}}")
	meanwhile.Store(new(func() { label(pods+"/p", "locked") }))
	c.send("POST", pods+"/p/eviction", `{"apiVersion":"policy/v1","kind":"Eviction","metadata":{"name":"p"}}`).is(t, 403, "it is locked")
	lacks(t, stored(t, pods+"/p"), "deletionTimestamp", "could not find")

	seed(t, pods, "{metadata: {name: q}, spec: {containers: [{name: c, image: none}]}}")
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
		c.send("POST", line, `{"metadata":{"name":"q"},"target":{"name":"n"}}`).is(t, 403, "it is locked")
		lacks(t, stored(t, pods+"/q"), "nodeName")
	}

	var always func()
	always = func() { label(path+"/busy", "harmless"); meanwhile.Store(&always) }
	seed(t, path, "{metadata: {name: busy}}")
	meanwhile.Store(&always)
	c.send("PATCH", path+"/busy", `{"data":{"k":"v"}}`, asMerge).is(t, 409, "kept changing")
}

func TestAWebhookWithoutAUsableAnswerFailsClosedUnlessToldOtherwise(t *testing.T) {
	t.Parallel()
	g, elsewhere := theGateway, startMock(t)
	c := g.as(t, almighty(t))
	answering := func(response string) http.HandlerFunc {
		return func(w http.ResponseWriter, r *http.Request) {
			var asked admissionv1.AdmissionReview
			json.NewDecoder(r.Body).Decode(&asked)
			io.WriteString(w, `{"apiVersion":"admission.k8s.io/v1","kind":"AdmissionReview"`+strings.ReplaceAll(response, "UID", string(asked.Request.UID))+"}")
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
			m, webhook := startWebhook(t, nil)
			if m.answer(fault); name == "down" {
				m.Close()
			} else if name == "untrusted" {
				webhook, _, _ = strings.Cut(webhook, ", caBundle")
			}
			for settings, code := range map[string]int{"}": 503, ", failurePolicy: Ignore}": 201, "}, mode: Warn": 201} {
				namespace := newNamespace(t)
				policy := g.admissionPolicy(t, "namespaces: [%s], %s, %s, timeoutSeconds: 1%s", namespace, rulesFor("", "configmaps", "CREATE"), webhook, settings)
				r := c.send("POST", configMaps(namespace), `{"metadata":{"name":"m"}}`).is(t, code)
				equal(t, stored(t, configMaps(namespace)) == "[]", code == 503)
				contains(t, fmt.Sprint(g.eventOf(t, r).Annotations), policy)
			}
			elsewhere.none(t)
		})
	}
}

func TestTheOwnAPIIsAdmittedAndMutatedButNeverShutToTheAdministrator(t *testing.T) {
	t.Parallel()
	g := startGateway(t, "audit: {path: audit.log}")
	a := g.newAccount(t, "operator")
	g.allowOwn(t, a, `{apiGroups: [gatehouse.auth], resources: [users], verbs: ["*"]}, {apiGroups: [gatehouse.auth], resources: [groups], resourceNames: [staff], verbs: [assign]}`)
	var patch atomic.Pointer[string]
	var slow atomic.Bool
	_, webhook := startWebhook(t, func(*admissionv1.AdmissionRequest) admissionv1.AdmissionResponse {
		return admissionv1.AdmissionResponse{Allowed: true, Patch: []byte(*patch.Load()), PatchType: new(admissionv1.PatchTypeJSONPatch)}
	})
	_, waiting := startWebhook(t, func(*admissionv1.AdmissionRequest) admissionv1.AdmissionResponse {
		if slow.Swap(false) {
			time.Sleep(5500 * time.Millisecond) // Longer than a call to etcd may take.
		}
		return admissionv1.AdmissionResponse{Allowed: true}
	})
	mutating := g.admissionPolicy(t, "clusters: [gatehouse], %s, %s, mutating: true}", rulesFor("gatehouse.auth", "users", "CREATE"), webhook)
	staffOnly := g.admissionPolicy(t, "%s, %s", rulesFor("gatehouse.auth", "users", "CREATE, UPDATE"), validating("object.kind == 'User' && 'staff' in object.spec.groups"))
	g.admissionPolicy(t, "%s, %s}", rulesFor("gatehouse.auth", "users", "UPDATE"), waiting)
	keep := g.admissionPolicy(t, "%s, %s", rulesFor("gatehouse.auth", "users", "DELETE"), validating("oldObject.spec.?disabled.orValue(false)"))
	c := g.as(t, a)
	add := func(name, with string) reply {
		patch.Store(&with)
		return c.send("POST", usersPath, `{"metadata":{"name":"`+name+`"}}`)
	}

	r := add("bob", `[{"op":"add","path":"/spec/groups","value":["staff"]}]`).is(t, 201, `"groups":["staff"]`)
	equal(t, g.eventOf(t, r).Annotations["gatehouse.auth/admission-mutated"], mutating)
	add("carol", `[{"op":"add","path":"/metadata/labels","value":{"a":"b"}}]`).is(t, 403, staffOnly)
	// A webhook has no more rights than the caller.
	add("carol", `[{"op":"add","path":"/spec/groups","value":["staff","root"]}]`).is(t, 403, "assign")
	add("carol", `[{"op":"add","path":"/spec/group","value":["staff"]}]`).is(t, 503, mutating)
	add("carol", `[{"op":"remove","path":"/absent"}]`).is(t, 503, mutating)
	c.get(usersPath+"/carol").is(t, 404)
	c.send("PATCH", usersPath+"/bob", `{"spec":{"groups":[]}}`, asMerge).is(t, 403, staffOnly)
	c.send("DELETE", usersPath+"/bob", "").is(t, 403, keep)
	c.send("DELETE", usersPath, "").is(t, 403, "by name")
	slow.Store(true)
	c.send("PATCH", usersPath+"/bob", `{"spec":{"disabled":true}}`, asMerge).is(t, 200)
	c.send("DELETE", usersPath+"/bob", "").is(t, 200)

	// It holds after a restart, and the administrator can still undo it.
	all := g.admissionPolicy(t, "%s, %s", rulesFor("*", `"*/*"`, `"*"`), validating("false"))
	ok(t, g.admin().own(t, "delete", "clusterrolebinding", "gatehouse:self-service"))
	check(t, g.Stop())
	g.startAgain(t)
	fails(t, a.cli(t, "token", "create"), all)
	ok(t, a.own(t, "auth", "whoami"))
	fails(t, g.admin().own(t, "--as", a.name, "delete", "user", a.name), "admission policy")
	added := g.admin().cli(t, "user", "add", "dave")
	ok(t, added)
	contains(t, added.Stderr, "AdmissionPolicy was skipped")
	ok(t, g.admin().own(t, "delete", "admissionpolicies", "--all"))
	ok(t, a.cli(t, "token", "create"))
}
