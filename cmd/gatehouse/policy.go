package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/gatehouse/gatehouse/cmd/internal/client"
	"github.com/gatehouse/gatehouse/cmd/internal/manifest"
	"github.com/gatehouse/gatehouse/cmd/internal/output"
	"github.com/gatehouse/gatehouse/cmd/internal/policy"
)

func policyCommand() *cobra.Command {
	return group("policy", "Work with RBAC policy",
		policyApplyCommand(), policyCheckCommand(), policySuggestCommand(), policyProfileCommand())
}

// manifestFlags returns the function that reads what the flags name.
func manifestFlags(cmd *cobra.Command) func() (*manifest.Set, error) {
	var paths []string
	namespace := "default"
	cmd.Flags().StringArrayVarP(&paths, "filename", "f", nil, "a manifest `FILE`, a folder of them, or - for stdin; repeat it for more")
	cmd.Flags().VarP(nameFlag{&namespace}, "namespace", "n", "the namespace of whatever needs one and names none (default default)")
	return func() (*manifest.Set, error) {
		if len(paths) == 0 {
			return nil, fmt.Errorf("usage: %s", cmd.UseLine())
		}
		set, err := manifest.Read(paths, cmd.InOrStdin(), namespace)
		if err == nil {
			remark(cmd, "%s", set.Summary())
		}
		return set, err
	}
}

func warn(cmd *cobra.Command, warnings []string) {
	for _, warning := range warnings {
		remark(cmd, "Warning: %s", output.Line(warning))
	}
}

func policyCheckCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "check -f FILE",
		Short: "Read RBAC manifests offline, and warn of absent roles and risky rules",
		Long:  "Read RBAC manifests as `policy apply` does, without a gateway. Only an error fails; a warning does not.",
		Args:  arguments(0),
	}
	read := manifestFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		set, err := read()
		if err != nil {
			return err
		}
		warn(cmd, set.Warnings)
		warn(cmd, policy.AbsentRoles(set, nil))
		warn(cmd, policy.Risks(set))
		return nil
	}
	return cmd
}

func policyApplyCommand() *cobra.Command {
	options := policy.Options{Set: "default"}
	var dryRun bool
	cmd := &cobra.Command{
		Use:   "apply -f FILE",
		Short: "Load RBAC manifests into the gateway's own policy, and print the difference",
		Long: "Load the roles and bindings of manifests into the gateway's own policy, which governs its own API and\n" +
			"its services. Every change is tried first, and if one is refused none is made.",
		Args: arguments(0),
	}
	read := manifestFlags(cmd)
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "print the difference, and change nothing")
	cmd.Flags().BoolVar(&options.Prune, "prune", false, "delete what an earlier apply of this set made and the files no longer have")
	cmd.Flags().Var(nameFlag{&options.Set}, "set", "the `NAME` under which these files are applied and pruned (default default)")
	return withClient(cmd, func(gateway *client.Client, _ []string) error {
		set, err := read()
		if err != nil {
			return fmt.Errorf("nothing was applied:\n%w", err)
		}
		api, err := gateway.Policy()
		if err != nil {
			return err
		}
		plan, err := policy.NewPlan(cmd.Context(), api, set, options)
		if err != nil {
			return fmt.Errorf("nothing was applied:\n%w", err)
		}
		warn(cmd, plan.Warnings)
		warn(cmd, policy.Risks(set))
		if err := emit(cmd, []byte(output.Lines(plan.Diff()))); err != nil {
			return err
		}
		if dryRun {
			remark(cmd, "%s This was a dry run; nothing was changed.", plan.Summary())
			return nil
		}
		if err := plan.Apply(cmd.Context()); err != nil {
			return err
		}
		remark(cmd, "%s", plan.Summary())
		return nil
	})
}
