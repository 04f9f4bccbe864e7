package main

import (
	"cmp"
	"strings"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gatehouse/gatehouse/cmd/internal/client"
	"github.com/gatehouse/gatehouse/cmd/internal/nodetoken"
	"github.com/gatehouse/gatehouse/cmd/internal/output"
	"github.com/gatehouse/gatehouse/internal/routes"
)

func nodeTokenCommand() *cobra.Command {
	return group("node-token", "Manage the bootstrap tokens with which nodes join",
		nodeTokenCreateCommand(), nodeTokenListCommand(), nodeTokenRevokeCommand())
}

// withNodeTokens makes a command one about a cluster's bootstrap tokens.
func withNodeTokens(cmd *cobra.Command, run func(cluster *client.Cluster, tokens nodetoken.Tokens, args []string) error) *cobra.Command {
	var name string
	cmd.Flags().Var(nameFlag{&name}, "cluster", "the cluster (default the context's)")
	target := targetFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		gateway, err := client.New(*target, cmd.ErrOrStderr())
		if err != nil {
			return err
		}
		cluster, err := gateway.ClusterClient(cmd.Context(), name)
		if err != nil {
			return err
		}
		remark(cmd, "Using the cluster %q, through the gateway at %s.", cluster.Name, strings.TrimSuffix(gateway.Address(), routes.OwnAPI))
		return run(cluster, nodetoken.In(cluster.Core), args)
	}
	return cmd
}

func nodeTokenCreateCommand() *cobra.Command {
	request := nodetoken.Request{TTL: nodetoken.DefaultTTL}
	cmd := &cobra.Command{Use: "create", Short: "Create a bootstrap token and print it, this once", Args: arguments(0)}
	cmd.Flags().Var(durationFlag{&request.TTL}, "ttl", "how long it lasts, at most 24h (default 1h)")
	cmd.Flags().StringVar(&request.Description, "description", "", "what it is for")
	cmd.Flags().StringArrayVar(&request.Groups, "group", nil,
		"a further `GROUP`, of the form system:bootstrappers:NAME; repeat it for more")
	format := addChoice(cmd, "output", "o", "what to print", "token", "kubeconfig")
	return withNodeTokens(cmd, func(cluster *client.Cluster, tokens nodetoken.Tokens, _ []string) error {
		created, token, err := tokens.Create(cmd.Context(), request)
		if err != nil {
			return err
		}
		remark(cmd, "Node token %s of cluster %q lasts until %s.", created.ID, cluster.Name, created.Expires)
		result := []byte(token + "\n")
		if format.value == "kubeconfig" {
			if result, err = cluster.Kubeconfig("kubelet-bootstrap", token); err != nil {
				return err
			}
		}
		return emit(cmd, result)
	})
}

func nodeTokenListCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "list", Short: "List bootstrap tokens, without their secret part", Args: arguments(0)}
	format := addChoice(cmd, "output", "o", "the format", "table", "json", "yaml")
	return withNodeTokens(cmd, func(_ *client.Cluster, tokens nodetoken.Tokens, _ []string) error {
		found, err := tokens.List(cmd.Context())
		switch {
		case err != nil:
			return err
		case format.value != "table":
			return output.Data(cmd.OutOrStdout(), format.value, map[string][]nodetoken.Token{"items": found})
		case len(found) == 0:
			remark(cmd, "No node tokens.")
			return nil
		}
		table := &metav1.Table{ColumnDefinitions: []metav1.TableColumnDefinition{
			{Name: "ID"}, {Name: "Expires"}, {Name: "Groups"}, {Name: "Description"},
		}}
		for _, t := range found {
			expires := cmp.Or(t.Expires, "never")
			if t.Expired {
				expires = "expired"
			}
			table.Rows = append(table.Rows, metav1.TableRow{Cells: []any{
				t.ID, expires, cmp.Or(strings.Join(t.Groups, ","), "<none>"), cmp.Or(t.Description, "<none>"),
			}})
		}
		return output.Table(cmd.OutOrStdout(), table, false)
	})
}

func nodeTokenRevokeCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "revoke TOKEN|ID", Short: "Revoke a bootstrap token", Args: arguments(1),
		Long: "Revoke a bootstrap token. The nodes that have joined with it keep their certificates; `gatehouse cert revoke` ends one.",
	}
	return withNodeTokens(cmd, func(_ *client.Cluster, tokens nodetoken.Tokens, args []string) error {
		id, err := tokens.Revoke(cmd.Context(), args[0])
		if err == nil {
			remark(cmd, "Node token %s revoked.", id)
		}
		return err
	})
}
