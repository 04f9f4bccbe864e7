package standalone

import (
	"crypto/x509"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	. "github.com/gatehouse/gatehouse/integration/internal/harness"
	"github.com/gatehouse/gatehouse/internal/pki"
	"github.com/gatehouse/gatehouse/internal/reconcile"
)

func TestPKIChangesOnlyWhatDiffers(t *testing.T) {
	t.Parallel()
	h := NewHost(t)
	Contains(t, h.Apply(PKIDeclaration), "create ca.crt", "create app/app.kubeconfig")
	modes := map[string]string{}
	for name, state := range h.State() {
		modes[name] = state[:4]
	}
	Equal(t, modes, map[string]string{
		"": "0755", "/app": "0755", "/signer": "0755", "/ca.crt": "0644",
		"/ca.key": "0600", "/signer/ca.crt": "0644", "/signer/ca.key": "0600",
		"/web.crt": "0644", "/web.key": "0600", "/app/app.crt": "0644", "/app/app.key": "0600", "/app/app.kubeconfig": "0600",
	})
	Must(h.Certs("web.crt")[0].Verify(x509.VerifyOptions{Roots: pki.Pool(h.Certs("ca.crt")...), DNSName: "web.example.com"}))(t)
	Equal(t, h.Certs("app/app.crt")[0].Subject.String(), "CN=app,O=a+O=b")
	Equal(t, h.Apply(PKIDeclaration, "--host-role", "control-plane"),
		"create extra.key (client \"extra\": a new ed25519 key)\ncreate extra.crt (client \"extra\": a new certificate)\n")
	Fails(t, h.Run("apply", PKIDeclaration, "--host-role", "controlplane"), `"control-plane"`)

	// Other spellings, of the declaration and of the files, are no difference.
	h.Put("web.crt", "\ufeffA remark\r\n"+strings.ReplaceAll(ReadFile(t, h.Path("web.crt")), "\n", "\r\n"))
	h.Put("app/app.kubeconfig", "# Mine.\n"+ReadFile(t, h.Path("app/app.kubeconfig")))
	Equal(t, h.Apply("\ufeff"+Edited("[b, a]", "[a, b, a]", `Web.Example.com., "::1"`,
		`"0:0::1", web.example.com`, "\n", "\r\n", "90d", "2160h")), "")

	key := ReadFile(t, h.Path("app/app.key"))
	changed := Decode[reconcile.Plan](t, OK(t, h.Run("plan", Edited("10.0.0.1", "10.0.0.2"), "-o", "json")))
	Equal(t, []int{changed.Count(reconcile.Update), changed.Count(reconcile.Skip), changed.Count(reconcile.Keep)}, []int{1, 1, 11})
	Contains(t, h.Apply(Edited("10.0.0.1", "10.0.0.2", "[b, a]", "[c]")), `update web.crt (server "web": hosts:`,
		"update app/app.crt", "groups:", "update app/app.kubeconfig")
	h.Apply(PKIDeclaration)
	Check(t, os.Chmod(h.Path("ca.key"), 0o644))
	Check(t, os.Chmod(h.Path("app"), 0o777))
	Equal(t, h.Apply(PKIDeclaration),
		"update app (folder: mode: 0777, wanted 0755)\nupdate ca.key (authority \"ca\": mode: 0644, wanted 0600)\n")

	h.Resign("app/app.crt", -59*24*time.Hour, 31*24*time.Hour)
	Lacks(t, h.Apply(PKIDeclaration), "app.crt")
	h.Resign("app/app.crt", -61*24*time.Hour, 29*24*time.Hour)
	Contains(t, h.Apply(PKIDeclaration), "update app/app.crt (client \"app\": it ends on")
	Equal(t, time.Until(h.Certs("app/app.crt")[0].NotAfter) > 89*24*time.Hour, true)
	Equal(t, ReadFile(t, h.Path("app/app.key")) == key, true)
	Equal(t, string(Account{Kubeconfig: h.Path("app/app.kubeconfig")}.Pair(t).Cert), ReadFile(t, h.Path("app/app.crt")))
	Check(t, os.Remove(h.Path("web.key")))
	Contains(t, h.Apply(PKIDeclaration), "its key is lost")
	Must(pki.ReadPair(h.Path("web.crt"), h.Path("web.key")))(t)
}

