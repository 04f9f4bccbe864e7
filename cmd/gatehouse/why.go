package main

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	rbacv1 "k8s.io/api/rbac/v1"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/cmd/internal/client"
	"github.com/gatehouse/gatehouse/cmd/internal/output"
)

// questionCommand is a command about VERB RESOURCE; answer gets the format too.
func questionCommand(
	use, short string,
	answer func(cmd *cobra.Command, gateway *client.Client, cluster string, action v1.Action, format string) error,
) *cobra.Command {
	var cluster string
	var action v1.Action
	cmd := &cobra.Command{
		Use: use + " VERB RESOURCE", Short: short, Args: arguments(2),
		Long: short + ".\nRESOURCE is written as for kubectl, such as pods, deploy/web or pods/exec, or is a /path.",
	}
	cmd.Flags().VarP(nameFlag{&action.Namespace}, "namespace", "n", "the namespace (default all at once)")
	cmd.Flags().Var(nameFlag{&action.Name}, "name", "one object's name")
	cmd.Flags().Var(nameFlag{&cluster}, "cluster", `the cluster, or "gatehouse" for the own API (default the context's)`)
	format := addChoice(cmd, "output", "o", "the format", "text", "json", "yaml")
	return withClient(cmd, func(gateway *client.Client, args []string) error {
		action.Verb, action.Resource = args[0], args[1]
		if strings.HasPrefix(args[1], "/") {
			action.Resource, action.Path = "", args[1]
		}
		return answer(cmd, gateway, cluster, action, format.value)
	})
}

func whyCommand() *cobra.Command {
	var spec v1.AccessReviewSpec
	var at string
	cmd := questionCommand("why", "Show why a user may or may not do something",
		func(cmd *cobra.Command, gateway *client.Client, cluster string, action v1.Action, format string) error {
			spec.Cluster, spec.Action = cluster, action
			if at != "" && spec.At.UnmarshalQueryParameter(at) != nil {
				return fmt.Errorf("--at %q: give a time with its offset, such as 2027-01-04T09:00:00+01:00 or 2027-01-04T08:00:00Z", at)
			}
			review, err := gateway.Why(cmd.Context(), spec)
			if err != nil {
				return err
			}
			if format != "text" {
				review.SetGroupVersionKind(v1.GroupVersion().WithKind("AccessReview"))
				return output.Data(cmd.OutOrStdout(), format, review)
			}
			return emit(cmd, []byte(explanation(review)))
		})
	cmd.Flags().Var(nameFlag{&spec.User}, "user", "whom to ask about (default you, with your token's scopes)")
	cmd.Flags().StringArrayVar(&spec.Groups, "group", nil, "a further `GROUP` of the user's, such as one from an OIDC issuer")
	cmd.Flags().Var(nameFlag{&at}, "at", "the request's `TIME` in RFC 3339, for deny rules' hours (default now)")
	cmd.Flags().Var(nameFlag{&spec.From}, "from",
		"the request's `ADDRESS`, for deny rules' networks (default yours, and unknown for others)")
	return cmd
}

func explanation(review *v1.AccessReview) string {
	spec, status := review.Spec, review.Status
	verdict := map[bool]string{true: "Yes: %s may %s.", false: "No: %s may not %s."}[status.Allowed]
	lines := []string{
		fmt.Sprintf(verdict, spec.User, describeAction(spec.Cluster, spec.Action)),
		"  because  " + status.Reason,
		"  groups   " + strings.Join(spec.Groups, ", "),
	}
	for _, a := range status.Allowances {
		if a.Binding != "" {
			lines = append(lines, fmt.Sprintf("  binding  %s, for %s", bindingText(a), subjectText(a.Subject)),
				"    role   "+a.Role, "    rule   "+ruleText(a.Rule))
		}
	}
	if status.Missing != nil {
		lines = append(lines, "  missing  a binding to a role with "+ruleText(*status.Missing))
	}
	for _, note := range status.Notes {
		lines = append(lines, "  note     "+note)
	}
	for i, line := range lines {
		lines[i] = output.Line(line)
	}
	return strings.Join(lines, "\n") + "\n"
}

func describeAction(cluster string, a v1.Action) string {
	what := strings.TrimSuffix(strings.TrimSuffix(a.Resource+"."+a.APIGroup, ".")+"/"+a.Subresource, "/") + a.Path
	if a.Name != "" {
		what += fmt.Sprintf(" %q", a.Name)
	}
	if a.Namespace != "" {
		return fmt.Sprintf("%s %s in the namespace %s of %s", a.Verb, what, a.Namespace, cluster)
	}
	return fmt.Sprintf("%s %s throughout %s", a.Verb, what, cluster)
}

// bindingText names a fleet binding in place of its real one, whose name and subject nobody has written.
func bindingText(a v1.Allowance) string {
	if a.FleetBinding != "" {
		return "FleetBinding/" + a.FleetBinding
	}
	return a.Binding
}

func subjectText(s rbacv1.Subject) string {
	return s.Kind + "/" + strings.TrimPrefix(s.Namespace+"/", "/") + s.Name
}

// ruleText is YAML that can be pasted into a role.
func ruleText(rule rbacv1.PolicyRule) string {
	var parts []string
	for i, values := range [][]string{rule.APIGroups, rule.Resources, rule.ResourceNames, rule.NonResourceURLs, rule.Verbs} {
		if len(values) > 0 {
			key := [...]string{"apiGroups", "resources", "resourceNames", "nonResourceURLs", "verbs"}[i]
			parts = append(parts, key+": "+strings.ReplaceAll(fmt.Sprintf("%q", values), `" "`, `", "`))
		}
	}
	return "{" + strings.Join(parts, ", ") + "}"
}
