// Demo starts a real control plane with the gateway in front of it, shows kubectl being allowed
// and refused, has a second cluster join, prints a link to the console, and stays up until Ctrl-C.
//
// It trusts the lab. What it prints is what the commands printed, and it fails if
// one of them ends otherwise than the story says.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/gatehouse/gatehouse/integration/internal/lab"
	"github.com/gatehouse/gatehouse/internal/files/atomicfile"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	err := run(ctx)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "demo:", err)
		os.Exit(1)
	}
}

// unlessInterrupted drops an error that Ctrl-C has caused.
func unlessInterrupted(ctx context.Context, err error) error {
	select {
	case <-ctx.Done():
		return nil
	default:
		return err
	}
}

func run(ctx context.Context) (err error) {
	fmt.Println("Getting the programs and building the gateway; the first time takes some minutes.")
	l, err := lab.New(ctx, "etcd", "kube-apiserver", "kube-controller-manager", "kubectl")
	if err != nil {
		return unlessInterrupted(ctx, err)
	}
	defer func() { err = errors.Join(unlessInterrupted(ctx, err), l.Close()) }()

	fmt.Println("Starting etcd, and two clusters' kube-apiserver and kube-controller-manager.")
	etcd, err := l.StartEtcd(ctx)
	if err != nil {
		return err
	}
	cluster, err := l.StartCluster(ctx, etcd)
	if err != nil {
		return err
	}
	edge, err := l.StartCluster(ctx, etcd)
	if err != nil {
		return err
	}
	stopNode, err := startNode(ctx, cluster)
	if err != nil {
		return err
	}
	defer stopNode()
	gateway, err := startGateway(ctx, l, cluster)
	if err != nil {
		return err
	}
	if err := (&story{lab: l, gateway: gateway, edge: edge}).tell(ctx); err != nil {
		return err
	}
	return stayUp(ctx, l, gateway)
}

func stayUp(ctx context.Context, l *lab.Lab, gateway *lab.Gateway) error {
	// So that the console has a live session to show.
	if _, err := l.Start(gateway.Dir, "kubectl", "--kubeconfig", "alice.kubeconfig",
		"-n", "shop", "get", "configmaps", "--watch"); err != nil {
		return err
	}
	// One folder for both programs, under the names that the story used.
	for _, name := range []string{"kubectl", "gatehouse"} {
		path, err := l.Program(name)
		if err != nil {
			return err
		}
		if err := os.Symlink(path, filepath.Join(gateway.Dir, name)); err != nil {
			return err
		}
	}
	fmt.Printf(`
Open that link, and accept the certificate: it is from the demo's own CA. Under Requests, alice's grant
and her deletion are waiting. Once you have approved the deletion, its repeat passes.
The gateway is running at %s. To try it, in another terminal:

  cd '%s'
  export PATH="$PWD:$PATH" KUBECONFIG="$PWD/data/admin.kubeconfig"
  kubectl --context gatehouse get users
  %s
  gatehouse console --kubeconfig carol.kubeconfig    # a new link; try alice's too

Ctrl-C stops everything and removes that folder.
`, gateway.URL(), gateway.Dir, deletePrices)
	select {
	case <-ctx.Done():
		return nil
	case <-gateway.Done():
		return errors.Join(errors.New("the gateway has stopped"), gateway.Wait())
	}
}

func startGateway(ctx context.Context, l *lab.Lab, cluster *lab.Cluster) (*lab.Gateway, error) {
	dir, err := l.NewDir("gateway")
	if err != nil {
		return nil, err
	}
	addr, err := l.FreeAddr()
	if err != nil {
		return nil, err
	}
	fmt.Println("\n# Each of the gateway's components gets an account of its own in the cluster.\n" +
		"$ gatehouse cluster enroll | grep ServiceAccount")
	enrolled := l.Run(ctx, lab.Command{
		Name: "gatehouse", Args: []string{"cluster", "enroll"}, Dir: dir, Env: []string{"KUBECONFIG=" + cluster.AdminKubeconfig},
	})
	if err := enrolled.Err(); err != nil {
		return nil, err
	}
	for line := range strings.Lines(enrolled.Stdout) {
		if strings.Contains(line, "ServiceAccount") {
			fmt.Print(line)
		}
	}
	if err := configure(l, filepath.Join(dir, "gatehouse.yaml")); err != nil {
		return nil, err
	}
	fmt.Println("$ gatehouse serve --config gatehouse.yaml --listen", addr)
	return l.StartGateway(ctx, dir, addr, "--config", "gatehouse.yaml")
}

// configure adds a label, the console and recording to the file that enrolling wrote.
func configure(l *lab.Lab, file string) error {
	addr, err := l.FreeAddr()
	if err != nil {
		return err
	}
	config, err := os.ReadFile(file)
	if err != nil {
		return err
	}
	// The file ends with its cluster's entry.
	more := fmt.Sprintf("  labels: {env: prod}\n  projects: {allNamespaces: true}\nconsole: {listen: %q, externalURL: %q}\n"+
		"recording: {rules: [{namespaces: [shop]}]}\nauthorization: {adminGroups: [platform]}\n",
		addr, "https://"+strings.Replace(addr, "127.0.0.1", "localhost", 1)) // Passkeys need a name.
	fmt.Printf("$ cat >> gatehouse.yaml <<END\n%sEND\n", more)
	return atomicfile.Write(file, append(config, more...), 0o600)
}
