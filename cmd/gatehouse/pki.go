package main

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/gatehouse/gatehouse/cmd/internal/output"
	"github.com/gatehouse/gatehouse/internal/pki/pkiplan"
	"github.com/gatehouse/gatehouse/internal/reconcile"
)

func pkiCommand() *cobra.Command {
	return group("pki", "Keep CAs, certificates and kubeconfigs as a file declares them",
		pkiStep("plan", "Show what apply would change, and change nothing", false),
		pkiStep("apply", "Create, renew and repair the declared files", true))
}

func pkiStep(verb, short string, apply bool) *cobra.Command {
	var path string
	var options pkiplan.Options
	cmd := &cobra.Command{Use: verb + " -f FILE", Short: short, Args: arguments(0)}
	cmd.Flags().VarP(nameFlag{&path}, "filename", "f", "the declaration `FILE`")
	cmd.Flags().StringArrayVar(&options.HostRoles, "host-role", nil, "a `ROLE` of this host, such as control-plane; repeat it for more")
	cmd.Flags().Var(nameFlag{&options.UsersRoot}, "users-root", "find and create owners in `DIR`/etc/passwd, for an image")
	format := addChoice(cmd, "output", "o", "the format", "text", "json", "yaml")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if path == "" {
			return fmt.Errorf("usage: %s", cmd.UseLine())
		}
		spec, err := pkiplan.Load(path)
		if err != nil {
			return err
		}
		if apply {
			unlock, err := pkiplan.Lock(cmd.Context(), spec, options)
			if err != nil {
				return err
			}
			defer unlock()
		}
		plan, err := pkiplan.Plan(spec, options)
		if err != nil {
			return fmt.Errorf("%s cannot be applied, and nothing was changed:\n%w", path, err)
		}
		return applyAndPrint(cmd, plan, apply, format.value)
	}
	return cmd
}

// applyAndPrint prints a plan, once it has been applied if that is asked for.
func applyAndPrint(cmd *cobra.Command, plan *reconcile.Plan, apply bool, format string) error {
	warn(cmd, plan.Warnings)
	summary := "Would create %d, update %d and delete %d; %d unchanged, %d skipped."
	if apply {
		if err := plan.Apply(cmd.Context()); err != nil {
			return err
		}
		summary = "Created %d, updated %d and deleted %d; %d unchanged, %d skipped."
	}
	defer remark(cmd, summary,
		plan.Count(reconcile.Create), plan.Count(reconcile.Update), plan.Count(reconcile.Delete),
		plan.Count(reconcile.Keep), plan.Count(reconcile.Skip))
	if format != "text" {
		return output.Data(cmd.OutOrStdout(), format, plan)
	}
	var text strings.Builder
	for _, c := range plan.Changes {
		why := strings.TrimSuffix(c.Item+": "+strings.Join(c.Reasons, "; "), ": ")
		switch c.Action {
		case reconcile.Keep:
		case reconcile.Skip:
			remark(cmd, "Skipping %s", why)
		default:
			text.WriteString(output.Line(fmt.Sprintf("%s %s (%s)", c.Action, c.Target, why)) + "\n")
		}
	}
	return emit(cmd, []byte(text.String()))
}
