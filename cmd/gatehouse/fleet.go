package main

import (
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/cmd/internal/client"
	"github.com/gatehouse/gatehouse/cmd/internal/output"
)

func clusterCommand() *cobra.Command {
	var selector string
	list := listCommand("clusters", func() client.Collection { return client.Clusters(selector) })
	list.Short = "List the clusters in which you have a right, or may ask for one"
	list.Flags().VarP(nameFlag{&selector}, "selector", "l", "only those with some labels, such as env=prod")
	remove := &cobra.Command{Use: "remove NAME", Short: "Remove a cluster, and end its tunnels and grants", Args: arguments(1)}
	withClient(remove, func(gateway *client.Client, args []string) error {
		if err := gateway.RemoveCluster(remove.Context(), args[0]); err != nil {
			return err
		}
		remark(remove, "Cluster %q removed. Its connector is refused from now on; uninstall that too.", args[0])
		return nil
	})
	return group("cluster", "Connect the gateway to clusters", clusterAddCommand(), list, remove, clusterTokenCommand(), enrollCommand())
}

func clusterAddCommand() *cobra.Command {
	var written []string
	var ttl time.Duration
	cmd := &cobra.Command{
		Use: "add NAME", Short: "Add a cluster that joins through a connector, and print its join token", Args: arguments(1),
	}
	cmd.Flags().StringArrayVar(&written, "label", nil, "a label for selectors, as `KEY=VALUE`; repeat it for more")
	cmd.Flags().Var(durationFlag{&ttl}, "ttl", "remove the cluster after this time (default never)")
	return withClient(cmd, func(gateway *client.Client, args []string) error {
		labels := map[string]string{}
		for _, pair := range written {
			key, value, isPair := strings.Cut(pair, "=")
			if earlier, repeated := labels[key]; !isPair || strings.Contains(value, ",") || repeated && earlier != value {
				return fmt.Errorf("--label %q: give one KEY=VALUE to each --label, and each key once", pair)
			}
			labels[key] = value
		}
		token, err := gateway.AddCluster(cmd.Context(), args[0], labels, ttl)
		if err != nil {
			return err
		}
		remark(cmd, "Cluster %q added.", args[0])
		return emitJoinToken(cmd, gateway, token)
	})
}

func clusterTokenCommand() *cobra.Command {
	var ttl time.Duration
	var revoke bool
	cmd := &cobra.Command{
		Use:   "token NAME",
		Short: "Print a new join token for a cluster",
		Long: "Print a new join token for a cluster, in place of its last one. The connector that joins with it gets a new key,\n" +
			"and those with the old key are then shut out. The cluster keeps its labels and its grants.",
		Args: arguments(1),
	}
	cmd.Flags().Var(durationFlag{&ttl}, "ttl", "how long the token can be used (default 1h, at most 30d)")
	cmd.Flags().BoolVar(&revoke, "revoke", false, "shut the present connectors out at once")
	return withClient(cmd, func(gateway *client.Client, args []string) error {
		token, err := gateway.NewJoinToken(cmd.Context(), args[0], ttl, revoke)
		if err != nil {
			return err
		}
		return emitJoinToken(cmd, gateway, token)
	})
}

func emitJoinToken(cmd *cobra.Command, gateway *client.Client, token v1.JoinTokenStatus) error {
	address, _ := client.GatewayURL(gateway.Address()) // The client has been made from it.
	remark(cmd, "The join token works once, until %s. Give it to the connector's Helm chart, or save it and run:\n\n"+
		"  gatehouse connector --gateway %s --token-file FILE --kubeconfig CLUSTER.kubeconfig --state-dir DIR\n\n"+
		"If the gateway has a CA of its own, add the --fingerprint that `gatehouse fingerprint` prints.",
		formatTime(token.ExpiresAt.Time), output.ShellWord(address))
	return emit(cmd, []byte(token.Token+"\n"))
}
