// Demo starts a real control plane with the gateway in front of it, shows kubectl
// being allowed and refused, and stays up until Ctrl-C.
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
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	err := run(ctx)
	interrupted := ctx.Err() != nil
	stop()
	if err != nil && !interrupted {
		fmt.Fprintln(os.Stderr, "demo:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context) (err error) {
	fmt.Println("Getting the programs and building the gateway; the first time takes some minutes.")
	l, err := lab.New(ctx, "etcd", "kube-apiserver", "kube-controller-manager", "kubectl")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, l.Close()) }()

	fmt.Println("Starting etcd, kube-apiserver and kube-controller-manager.")
	gateway, err := start(ctx, l)
	if err != nil {
		return err
	}
	if err := (&story{lab: l, gateway: gateway}).tell(ctx); err != nil {
		return err
	}
	// One folder for both programs, under the names that the story used.
	for _, name := range []string{"kubectl", "gatehouse"} {
		if err := os.Symlink(l.Programs[name], filepath.Join(gateway.Dir, name)); err != nil {
			return err
		}
	}
	fmt.Printf(`
The gateway is running at %s. To try it, in another terminal:

  cd '%s'
  export PATH="$PWD:$PATH" KUBECONFIG="$PWD/data/admin.kubeconfig"
  kubectl --context gatehouse get users
  kubectl --kubeconfig alice.kubeconfig -n shop get configmaps

Ctrl-C stops everything and removes that folder.
`, gateway.URL(), gateway.Dir)
	select {
	case <-ctx.Done():
		return nil
	case <-gateway.Done():
		return errors.Join(errors.New("the gateway has stopped"), gateway.Wait())
	}
}

func start(ctx context.Context, l *lab.Lab) (*lab.Gateway, error) {
	etcd, err := l.StartEtcd(ctx)
	if err != nil {
		return nil, err
	}
	cluster, err := l.StartCluster(ctx, etcd)
	if err != nil {
		return nil, err
	}
	dir, err := l.NewDir("gateway")
	if err != nil {
		return nil, err
	}
	addr, err := l.FreeAddr()
	if err != nil {
		return nil, err
	}
	fmt.Println("\n# Each of the gateway's components gets an account of its own in the cluster.\n$ gatehouse cluster enroll | grep ServiceAccount")
	enrolled := l.Run(ctx, lab.Command{Name: "gatehouse", Args: []string{"cluster", "enroll"}, Dir: dir, Env: []string{"KUBECONFIG=" + cluster.AdminKubeconfig}})
	if err := enrolled.Err(); err != nil {
		return nil, err
	}
	for line := range strings.Lines(enrolled.Stdout) {
		if strings.Contains(line, "ServiceAccount") {
			fmt.Print(line)
		}
	}
	fmt.Println("$ gatehouse serve --config gatehouse.yaml --listen", addr)
	return l.StartGateway(ctx, dir, addr, "--config", "gatehouse.yaml")
}
