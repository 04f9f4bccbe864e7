package main

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/gatehouse/gatehouse/cmd/internal/client"
	"github.com/gatehouse/gatehouse/cmd/internal/manifest"
	"github.com/gatehouse/gatehouse/cmd/internal/output"
	"github.com/gatehouse/gatehouse/cmd/internal/policy"
	"github.com/gatehouse/gatehouse/internal/routes"
)

func policyCommand() *cobra.Command {
	return group("policy", "Work with RBAC policy",
		policyApplyCommand(), policyCheckCommand(), policySimulateCommand(), policySuggestCommand(), policyProfileCommand())
}

// manifestFlags returns the function that reads what the flags name.
func manifestFlags(cmd *cobra.Command, allKinds *bool) func() (*manifest.Set, error) {
	var paths []string
	options := manifest.Options{Namespace: "default"}
	cmd.Flags().StringArrayVarP(&paths, "filename", "f", nil, "a manifest `FILE`, a folder of them, or - for stdin; repeat it for more")
	cmd.Flags().BoolVarP(&options.Recursive, "recursive", "R", false, "read the folders in a folder too")
	cmd.Flags().VarP(nameFlag{&options.Namespace}, "namespace", "n", "the namespace of whatever needs one and names none (default default)")
	cmd.Flags().BoolVar(allKinds, "all-kinds", false, "take the gateway's own kinds too, such as deny rules and admission policies")
	return func() (*manifest.Set, error) {
		if len(paths) == 0 {
			return nil, fmt.Errorf("usage: %s", cmd.UseLine())
		}
		options.AllKinds = *allKinds
		set, err := manifest.Read(paths, cmd.InOrStdin(), options)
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
	read := manifestFlags(cmd, new(bool))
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
			"its services. No cluster is changed, whichever context is used. With --all-kinds, load deny rules and\n" +
			"admission policies too. Every change is tried first, and if one is refused none is made.",
		Args: arguments(0),
	}
	read := manifestFlags(cmd, &options.AllKinds)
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
		if err := checkContext(cmd, gateway, plan); err != nil {
			return fmt.Errorf("nothing was applied:\n%w", err)
		}
		if err := emit(cmd, []byte(output.Lines(plan.Diff()))); err != nil {
			return err
		}
		if dryRun {
			remark(cmd, "%s This was a dry run; nothing was changed.", plan.Summary())
			return nil
		}
		shown := len(plan.Warnings)
		err = plan.Apply(cmd.Context())
		warn(cmd, plan.Warnings[shown:])
		if err != nil {
			return err
		}
		remark(cmd, "%s", plan.Summary())
		return nil
	})
}

// checkContext catches files that were meant for a cluster. Without --context it only warns: a
// generated kubeconfig begins with a cluster's context current, and scripts rely on that.
func checkContext(cmd *cobra.Command, gateway *client.Client, plan *policy.Plan) error {
	if gateway.Cluster("") == routes.OwnAPIName {
		return nil
	}
	administrators, err := plan.NewAdministrators(cmd.Context())
	if err != nil {
		administrators = []string{"it cannot be ruled out, since the policy cannot be read: " + err.Error()}
	}
	given := cmd.Flag("context").Value.String()
	if given == "" {
		for _, how := range administrators {
			remark(cmd, "Warning: this changes no cluster, and may make someone the gateway's administrator: %s", output.Line(how))
		}
		return nil
	}
	if len(administrators) > 0 {
		return fmt.Errorf("the context %q is a cluster's, but this command changes the gateway's own policy, "+
			"and would make someone the gateway's administrator:\n  %s\n"+
			"To change the cluster, use `kubectl --context %s apply`. If you do mean the gateway, "+
			"give the context of its own API, `--context %s` in a generated kubeconfig",
			given, strings.Join(administrators, "\n  "), output.ShellWord(given), routes.OwnAPIName)
	}
	remark(cmd, "This changes the gateway's own policy, and nothing in the cluster of the context %q. For that, use kubectl.", given)
	return nil
}
