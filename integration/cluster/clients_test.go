package cluster

import (
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	. "github.com/gatehouse/gatehouse/integration/internal/harness"
	"github.com/gatehouse/gatehouse/integration/internal/lab"
	"github.com/gatehouse/gatehouse/integration/internal/programs"
)

func TestPythonsClientListsWatchesAndExecs(t *testing.T) {
	t.Parallel()
	g, namespace := SharedGateway(t), NewNamespace(t)
	AddPod(t, namespace, "true")
	byToken := g.NewAccount(t, "python")
	Bind(t, namespace, "edit", User(byToken.Name))
	g.As(t, byToken).AwaitRight(namespace)
	script := Must(filepath.Abs("../testdata/clients/client.py"))(t)
	for _, a := range []Account{byToken, g.CertFor(t, byToken.Name)} {
		Equal(t, OK(t, Lab(t).With(t.Context(), a.Kubeconfig, programs.Python, script, namespace)), "listed ['p']\nwatched ADDED p\nran\n")
	}
}

func TestKubectlSaysWhyTheGatewayEndedItsStream(t *testing.T) {
	t.Parallel()
	g, namespace := SharedGateway(t), NewNamespace(t)
	AddPod(t, namespace, "true")
	a := g.NewAccount(t, "leaver")
	Bind(t, namespace, "edit", User(a.Name))
	g.As(t, a).AwaitRight(namespace)
	start := func(env string, args ...string) *lab.Process {
		p := Must(Lab(t).StartCommand(lab.Command{
			Name: "kubectl", Args: append([]string{"-n", namespace}, args...), Env: []string{"KUBECONFIG=" + a.Kubeconfig, env},
		}))(t)
		t.Cleanup(p.Kill)
		Eventually(t, func() error { return Containing(strings.ToLower(p.Log()), "ready") })
		return p
	}
	var shells []*lab.Process
	for _, websockets := range []string{"true", "false"} {
		for _, script := range []string{"echo ready; exec sleep 100", "while echo ready; do sleep 0.01; done"} {
			shells = append(shells, start("KUBECTL_REMOTE_COMMAND_WEBSOCKETS="+websockets, "exec", "p", "--", "sh", "-c", script))
		}
	}
	watch := start("A=b", "get", "pods", "--watch")
	OK(t, g.Admin().CLI(t, "user", "disable", a.Name))
	for _, shell := range shells {
		Contains(t, fmt.Sprint(shell.Wait()), "exit code 1")
		Contains(t, shell.Log(), "ended by Gatehouse", "is disabled")
	}
	Check(t, watch.Wait())
	Contains(t, watch.Log(), "ended by Gatehouse", "is disabled")
}

func TestAServiceAccountCanBeDisabled(t *testing.T) {
	t.Parallel()
	g, namespace := SharedGateway(t), NewNamespace(t)
	OK(t, ClusterAdmin(t).Kubectl(t, "-n", namespace, "create", "serviceaccount", "runner"))
	name := "system:serviceaccount:" + namespace + ":runner"
	Bind(t, namespace, "view", User(name))
	token := strings.TrimSpace(OK(t, ClusterAdmin(t).Kubectl(t, "-n", namespace, "create", "token", "runner")))
	c, open := g.As(t, g.AccountWith(t, name, &clientcmdapi.AuthInfo{Token: token})).AwaitRight(namespace), LiveStreams{}
	open.Follow("watch", c.Stream(ConfigMaps(namespace)+"?watch=1").Body)
	OK(t, g.Admin().CLI(t, "user", "disable", name))
	c.Get(ConfigMaps(namespace)).Is(t, 401, "disabled")
	open.AllEnd(t)
	Fails(t, g.Admin().CLI(t, "token", "create", "--user", name), "disabled")
	g.As(t, g.Admin()).Send("PATCH", UsersPath+"/"+name, `{"spec":{"disabled":false}}`, AsMerge).Is(t, 422, "can only be disabled")
	OK(t, g.Admin().CLI(t, "user", "enable", name))
	Check(t, errors.Join(c.Get(ConfigMaps(namespace)).Expect(200), g.As(t, g.Admin()).Get(UsersPath+"/"+name).Expect(404)))
}

func TestAGrantsReasonMayBeInAnyScript(t *testing.T) {
	t.Parallel()
	w := newWorkplace(t, SharedGateway(t))
	for _, reason := range []string{"می\u200cخواهم لاگ\u200cها را ببینم ", strings.Repeat("返金", 128)} {
		name := w.ask(t, "view", "--reason", reason)
		Contains(t, OK(t, w.approver.CLI(t, "grant", "show", name)), strings.TrimSpace(reason))
		w.approve(t, name, "--comment", "👩\u200d💻 בסדר\u200f")
	}
	Fails(t, w.asker.CLI(t, w.request("view", "--reason", "safe\u202eetadpu")...), "control characters")
}
