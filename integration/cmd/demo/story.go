package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/gatehouse/gatehouse/integration/internal/lab"
)

// step is a command, and the refusal that it should meet or the output that it should wait for, if any.
// One that ends in & goes on running.
type step struct{ title, command, refusal, shows string }

func oneCluster() []step {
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
		{command: alice + "get configmaps -A", shows: "shop prices"},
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
	}
}

func twoClusters(gateway string) []step {
	const dave = "kubectl --kubeconfig dave.kubeconfig "
	return []step{
		{
			title:   "A second cluster joins by itself. Its connector dials out, so the gateway needs no route to it.",
			command: "gatehouse cluster add edge --label env=prod > edge.token",
		},
		{command: "gatehouse connector --gateway " + gateway + " --ca-file data/pki/ca.crt --token-file edge.token " +
			"--kubeconfig edge.kubeconfig --state-dir edge &"},
		{command: "gatehouse cluster list", shows: "edge Yes"},

		{title: "dave may see neither, until one binding covers all of production.", command: "gatehouse user add dave --group sre"},
		{command: "gatehouse token create --user dave -o kubeconfig > dave.kubeconfig"},
		{command: dave + "--context edge get namespace kube-system", refusal: "refused by Gatehouse"},
		{command: "cat production.yaml"},
		{command: "kubectl --context gatehouse apply -f production.yaml"},
		{command: "kubectl --context gatehouse get fleetbindings", shows: "2/2"},
		{command: dave + "--context default get namespaces", shows: "shop"},
		{command: dave + "--context edge get namespaces", shows: "gatehouse-connector"},
		{command: "gatehouse why list pods --user dave --context edge", shows: "sre-view-production"},
	}
}

const deletePrices = "kubectl --kubeconfig alice.kubeconfig -n shop delete configmap prices"

func console() []step {
	return []step{
		{
			title:   "carol runs the platform.",
			command: "gatehouse user add carol --group platform",
		},
		{command: "kubectl create clusterrolebinding platform --clusterrole cluster-admin --group platform"},
		{command: "gatehouse token create --user carol -o kubeconfig > carol.kubeconfig"},

		{title: "A deletion in the shop now waits for her. The client here gives up early, and gets the link.",
			command: "cat ask-first.yaml"},
		{command: "kubectl --context gatehouse apply -f ask-first.yaml"},
		{command: deletePrices + " --request-timeout 2s", refusal: "waits for approval"},
		{command: "gatehouse approval list --kubeconfig carol.kubeconfig", shows: "Pending"},

		{
			title:   "The history says who has read the prices, and what a rule would have broken.",
			command: "gatehouse audit search --resource configmaps --name prices -n shop --verb get", shows: "bob",
		},
		{command: "gatehouse policy simulate -f no-shells.yaml", shows: "Allowed Refused"},

		{title: "carol signs in to the console by a one-time link.", command: "gatehouse console --kubeconfig carol.kubeconfig"},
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

const productionBinding = `apiVersion: gatehouse.auth/v1
kind: FleetBinding
metadata: {name: sre-view-production}
spec:
  subjects: [{kind: Group, name: sre}]
  clusterRole: view
  clusterSelector: {matchLabels: {env: prod}}
  clusterWide: true
`

const askFirstRule = `apiVersion: gatehouse.auth/v1
kind: DenyRule
metadata: {name: ask-first}
spec:
  subjects: [{kind: Group, name: dev}]
  namespaces: [shop]
  rules: [{apiGroups: [""], resources: [configmaps], verbs: [delete]}]
  unless:
    approvers: [{count: 1, subjects: [{kind: Group, name: platform}]}]
`

const noShellsRule = `apiVersion: gatehouse.auth/v1
kind: DenyRule
metadata: {name: no-shells}
spec:
  subjects: [{kind: Group, name: dev}]
  rules: [{apiGroups: [""], resources: [pods/exec], verbs: [create]}]
`

const pod = `apiVersion: v1
kind: Pod
metadata: {name: web, namespace: shop}
spec: {nodeName: ` + nodeName + `, containers: [{name: web, image: none}]}
`

type story struct {
	lab     *lab.Lab
	gateway *lab.Gateway
	// edge is the cluster that joins.
	edge *lab.Cluster
}

func (s *story) tell(ctx context.Context) error {
	if err := os.Symlink(s.edge.AdminKubeconfig, filepath.Join(s.gateway.Dir, "edge.kubeconfig")); err != nil {
		return err
	}
	for name, manifest := range map[string]string{
		"owned.yaml": ownedPolicy, "pod.yaml": pod, "production.yaml": productionBinding, "ask-first.yaml": askFirstRule,
		"no-shells.yaml": noShellsRule,
	} {
		if err := os.WriteFile(filepath.Join(s.gateway.Dir, name), []byte(manifest), 0o600); err != nil {
			return err
		}
	}
	for _, step := range slices.Concat(oneCluster(), twoClusters(s.gateway.URL()), console()) {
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
	if last := len(words) - 1; words[last] == "&" {
		_, err := s.lab.Start(s.gateway.Dir, words[0], words[1:last]...)
		return err
	}
	var result lab.Result
	// A new binding takes a moment to reach the authorizers, and a cluster to join.
	err := lab.Eventually(ctx, 30*time.Second, func() error {
		result = s.lab.Run(ctx, lab.Command{
			Name: words[0], Args: words[1:], Dir: s.gateway.Dir, Env: []string{"KUBECONFIG=" + s.gateway.AdminKubeconfig()},
		})
		if !strings.Contains(strings.Join(strings.Fields(result.Stdout), " "), step.shows) {
			return fmt.Errorf("it should have shown %q, and printed: %s%s", step.shows, result.Stdout, result.Stderr)
		}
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
	for line := range strings.Lines(result.Stderr) {
		// Nearly every command names its gateway, and the demo has only one.
		if !strings.HasPrefix(line, "Using the gateway's own API") {
			fmt.Print(line)
		}
	}
	if file != "" {
		return os.WriteFile(filepath.Join(s.gateway.Dir, file), []byte(result.Stdout), 0o600)
	}
	fmt.Print(result.Stdout)
	return nil
}
