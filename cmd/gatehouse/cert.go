package main

import (
	"errors"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/gatehouse/gatehouse/cmd/internal/client"
)

func certCommand() *cobra.Command {
	return group("cert", "Manage client certificates", certIssueCommand(), userListCommand("certificates", client.Certificates), certRevokeCommand())
}

func certIssueCommand() *cobra.Command {
	var user string
	var ttl time.Duration
	cmd := &cobra.Command{Use: "issue --user NAME", Short: "Print a kubeconfig with a new client certificate", Args: arguments(0)}
	cmd.Flags().Var(nameFlag{&user}, "user", "whom the certificate authenticates")
	cmd.Flags().Var(spanFlag{&ttl}, "ttl", "how long it lasts, such as 90m or 30d (default 24h)")
	return withClient(cmd, func(gateway *client.Client, _ []string) error {
		if user == "" {
			return errors.New("say whom the certificate is for with --user NAME")
		}
		kubeconfig, expires, err := gateway.IssueCertificate(cmd.Context(), user, ttl)
		if err != nil {
			return err
		}
		remark(cmd, "The certificate of user %q lasts until %s.", user, moment(expires))
		return emit(cmd, kubeconfig)
	})
}

func certRevokeCommand() *cobra.Command {
	var reason string
	cmd := &cobra.Command{
		Use:   "revoke FILE|FINGERPRINT",
		Short: "Revoke a client certificate of any CA, and the credentials made with it",
		Long:  "Revoke a client certificate of any CA, and the credentials made with it.\nFILE is PEM, or a kubeconfig whose current context has the certificate.",
		Args:  arguments(1),
	}
	cmd.Flags().StringVar(&reason, "reason", "", "why")
	return withClient(cmd, func(gateway *client.Client, args []string) error {
		revocation, already, err := gateway.RevokeCertificate(cmd.Context(), args[0], reason)
		if err != nil {
			return err
		}
		remark(cmd, "Certificate %s %s.", revocation.Name, revoked(already))
		if name := revocation.Spec.User; strings.HasPrefix(name, "system:node:") {
			remark(cmd, "A node's earlier and later certificates count until they expire. A deny rule for the user %q refuses them all.", name)
		}
		return nil
	})
}
