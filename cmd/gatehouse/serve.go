package main

import (
	"context"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"k8s.io/klog/v2"

	"github.com/gatehouse/gatehouse/cmd/internal/cores"
	"github.com/gatehouse/gatehouse/cmd/internal/heap"
	"github.com/gatehouse/gatehouse/cmd/internal/output"
	"github.com/gatehouse/gatehouse/internal/identity"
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
	level := addChoice(cmd, "log-level", "", "what to log; debug adds each request", "info", "debug", "warn", "error")
	format := addChoice(cmd, "log-format", "", "how to log", "text", "json")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		// An audit log on a closed stdout is then an error to report, not the end.
		signal.Ignore(syscall.SIGPIPE)
		reload := make(chan os.Signal, 1)
		signal.Notify(reload, syscall.SIGHUP)
		options.Reload = reload
		options.Logger = newLogger(cmd.ErrOrStderr(), level.value, format.value)
		if cmd.Flags().Changed("kubeconfig") {
			options.Logger.Warn("serve does not read --kubeconfig; the cluster to stand in front of is --upstream-kubeconfig")
		}
		klog.SetSlogLogger(slog.New(libraryLog{options.Logger.Handler()}))
		if format.value == "text" {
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
		lines = append(lines, "It has no cluster. To add one, run `gatehouse cluster enroll`, or restart with --upstream-kubeconfig FILE.")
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

func newLogger(w io.Writer, level, format string) *slog.Logger {
	var least slog.Level
	_ = least.UnmarshalText([]byte(level)) // The flag admits only what it reads.
	options := &slog.HandlerOptions{Level: least}
	if format == "json" {
		return slog.New(slog.NewJSONHandler(redacting{w}, options))
	}
	return slog.New(slog.NewTextHandler(redacting{w}, options))
}

// redacting is the last guard, for libraries that log what a client sent, such as a
// token in the wrong place. slog writes each record whole.
type redacting struct{ to io.Writer }

func (r redacting) Write(record []byte) (int, error) {
	_, err := io.WriteString(r.to, identity.Redact(string(record)))
	return len(record), err
}

// libraryLog passes on the errors of Kubernetes' libraries, and shows their remarks
// only at debug. Their verbose levels, which print headers and bodies, stay off.
type libraryLog struct{ slog.Handler }

func (l libraryLog) Enabled(ctx context.Context, level slog.Level) bool {
	return level >= slog.LevelInfo && l.Handler.Enabled(ctx, demote(level))
}

func (l libraryLog) Handle(ctx context.Context, record slog.Record) error {
	if !l.Enabled(ctx, record.Level) {
		return nil
	}
	record.Level = demote(record.Level)
	return l.Handler.Handle(ctx, record)
}

func (l libraryLog) WithAttrs(attrs []slog.Attr) slog.Handler {
	return libraryLog{l.Handler.WithAttrs(attrs)}
}
func (l libraryLog) WithGroup(name string) slog.Handler { return libraryLog{l.Handler.WithGroup(name)} }

func demote(level slog.Level) slog.Level {
	if level < slog.LevelError {
		return slog.LevelDebug
	}
	return level
}
