package main

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/gatehouse/gatehouse/cmd/internal/client"
)

func certCommand() *cobra.Command {
	return group("cert", "Manage client certificates",
		certIssueCommand(), userListCommand("certificates", client.Certificates), certRevokeCommand())
}

func certIssueCommand() *cobra.Command {
	var user string
	var ttl time.Duration
	cmd := &cobra.Command{Use: "issue --user NAME", Short: "Print a kubeconfig with a new client certificate", Args: arguments(0)}
	cmd.Flags().Var(nameFlag{&user}, "user", "whom the certificate authenticates")
	cmd.Flags().Var(durationFlag{&ttl}, "ttl", "how long it lasts, such as 90m or 30d (default 24h)")
	return withClient(cmd, func(gateway *client.Client, _ []string) error {
		if user == "" {
			return errors.New("say whom the certificate is for with --user NAME")
		}
		kubeconfig, expires, err := gateway.IssueCertificate(cmd.Context(), user, ttl)
		if err != nil {
			return err
		}
		remark(cmd, "The certificate of user %q lasts until %s.", user, formatTime(expires))
		return emit(cmd, kubeconfig)
	})
}

func certRevokeCommand() *cobra.Command {
	var reason, node, cluster string
	cmd := &cobra.Command{
		Use:   "revoke FILE|FINGERPRINT|--node NAME",
		Short: "Revoke a client certificate of any CA, and the credentials made with it",
		Long: "Revoke a client certificate of any CA, and the credentials made with it.\n" +
			"FILE is PEM, or a kubeconfig whose current context has the certificate.\n" +
			"--node shuts out every certificate of a node, also those that it has renewed, with a deny rule.",
	}
	cmd.Flags().StringVar(&reason, "reason", "", "why")
	cmd.Flags().Var(nameFlag{&node}, "node", "the `NAME` of a node to shut out")
	cmd.Flags().Var(nameFlag{&cluster}, "cluster", "that node's cluster (default the context's, or the only one)")
	return withClient(cmd, func(gateway *client.Client, args []string) error {
		switch {
		case node != "" && len(args) == 0:
			rule, unknown, err := gateway.DenyNode(cmd.Context(), cluster, node, reason)
			if err == nil && unknown {
				remark(cmd, "Warning: cluster %q has no node %q now; check both names.", rule.Spec.Clusters[0], node)
			}
			if err == nil {
				remark(cmd, "Node %q of cluster %q is shut out, until the deny rule %s is deleted. Revoke any node token that it holds.",
					node, rule.Spec.Clusters[0], rule.Name)
			}
			return err
		case node+cluster != "" || len(args) != 1:
			return fmt.Errorf("usage: %s", cmd.UseLine())
		}
		revocation, already, err := gateway.RevokeCertificate(cmd.Context(), args[0], reason)
		if err != nil {
			return err
		}
		remark(cmd, "Certificate %s %s.", revocation.Name, revoked(already))
		if name, isNode := strings.CutPrefix(revocation.Spec.User, "system:node:"); isNode {
			remark(cmd, "If the node has ever renewed, its other certificates still count, and can be renewed. "+
				"`gatehouse cert revoke --node %s` shuts out all.", name)
		}
		return nil
	})
}
