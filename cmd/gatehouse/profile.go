package main

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/gatehouse/gatehouse/cmd/internal/profile"
)

func policyProfileCommand() *cobra.Command {
	options := profile.Options{Namespace: "kube-system", LeaseNamespace: profile.DefaultLeaseNamespace}
	cmd := &cobra.Command{
		Use:   "profile NAME [--secret NAME...]",
		Short: "Print ready manifests for a cluster: node-agent, kube-dns or dns-autoscaler",
		Long:  "Print ready manifests for a cluster: node-agent, kube-dns or dns-autoscaler. Apply them there with kubectl.",
	}
	cmd.Flags().VarP(nameFlag{&options.Namespace}, "namespace", "n", "the service account's namespace (default kube-system)")
	cmd.Flags().StringArrayVar(&options.Secrets, "secret", nil,
		"the `NAME`s of the secrets in kube-system that node-agent and bootstrappers may read")
	cmd.Flags().Var(nameFlag{&options.LeaseNamespace}, "lease-namespace",
		"where they may hold leases (default "+profile.DefaultLeaseNamespace+")")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if len(args) == 0 || len(args) > 1 && len(options.Secrets) == 0 {
			return fmt.Errorf("usage: %s", cmd.UseLine())
		}
		options.Secrets = append(options.Secrets, args[1:]...)
		manifests, err := profile.Render(args[0], options)
		if err != nil {
			return err
		}
		if strings.HasPrefix(options.LeaseNamespace, "kube-") {
			remark(cmd, "Warning: in %s, whoever has a node token can also take the leases of Kubernetes' own components.",
				options.LeaseNamespace)
		}
		return emit(cmd, manifests)
	}
	return cmd
}