func TestPKIGivesFilesToOwnersAndCreatesThem(t *testing.T) {
	t.Parallel()
	h, image := NewHost(t), t.TempDir()
	Check(t, os.Mkdir(image+"/etc", 0o755))
	for _, name := range []string{"passwd", "group"} {
		Check(t, os.WriteFile(image+"/etc/"+name, nil, 0o644))
	}
	h.Apply(PKIDeclaration)
	owned := Edited("dir: app,", "dir: app, owner: app-user, createOwner: true,", "dir: signer",
		"dir: signer, owner: app-user", "name: web,", "name: web, owner: app-user,")
	if os.Geteuid() != 0 {
		before := h.State()
		Fails(t, h.Run("apply", owned, "--users-root", image), "cannot")
		Equal(t, h.State(), before)
		return
	}
	Contains(t, h.Apply(owned, "--users-root", image), "create app-user (system user", "owner: wanted app-user")
	entry := strings.Split(strings.TrimSpace(ReadFile(t, image+"/etc/passwd")), ":")
	Equal(t, []string{entry[0], entry[5], entry[6]}, []string{"app-user", "/nonexistent", "/bin/false"})
	owners := func() {
		t.Helper()
		for name, state := range h.State() {
			// The folder that holds the CA is not theirs, although a file in it is.
			theirs := strings.HasPrefix(name, "/app") || strings.HasPrefix(name, "/signer") || strings.HasPrefix(name, "/web")
			Equal(t, name+" "+strings.Fields(state)[1], name+" "+map[bool]string{true: entry[2], false: "0"}[theirs])
		}
	}
	owners()
	Equal(t, ReadFile(t, h.Path("signer/ca.key")), ReadFile(t, h.Path("ca.key")))
	h.Apply(Edited("[b, a]", "[c]"))
	owners()
	Fails(t, h.Run("apply", owned+"- {name: admin, dir: app}", "--users-root", image), "belongs to app-user")
	h.Apply(owned+"- {name: more, dir: app/more, owner: app-user}", "--users-root", image)
}

func TestACAIsRotatedWithAnOverlap(t *testing.T) {
	t.Parallel()
	h := NewHost(t)
	h.Refuses(Edited("commonName: Ours", "rotation: switch"), "rotation: prepare first")
	h.Apply(PKIDeclaration, "--host-role", "control-plane")
	h.Resign("ca.crt", -time.Hour, 3650*24*time.Hour)
	// The copy follows a CA that is renewed with its key.
	Contains(t, h.Apply(PKIDeclaration), "update signer/ca.crt")
	Contains(t, h.Run("plan", Edited("commonName: Ours", "lifetime: 100d")).Stderr, "from its next rotation")
	step := func(name string) string { return Edited("commonName: Ours", "commonName: New, rotation: "+name) }
	old, oldLeaf := h.Certs("ca.crt")[0], h.Certs("app/app.crt")[0]
	trusts := func(leaf *x509.Certificate) bool {
		_, err := leaf.Verify(x509.VerifyOptions{Roots: pki.Pool(h.Certs("ca.crt")...), KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageAny}})
		Equal(t, string(Account{Kubeconfig: h.Path("app/app.kubeconfig")}.Config(t, "").CAData), ReadFile(t, h.Path("ca.crt")))
		Must(pki.ReadPair(h.Path("ca.crt"), h.Path("ca.key")))(t)
		return err == nil
	}
	h.Refuses(step("switch"), "rotation: prepare first")
	Lacks(t, h.Apply(step("prepare")), "web.crt", "app.crt", "signer/")
	Equal(t, len(h.Certs("ca.crt")), 2)
	Equal(t, trusts(oldLeaf), true)
	h.Refuses(step("finish"), "at the step prepare")
	h.Refuses(PKIDeclaration, "at the step prepare")
	Check(t, os.Rename(h.Path("ca.next.key"), h.Path("moved")))
	h.Refuses(step("switch"), "ca.next.key is lost")
	Check(t, os.Rename(h.Path("moved"), h.Path("ca.next.key")))

	// As if a switch had stopped after its first write.
	h.Put("ca.key", ReadFile(t, h.Path("ca.next.key")))
	Contains(t, h.Apply(step("switch")), "update web.crt", "the CA has been rotated", "update signer/ca.key", "delete ca.next.key")
	Equal(t, trusts(oldLeaf) && trusts(h.Certs("app/app.crt")[0]), true)
	Equal(t, h.Certs("app/app.crt")[0].Issuer.CommonName+fmt.Sprint(len(h.Certs("signer/ca.crt"))), "New1")
	h.Refuses(step("prepare"), "at the step switch")
	h.Refuses(step("finish"), "extra.crt is of the CA that would be dropped", "--host-role control-plane")
	Lacks(t, h.Apply(step("finish"), "--host-role", "control-plane"), "web.crt")
	Equal(t, !trusts(oldLeaf) && trusts(h.Certs("web.crt")[0]) && !h.Certs("ca.crt")[0].Equal(old), true)

	h.Resign("ca.crt", -48*time.Hour, -time.Hour)
	h.Put("signer/ca.crt", ReadFile(t, h.Path("ca.crt")))
	h.Refuses(Edited("Ours", "New"), "ca.crt expired on", "rotation: switch")
	h.Refuses("authorities: [{name: brought, certFile: pki/ca.crt, keyFile: pki/ca.key}]", "ca.crt", "expired on")
	h.Apply(step("switch"))
	Equal(t, trusts(h.Certs("web.crt")[0]), true)
}

