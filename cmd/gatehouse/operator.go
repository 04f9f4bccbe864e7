package main

import (
	"time"

	"github.com/spf13/cobra"

	"github.com/gatehouse/gatehouse/server"
)

// The commands in this file work on files, and need no running gateway.

func configCommand() *cobra.Command {
	return group("config", "Work with configuration files", &cobra.Command{
		Use:   "check FILE",
		Short: "Check a configuration and the files that it names, changing nothing",
		Args:  arguments(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := server.CheckConfig(args[0]); err != nil {
				return err
			}
			remark(cmd, "%s is valid.", args[0])
			return nil
		},
	})
}

func adminCommand() *cobra.Command {
	dataDir := "data"
	var ttl time.Duration
	cmd := &cobra.Command{
		Use:   "kubeconfig",
		Short: "Print a kubeconfig for a fresh administrator, whether or not the gateway runs",
		Long: "Print a kubeconfig with a new certificate for system:admin, signed by the CA in the data folder.\n" +
			"If DIR/admin.kubeconfig is lost or has expired, it is replaced as well.",
		Args: arguments(0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			admin, err := server.NewAdmin(dataDir, ttl)
			if err != nil {
				return err
			}
			if admin.Replaced != "" {
				remark(cmd, "Replaced %s, which was lost or no longer worked.", admin.Replaced)
			}
			return emit(cmd, admin.Kubeconfig)
		},
	}
	cmd.Flags().Var(nameFlag{&dataDir}, "data-dir", "the gateway's data `DIR` (default data)")
	cmd.Flags().Var(durationFlag{&ttl}, "ttl", "how long the certificate lasts (default 365d)")
	return group("admin", "Get back in with the data folder", cmd)
}
