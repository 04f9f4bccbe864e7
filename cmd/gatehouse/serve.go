package main

import (
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/gatehouse/gatehouse/cmd/internal/cores"
	"github.com/gatehouse/gatehouse/cmd/internal/heap"
	"github.com/gatehouse/gatehouse/cmd/internal/output"
	"github.com/gatehouse/gatehouse/server"
)

func serveCommand() *cobra.Command {
	var options server.Options
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Run the gateway",
		Long: "Run the gateway. With no configuration it listens on 127.0.0.1:8443, runs etcd in-process,\n" +
			"makes its own CA and writes the administrator's kubeconfig into the data folder.",
		Args: arguments(0),
	}
	inputFlags(cmd, &options)
	cmd.Flags().Var(nameFlag{&options.Listen}, "listen", "the `ADDR` to serve HTTPS on (default 127.0.0.1:8443)")
	logger := logFlags(cmd, "what to log; debug adds each request")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		// An audit log on a closed stdout is then an error to report, not the end.
		signal.Ignore(syscall.SIGPIPE)
		reload := make(chan os.Signal, 1)
		signal.Notify(reload, syscall.SIGHUP)
		options.Reload = reload
		options.Logger = logger()
		if cmd.Flags().Changed("kubeconfig") {
			options.Logger.Warn("serve does not read --kubeconfig; the cluster to stand in front of is --upstream-kubeconfig")
		}
		if cmd.Flag("log-format").Value.String() == "text" {
			options.OnReady = func(ready server.Ready) { remark(cmd, "%s", nextSteps(ready)) }
		}
		go heap.Tune(cmd.Context())
		go cores.Tune(cmd.Context())
		return server.Run(cmd.Context(), options)
	}
	return cmd
}

// inputFlags are those that say what a gateway reads.
func inputFlags(cmd *cobra.Command, options *server.Options) {
	flags := cmd.Flags()
	flags.Var(nameFlag{&options.ConfigFile}, "config", "a GatewayConfiguration `FILE`")
	flags.Var(nameFlag{&options.UpstreamKubeconfig}, "upstream-kubeconfig", "the kubeconfig `FILE` of the one cluster to stand in front of")
	flags.Var(nameFlag{&options.DataDir}, "data-dir", "the `DIR` for the store, the CA and admin.kubeconfig (default data)")
}

func nextSteps(ready server.Ready) string {
	lines := []string{"", "Gatehouse is ready at " + ready.URL + "."}
	for _, name := range ready.Waiting {
		lines = append(lines, "Cluster "+name+" cannot be read yet; its routes answer 503 until it can.")
	}
	if len(ready.Clusters) == 0 {
		lines = append(lines, "Its configuration has no cluster. To add one, run `gatehouse cluster enroll` or `gatehouse cluster add`,",
			"or restart with --upstream-kubeconfig FILE.")
	}
	lines = append(lines, "In another terminal:", "",
		"  export KUBECONFIG="+output.ShellWord(ready.AdminKubeconfig)+"; umask 077",
		"  gatehouse user add alice --group dev",
		"  gatehouse token create --user alice -o kubeconfig > alice.kubeconfig")
	if len(ready.Clusters) > 0 {
		lines = append(lines,
			"  kubectl create rolebinding dev-view --clusterrole view --group dev",
			"  kubectl --kubeconfig alice.kubeconfig get pods")
	} else {
		lines = append(lines, "  kubectl --kubeconfig alice.kubeconfig auth whoami")
	}
	return strings.Join(lines, "\n") + "\n"
}
