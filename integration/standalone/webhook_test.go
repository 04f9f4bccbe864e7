package standalone

import (
	"sync/atomic"
	"testing"
	"time"

	admissionv1 "k8s.io/api/admission/v1"

	. "github.com/gatehouse/gatehouse/integration/internal/harness"
)

func TestTheOwnAPIIsAdmittedAndMutatedButNeverShutToTheAdministrator(t *testing.T) {
	t.Parallel()
	g := StartGateway(t, "audit: {path: audit.log}")
	a := g.NewAccount(t, "operator")
	g.AllowOwn(t, a, `{apiGroups: [gatehouse.auth], resources: [users], verbs: ["*"]}, `+
		`{apiGroups: [gatehouse.auth], resources: [groups], resourceNames: [staff], verbs: [assign]}`)
	var patch atomic.Pointer[string]
	var slow atomic.Bool
	_, webhook := StartWebhook(t, func(*admissionv1.AdmissionRequest) admissionv1.AdmissionResponse {
		return admissionv1.AdmissionResponse{Allowed: true, Patch: []byte(*patch.Load()), PatchType: new(admissionv1.PatchTypeJSONPatch)}
	})
	_, waiting := StartWebhook(t, func(*admissionv1.AdmissionRequest) admissionv1.AdmissionResponse {
		if slow.Swap(false) {
			time.Sleep(5500 * time.Millisecond) // Longer than a call to etcd may take.
		}
		return admissionv1.AdmissionResponse{Allowed: true}
	})
	mutating := g.AdmissionPolicy(t, "clusters: [gatehouse], %s, %s, mutating: true}",
		RulesFor("gatehouse.auth", "users", "CREATE"), webhook)
	staffOnly := g.AdmissionPolicy(t, "%s, %s", RulesFor("gatehouse.auth", "users", "CREATE, UPDATE"),
		Validating("object.kind == 'User' && 'staff' in object.spec.groups"))
	g.AdmissionPolicy(t, "%s, %s}", RulesFor("gatehouse.auth", "users", "UPDATE"), waiting)
	keep := g.AdmissionPolicy(t, "%s, %s", RulesFor("gatehouse.auth", "users", "DELETE"),
		Validating("oldObject.spec.?disabled.orValue(false)"))
	c := g.As(t, a)
	add := func(name, with string) Reply {
		patch.Store(&with)
		return c.Send("POST", UsersPath, `{"metadata":{"name":"`+name+`"}}`)
	}

	r := add("bob", `[{"op":"add","path":"/spec/groups","value":["staff"]}]`).Is(t, 201, `"groups":["staff"]`)
	Equal(t, g.EventOf(t, r).Annotations["gatehouse.auth/admission-mutated"], mutating)
	add("carol", `[{"op":"add","path":"/metadata/labels","value":{"a":"b"}}]`).Is(t, 403, staffOnly)
	// A webhook has no more rights than the caller.
	add("carol", `[{"op":"add","path":"/spec/groups","value":["staff","root"]}]`).Is(t, 403, "assign")
	add("carol", `[{"op":"add","path":"/spec/group","value":["staff"]}]`).Is(t, 503, mutating)
	add("carol", `[{"op":"remove","path":"/absent"}]`).Is(t, 503, mutating)
	c.Get(UsersPath+"/carol").Is(t, 404)
	c.Send("PATCH", UsersPath+"/bob", `{"spec":{"groups":[]}}`, AsMerge).Is(t, 403, staffOnly)
	c.Send("DELETE", UsersPath+"/bob", "").Is(t, 403, keep)
	c.Send("DELETE", UsersPath, "").Is(t, 403, "by name")
	slow.Store(true)
	c.Send("PATCH", UsersPath+"/bob", `{"spec":{"disabled":true}}`, AsMerge).Is(t, 200)
	c.Send("DELETE", UsersPath+"/bob", "").Is(t, 200)

	// It holds after a restart, and the administrator can still undo it.
	all := g.AdmissionPolicy(t, "%s, %s", RulesFor("*", `"*/*"`, `"*"`), Validating("false"))
	OK(t, g.Admin().Own(t, "delete", "clusterrolebinding", "gatehouse:self-service"))
	Check(t, g.Stop())
	g.StartAgain(t)
	Fails(t, a.CLI(t, "token", "create"), all)
	OK(t, a.Own(t, "auth", "whoami"))
	Fails(t, g.Admin().Own(t, "--as", a.Name, "delete", "user", a.Name), "admission policy")
	added := g.Admin().CLI(t, "user", "add", "dave")
	OK(t, added)
	Contains(t, added.Stderr, "AdmissionPolicy was skipped")
	OK(t, g.Admin().Own(t, "delete", "admissionpolicies", "--all"))
	OK(t, a.CLI(t, "token", "create"))
}
