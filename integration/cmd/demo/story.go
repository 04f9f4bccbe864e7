package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/gatehouse/gatehouse/integration/internal/lab"
)

// step is a command, and the refusal that it should meet, if any.
type step struct{ title, command, refusal string }

func steps() []step {
	const alice, bob = "kubectl --kubeconfig alice.kubeconfig ", "kubectl --kubeconfig bob.kubeconfig "
	return []step{
		{
			title:   "The administrator adds two users: alice gets a token, bob a certificate.",
			command: "gatehouse user add alice --group dev",
		},
		{command: "gatehouse user add bob --group support"},
		{command: "gatehouse token create --user alice -o kubeconfig > alice.kubeconfig"},
		{command: "gatehouse cert issue --user bob > bob.kubeconfig"},
		{command: "gatehouse user list"},

		{title: "Rights are the cluster's ordinary RBAC: dev may edit, support may look.", command: "kubectl create namespace shop"},
		{command: "kubectl -n shop create rolebinding dev --clusterrole edit --group dev"},
		{command: "kubectl -n shop create rolebinding support --clusterrole view --group support"},

		{title: "The cluster sees the real user.", command: alice + "auth whoami"},
		{title: "Allowed:", command: alice + "-n shop create configmap prices --from-literal tea=3"},
		{command: bob + "-n shop get configmaps"},
		{title: "Refused at the gateway:", command: bob + "-n shop delete configmap prices", refusal: "refused by Gatehouse"},
		{command: alice + "-n kube-system get secrets", refusal: "refused by Gatehouse"},

		{title: "A tenant sees her own namespaces, and can ask why.", command: alice + "get namespaces"},
		{command: "gatehouse why delete configmaps -n shop --user bob"},

		{
			title:   "A token can be narrower than its user.",
			command: "gatehouse token create --user alice --scope role:view:shop -o kubeconfig > ci.kubeconfig",
		},
		{command: "kubectl --kubeconfig ci.kubeconfig -n shop delete configmap prices", refusal: "scopes"},

		{title: "An admission policy judges what a write would store, however it is sent.", command: "cat owned.yaml"},
		{command: "kubectl --context gatehouse apply -f owned.yaml"},
		{command: alice + "-n shop annotate configmap prices note=new", refusal: "Needs an owner label"},
		{command: alice + "-n shop label configmap prices owner=alice"},

		{title: "Shells in this namespace are recorded.", command: "kubectl create -f pod.yaml"},
		{command: alice + "-n shop exec web -- sh"},

		{title: "Access for a limited time is asked for, with a reason.",
			command: "gatehouse grant request --kubeconfig alice.kubeconfig --role " +
				"view -n kube-system --for 1h --reason 'Checking the DNS settings'"},

		{title: "Unlike Kubernetes, the gateway can take a certificate back.", command: "gatehouse cert revoke bob.kubeconfig"},
		{command: bob + "-n shop get configmaps", refusal: "revoked"},

		{
			title:   "carol runs the platform, and signs in to the console by a one-time link.",
			command: "gatehouse user add carol --group platform",
		},
		{command: "kubectl create clusterrolebinding platform --clusterrole cluster-admin --group platform"},
		{command: "gatehouse token create --user carol -o kubeconfig > carol.kubeconfig"},
		{command: "gatehouse console --kubeconfig carol.kubeconfig"},
	}
}

const ownedPolicy = `apiVersion: gatehouse.auth/v1
kind: AdmissionPolicy
metadata: {name: owned}
spec:
  rules: [{apiGroups: [""], resources: [configmaps], operations: [CREATE, UPDATE]}]
  validations:
  - {expression: "has(object.metadata.labels) && 'owner' in object.metadata.labels", message: Needs an owner label.}
`

const pod = `apiVersion: v1
kind: Pod
metadata: {name: web, namespace: shop}
spec: {nodeName: ` + nodeName + `, containers: [{name: web, image: none}]}
`

type story struct {
	lab     *lab.Lab
	gateway *lab.Gateway
}

func (s *story) tell(ctx context.Context) error {
	for name, manifest := range map[string]string{"owned.yaml": ownedPolicy, "pod.yaml": pod} {
		if err := os.WriteFile(filepath.Join(s.gateway.Dir, name), []byte(manifest), 0o600); err != nil {
			return err
		}
	}
	for _, step := range steps() {
		if step.title != "" {
			fmt.Println("\n#", step.title)
		}
		fmt.Println("$", step.command)
		if err := s.run(ctx, step); err != nil {
			return fmt.Errorf("%s: %w", step.command, err)
		}
	}
	return nil
}

func (s *story) run(ctx context.Context, step step) error {
	line, file, _ := strings.Cut(step.command, " > ")
	// Only the last argument may be quoted.
	line, quoted, _ := strings.Cut(line, " '")
	words := strings.Fields(line)
	if quoted != "" {
		words = append(words, strings.TrimSuffix(quoted, "'"))
	}
	var result lab.Result
	// A new binding takes a moment to reach the authorizers.
	err := lab.Eventually(ctx, 5*time.Second, func() error {
		result = s.lab.Run(ctx, lab.Command{
			Name: words[0], Args: words[1:], Dir: s.gateway.Dir, Env: []string{"KUBECONFIG=" + s.gateway.AdminKubeconfig()},
		})
		if step.refusal == "" {
			return result.Err()
		}
		if result.Code == 0 || !strings.Contains(result.Stderr, step.refusal) {
			return fmt.Errorf("it should have been refused with %q, and printed: %s%s", step.refusal, result.Stdout, result.Stderr)
		}
		return nil
	})
	if err != nil {
		return err
	}
	fmt.Print(result.Stderr)
	if file != "" {
		return os.WriteFile(filepath.Join(s.gateway.Dir, file), []byte(result.Stdout), 0o600)
	}
	fmt.Print(result.Stdout)
	return nil
}
