package standalone

import (
	"fmt"
	"strings"
	"testing"
	"time"

	. "github.com/gatehouse/gatehouse/integration/internal/harness"
)

func TestADenyRuleYieldsInItsNetworksAndHours(t *testing.T) {
	t.Parallel()
	m, console := StartMock(t), Must(Lab(t).FreeAddr())(t)
	config := fmt.Sprintf("console: {listen: %q}\n", console)
	g := StartGateway(t, config+"trustedProxies: {addresses: [127.0.0.1]}", "--upstream-kubeconfig", m.Kubeconfig)
	admin, account := g.Admin(), g.TokenFor(t, g.AddUser(t, "carl", "all", "contractors"))
	g.AddUser(t, "staff", "all")
	carl, pods := g.As(t, account), "/api/v1/namespaces/a/pods"
	const office, home = "X-Forwarded-For: 192.0.2.7", "X-Forwarded-For: 198.51.100.1"
	rule := func(unless string) {
		OK(t, admin.OwnFile(t, DenyManifest("contractors", `subjects: [{kind: Group, name: contractors}], unless: {`+unless+`},
			rules: [{apiGroups: ["", gatehouse.auth], resources: [pods, accesstokens], verbs: ["*"]}]`), "apply"))
	}

	rule("networks: [192.0.2.0/24]")
	for _, method := range []string{"GET", "DELETE"} {
		carl.Send(method, pods, "", office).Is(t, 200)
		carl.Send(method, pods, "", "X-Forwarded-For: ::ffff:192.0.2.7").Is(t, 200)
		carl.Send(method, pods, "", home).Is(t, 403, "only from 192.0.2.0/24", "comes from 198.51.100.1")
		carl.Send(method, pods, "", "X-Forwarded-For: 192.0.2.7, 198.51.100.1").Is(t, 403)
	}
	carl.Get(pods, office, "Impersonate-User: staff", "Impersonate-Group: all").Is(t, 200)
	carl.Get(pods, home, "Impersonate-User: staff", "Impersonate-Group: all").Is(t, 403, "contractors")
	canI := `{"apiVersion":"authorization.k8s.io/v1","kind":"SelfSubjectAccessReview",
		"spec":{"resourceAttributes":{"verb":"list","resource":"pods"}}}`
	for from, allowed := range map[string]bool{office: true, home: false} {
		carl.Send("POST", "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", canI, from).Is(t, 201,
			fmt.Sprint(`"allowed":`, allowed))
	}
	browser := g.Visitor(t, console).SignedIn(ConsoleLink(t, account))
	browser.Do("GET", "/api"+TokensPath, "", office).Is(t, 200)
	browser.Do("GET", "/api"+TokensPath, "", home).Is(t, 403, "198.51.100.1")

	rule("networks: [192.0.2.0/24], hours: [{days: [Mon], from: 09:00, to: 18:00, timeZone: Europe/Berlin}]")
	for args, says := range map[string]string{
		"--at 2027-01-04T08:00:00Z --from 192.0.2.7":      "Yes: carl",
		"--at 2027-01-04T18:00:00+01:00 --from 192.0.2.7": "next begin on Mon 2027-01-11 at 09:00 CET",
		"--at 2027-01-04T08:00:00Z":                       "address is not known",
	} {
		Contains(t, OK(t, admin.CLI(t, strings.Fields("why list pods --user carl "+args)...)), says)
	}
	Fails(t, admin.CLI(t, "why", "list", "pods", "--at", "monday"), "--at")
	Fails(t, admin.CLI(t, "why", "list", "pods", "--from", "192.0.2.0/24"), "spec.from")
	Contains(t, OK(t, admin.CLI(t, "who-can", "list", "pods")), "except Group/contractors",
		"only if also Group/all; only when the request comes from 192.0.2.0/24 and it is 09:00 to 18:00 Mon (Europe/Berlin)")
	Fails(t, admin.OwnFile(t, DenyManifest("bad", "subjects: [{kind: User, name: a}], unless: {}, "+ReadMaps), "create"), "spec.unless")

	now := time.Now().UTC()
	between := func(from, to time.Duration) string {
		return fmt.Sprintf("hours: [{from: %q, to: %q, timeZone: UTC}]", now.Add(from).Format("15:04"), now.Add(to).Format("15:04"))
	}
	rule(between(-time.Hour, time.Hour))
	m.Answer(HoldOpen)
	open := LiveStreams{}
	open.Follow("watch", carl.Stream(pods+"?watch=1").Body)
	rule(between(time.Hour, 2*time.Hour))
	open.AllEnd(t)

	rule("networks: [192.0.2.0/24]")
	g.Reconfigure(t, config)
	g.As(t, account).Get(pods, office).Is(t, 403, "comes from 127.0.0.1")
}