func TestThePresetKeepsTheFrontProxysCAApartAndServesAGateway(t *testing.T) {
	t.Parallel()
	const preset = "authorities: [{name: cluster}]\npresets: {kubernetes: {nodeName: n1, kubeconfig: {server: 'https://g'}}}\n"
	worker, master := NewHost(t), NewHost(t)
	worker.Refuses(preset, "cluster.key is not there", "--host-role control-plane")
	worker.Refuses(strings.Replace(preset, "cluster}", "cluster, hostRoles: [control-plane]}", 1),
		"limited to other host roles", "node-token")
	master.Apply(preset+"clients: [{name: kube-proxy, lifetime: 30d, dir: proxy}]", "--host-role", "control-plane")
	pair := fmt.Sprintf("certFile: %s, keyFile: %s}", master.Path("cluster.crt"), master.Path("cluster.key"))
	Lacks(t, worker.Apply(strings.Replace(preset, "cluster}", "cluster, "+pair, 1)), "scheduler", "controller-manager", "front-proxy")
	worker.Refuses(strings.NewReplacer("cluster}", "cluster, "+pair+", {name: front-proxy, "+pair,
		"nodeName", "authority: cluster, nodeName").Replace(preset), "a CA in common")
	worker.Refuses(preset+"clients: [{name: front-proxy-client, authority: cluster}]", "must be the front proxy's")
	for file, subject := range map[string]string{
		"kube-controller-manager/kube-controller-manager.crt": "CN=system:kube-controller-manager",
		"kube-scheduler/kube-scheduler.crt":                   "CN=system:kube-scheduler",
		"proxy/kube-proxy.crt":                                "CN=system:kube-proxy",
		"kubelet/kubelet.crt":                                 "CN=system:node:n1,O=system:nodes",
		"front-proxy-client/front-proxy-client.crt":           "CN=front-proxy-client",
	} {
		cert := master.Certs(file)[0]
		Equal(t, cert.Subject.String(), subject)
		Equal(t, cert.CheckSignatureFrom(master.Certs("front-proxy.crt")[0]) == nil, strings.Contains(file, "front"))
	}
	worker.Refuses(preset+"clients: [{name: other, authority: front-proxy}]", "must sign nothing else")
	worker.Refuses(preset+"clients: [{name: kubelet, user: me}]", "default roles expect")
}

func TestTheGatewaysOwnCAIsRotatedByTheSameMeans(t *testing.T) {
	t.Parallel()
	g := StartGateway(t, "")
	h := PKIHost{T: t, Dir: g.Data("")}
	Equal(t, h.Apply("authorities: [{name: ca}]\nservers: [{name: serving, hosts: [localhost, 127.0.0.1, '::1']}]"), "")
	old := *g.CertFor(t, g.AddUser(t, "alice")).Pair(t)
	for _, step := range []string{"prepare", "switch", "finish"} {
		h.Apply("authorities: [{name: ca, rotation: " + step + "}]")
		Check(t, g.Stop())
		g.StartAgain(t)
		g.WithCert(t, old).Get("/gatehouse/apis").Is(t, map[bool]int{true: 401, false: 200}[step == "finish"])
		OK(t, g.CertFor(t, "alice").Own(t, "auth", "whoami"))
	}
}
