package main

import (
	"context"
	"errors"
	"os"
	"os/signal"
	"runtime"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/gatehouse/gatehouse/cmd/internal/client"
	"github.com/gatehouse/gatehouse/cmd/internal/signin"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/pki"
	"github.com/gatehouse/gatehouse/server"
)

func connectorCommand() *cobra.Command {
	var c server.Connector
	var caFile, fingerprint string
	cmd := &cobra.Command{
		Use:   "connector",
		Short: "Connect a cluster to a gateway that cannot reach it",
		Long: "Keep a tunnel open from a cluster to a gateway, over HTTPS, and supply the short-lived tokens of the gateway's\n" +
			"components. The first run joins with the token that `gatehouse cluster add` has printed. In a cluster, use the\n" +
			"Helm chart. With --kubeconfig it runs outside one, and makes the components' accounts itself.",
		Args: arguments(0),
	}
	flags := cmd.Flags()
	flags.Var(nameFlag{&c.Gateway}, "gateway", "the gateway's `URL`")
	flags.Var(nameFlag{&caFile}, "ca-file", "the `FILE` of the CA that verifies the gateway (default the system's roots)")
	flags.Var(nameFlag{&fingerprint}, "fingerprint", "verify the gateway by its CA's `SHA256`, as \"gatehouse fingerprint\" prints it")
	flags.Var(nameFlag{&c.TokenFile}, "token-file", "the `FILE` with the join token; it is not needed after the join")
	flags.Var(nameFlag{&c.Kubeconfig}, "kubeconfig", "the kubeconfig `FILE` of the cluster's administrator (default the pod's own account)")
	flags.Var(nameFlag{&c.ServiceAccountDir}, "service-account-dir", "the `DIR` of the pod's account (default the usual one)")
	flags.VarP(nameFlag{&c.Namespace}, "namespace", "n", "where the accounts are (default the pod's own, else gatehouse-connector)")
	flags.Var(nameFlag{&c.StateDir}, "state-dir", "the `DIR` that keeps the connector's key; a second connector needs the same, or a copy")
	flags.Var(nameFlag{&c.StateSecret}, "state-secret", "keep the key in the Secret of this `NAME` instead")
	flags.Var(nameFlag{&c.OpsListen}, "ops-listen", "the `ADDR` to serve /livez and /readyz on (default none)")
	logger := logFlags(cmd, "what to log")
	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		switch {
		case c.Gateway == "":
			return errors.New("--gateway is needed: the gateway's URL, as `gatehouse cluster add` prints it")
		case strings.HasPrefix(c.TokenFile, identity.TokenPrefix) && identity.Redact(c.TokenFile) != c.TokenFile:
			return errors.New("--token-file needs the name of a file, not the token itself")
		case cmd.Flags().Changed("context"):
			return errors.New("the connector uses the current context of --kubeconfig; " +
				"`kubectl config view --minify --flatten --context NAME` prints a file with another")
		}
		if c.Gateway, err = client.GatewayURL(c.Gateway); err != nil {
			return err
		}
		if c.GatewayCA, err = gatewayCA(c.Gateway, caFile, fingerprint); err != nil {
			return err
		}
		renew := make(chan os.Signal, 1)
		signal.Notify(renew, syscall.SIGHUP)
		c.Renew, c.Logger = renew, logger()
		if os.Getenv("GOMAXPROCS") == "" {
			// It only copies bytes, and waking a second thread for each costs more than that.
			runtime.GOMAXPROCS(1)
		}
		return server.Connect(cmd.Context(), c)
	}
	return cmd
}

// gatewayCA reads the file at each attempt, so that a new CA needs no restart.
func gatewayCA(url, caFile, fingerprint string) (func(context.Context) ([]byte, error), error) {
	fromFile := func(context.Context) ([]byte, error) {
		trusted, err := pki.ReadCertificates(caFile)
		return pki.Encode(trusted...), err
	}
	switch {
	case caFile != "" && fingerprint != "":
		return nil, errors.New("give --ca-file or --fingerprint, and not both")
	case caFile != "":
		_, err := fromFile(context.Background())
		return fromFile, err
	case fingerprint != "":
		return func(ctx context.Context) ([]byte, error) {
			pinned, err := signin.Pinned(ctx, url, fingerprint)
			return []byte(pinned.CA), err
		}, signin.CheckPin(fingerprint)
	}
	return nil, nil
}
