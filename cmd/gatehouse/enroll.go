package main

import (
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/gatehouse/gatehouse/cmd/internal/client"
	"github.com/gatehouse/gatehouse/cmd/internal/output"
	"github.com/gatehouse/gatehouse/server"
)

func enrollCommand() *cobra.Command {
	enrollment := server.Enrollment{ConfigFile: "gatehouse.yaml"}
	var admin client.Target
	cmd := &cobra.Command{
		Use:   "enroll",
		Short: "Give each of the gateway's components its own account in a cluster",
		Long: "Create a service account and a role for each of the gateway's components in a cluster, write their\n" +
			"tokens into NAME.components.kubeconfig, and point the configuration at that. The administrator's\n" +
			"kubeconfig is used this once. Repeating the command fixes what differs.",
		Args: arguments(0),
	}
	flags := cmd.Flags()
	flags.Var(nameFlag{&admin.Kubeconfig}, "kubeconfig",
		"the kubeconfig `FILE` of a cluster's administrator (default $KUBECONFIG, else ~/.kube/config)")
	flags.Var(nameFlag{&admin.Context}, "context", "its context (default the current one)")
	flags.Var(nameFlag{&enrollment.ConfigFile}, "config",
		"the gateway's configuration `FILE`, made if it is absent (default gatehouse.yaml)")
	flags.Var(nameFlag{&enrollment.Cluster}, "cluster", `the cluster's name there (default the only one, else "default")`)
	flags.VarP(nameFlag{&enrollment.Namespace}, "namespace", "n", "where the accounts go; each gateway needs its own (default gatehouse)")
	flags.Var(nameFlag{&enrollment.Server}, "server", "the `URL` at which the gateway reaches the API server (default the kubeconfig's)")
	flags.Var(durationFlag{&enrollment.TokenTTL}, "ttl", "how long each token lasts (default 30d)")
	flags.BoolVar(&enrollment.DryRun, "dry-run", false, "print the changes, and make none")
	flags.BoolVar(&enrollment.Undo, "undo", false, "delete the accounts, their roles and their kubeconfig")
	flags.BoolVar(&enrollment.Adopt, "adopt", false, "change or delete the namespace's accounts although their kubeconfig is lost")
	flags.BoolVar(&enrollment.Force, "force", false, "with --undo, take a cluster that no longer exists out of the configuration")
	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		if !enrollment.Force {
			enrollment.Admin, err = admin.Load("a cluster administrator's")
		}
		if err != nil && enrollment.Undo {
			return fmt.Errorf("%w. If the cluster no longer exists, add --force to take it out of the configuration", err)
		} else if err != nil {
			return err
		}
		enrollment.Remark = func(text string) { remark(cmd, "%s", text) }
		var changes int
		var printErr error
		enrollment.Report = func(change string) {
			if changes == 0 && enrollment.Admin != nil {
				remark(cmd, "Using the cluster at %s.", enrollment.Admin.Host)
			}
			changes++
			printErr = errors.Join(printErr, emit(cmd, []byte(output.Lines(change)+"\n")))
		}
		if err := server.Enroll(cmd.Context(), enrollment); err != nil {
			return err
		}
		concludeEnrollment(cmd, enrollment, changes)
		return printErr
	}
	return cmd
}

func concludeEnrollment(cmd *cobra.Command, e server.Enrollment, changes int) {
	switch file := output.ShellWord(e.ConfigFile); {
	case changes == 0:
		remark(cmd, "Nothing to change.")
	case e.DryRun:
		remark(cmd, "This was a dry run: none of these %d changes was made.", changes)
	case e.Force:
		remark(cmd, "The cluster is out of the configuration. If it does still exist, the gateway's accounts are left in it.")
	case e.Undo:
		remark(cmd, "The enrollment is undone; its namespace is left.")
		if _, err := os.Stat(e.ConfigFile); err == nil && server.CheckConfig(e.ConfigFile) != nil {
			remark(cmd, "%s still has the cluster, for the sake of your settings. Take it out, or give it a kubeconfig.", file)
		}
	default:
		remark(cmd, "The cluster is enrolled. A gateway that runs on this configuration takes it up by itself. To start one:\n\n"+
			"  gatehouse serve --config %s\n", file)
	}
}
