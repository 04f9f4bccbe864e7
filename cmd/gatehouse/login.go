package main

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/gatehouse/gatehouse/cmd/internal/client"
	"github.com/gatehouse/gatehouse/cmd/internal/sshlogin"
)

func loginCommand() *cobra.Command {
	var withSSH bool
	var keyFile, caFile string
	var request client.TokenRequest
	cmd := &cobra.Command{
		Use:   "login [URL] --ssh",
		Short: "Get a short-lived token with an SSH key",
		Long: "Sign the gateway's challenge with a key of ssh-agent or of a file, and print a short-lived token.\n" +
			"The gateway is the one at URL, or else that of the current context, whose credential is not used.",
	}
	flags := cmd.Flags()
	flags.BoolVar(&withSSH, "ssh", false, "log in with an SSH key")
	flags.VarP(nameFlag{&keyFile}, "key", "i", "a private key's `FILE`, or the public one of a key in ssh-agent (default the agent's keys, else id_ed25519, id_ecdsa and id_rsa in ~/.ssh)")
	flags.Var(nameFlag{&caFile}, "ca-file", "the `FILE` of the CA that verifies URL (default the system's roots)")
	flags.Var(spanFlag{&request.TTL}, "ttl", "how long the token lasts (default and at most the gateway's authentication.sshLoginTTL)")
	flags.StringArrayVar(&request.Scopes, "scope", nil, "limit it to a `SCOPE`, as with `token create`")
	flags.StringArrayVar(&request.Clusters, "cluster", nil, "limit it to a `CLUSTER`; repeat it for more")
	format := addChoice(cmd, "output", "o", "what to print", "token", "kubeconfig")
	target := targetFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		switch {
		case !withSSH || len(args) > 1:
			return fmt.Errorf("usage: %s", cmd.UseLine())
		case caFile != "" && len(args) == 0:
			return errors.New("--ca-file goes with a URL; a context has its own CA")
		}
		gateway, err := client.Anonymous(*target, append(args, "")[0], caFile, cmd.ErrOrStderr())
		if err != nil {
			return err
		}
		keys, err := sshlogin.FindKeys(cmd.Context(), keyFile, cmd.ErrOrStderr())
		if err != nil {
			return err
		}
		defer keys.Close()
		request.Description = "SSH login"
		token, err := sshlogin.LogIn(cmd.Context(), gateway, keys, request)
		if err != nil {
			return err
		}
		var template client.Template
		if format.value == "kubeconfig" {
			if gateway, err = gateway.WithBearer(token.Status.Token); err == nil {
				template, err = gateway.Template(cmd.Context())
			}
			if err != nil {
				return err
			}
		}
		return emitToken(cmd, token, template)
	}
	return cmd
}
