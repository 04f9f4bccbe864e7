package main

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/cmd/internal/client"
	"github.com/gatehouse/gatehouse/cmd/internal/output"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/policy/component"
	"github.com/gatehouse/gatehouse/internal/policy/grant"
	"github.com/gatehouse/gatehouse/internal/policy/quorum"
	"github.com/gatehouse/gatehouse/internal/routes"
	"github.com/gatehouse/gatehouse/internal/sleep"
)

func grantCommand() *cobra.Command {
	return group("grant", "Ask for a role for a time, and decide such requests",
		grantRequestCommand(), userListCommand("grants", client.Grants), grantShowCommand(),
		grantDecisionCommand(v1.GrantApprove, "Approve a request; with enough approvals the grant begins at once"),
		grantDecisionCommand(v1.GrantDeny, "Deny a request"),
		grantDecisionCommand(v1.GrantRevoke, "End a grant, or withdraw a request"))
}

func grantRequestCommand() *cobra.Command {
	var spec v1.GrantSpec
	var wait bool
	cmd := &cobra.Command{
		Use:   "request --role ROLE -n NAMESPACE --for DURATION --reason TEXT",
		Short: "Ask for a role, and print the request's name",
		Args:  arguments(0),
	}
	flags := cmd.Flags()
	flags.Var(nameFlag{&spec.Role}, "role", "a ClusterRole's name, or Role/NAME for one of the namespace")
	flags.VarP(nameFlag{&spec.Namespace}, "namespace", "n", "where it is to hold")
	flags.BoolVar(&spec.ClusterWide, "cluster-wide", false, "in the whole cluster, instead of a namespace")
	flags.Var(nameFlag{&spec.Cluster}, "cluster", "the cluster (default the context's)")
	flags.Var(durationFlag{&spec.Duration.Duration}, "for", "how long it lasts from its approval, such as 1h")
	flags.Var(nameFlag{&spec.Reason}, "reason", "why you need it")
	flags.BoolVar(&spec.Lasting, "lasting", false,
		"with the role's rights whose use can outlast the grant, such as writing RBAC or secrets")
	flags.BoolVar(&spec.OnCall, "on-call", false, "activate it without an approver, as a member of an on-call group")
	flags.BoolVar(&wait, "wait", false, "wait for the decision, and fail unless it is an approval")
	return withClient(cmd, func(gateway *client.Client, _ []string) error {
		if spec.Role == "" || spec.Duration.Duration == 0 || spec.Reason == "" || spec.ClusterWide == (spec.Namespace != "") {
			return errors.New("a request needs --role, --for, --reason, and either --namespace or --cluster-wide")
		}
		if kind, name, ok := strings.Cut(spec.Role, "/"); ok {
			spelled := map[string]string{"role": "Role", "clusterrole": "ClusterRole"}[strings.ToLower(kind)]
			spec.RoleKind, spec.Role = cmp.Or(spelled, kind), name
		}
		g, err := gateway.RequestGrant(cmd.Context(), spec)
		if err == nil {
			err = emit(cmd, []byte(g.Name+"\n"))
		}
		if err != nil {
			return err
		}
		remark(cmd, "%s", grantState(g))
		if !g.Spec.Lasting && len(g.Status.LastingRights) > 0 {
			remark(cmd, "It leaves out %s, since their use could outlast it. Where no grant policy applies, --lasting asks for those too.",
				strings.Join(g.Status.LastingRights, ", "))
		}
		if wait && g.Status.Phase == v1.GrantPending {
			return awaitDecision(cmd, gateway, g)
		}
		return nil
	})
}

func awaitDecision(cmd *cobra.Command, gateway *client.Client, g *v1.Grant) error {
	for g.Status.Phase == v1.GrantPending {
		if !sleep.For(cmd.Context(), time.Second) {
			return fmt.Errorf("the request still stands; `gatehouse grant revoke %s` withdraws it", g.Name)
		}
		now, err := gateway.Grant(cmd.Context(), g.Name)
		if err != nil {
			return fmt.Errorf("the request %s was made, and cannot be read now: %w", g.Name, err)
		}
		g = now
	}
	if g.Status.Phase != v1.GrantActive {
		return errors.New(grantState(g))
	}
	remark(cmd, "%s", grantState(g))
	return nil
}

func grantState(g *v1.Grant) string {
	text := fmt.Sprintf("The grant %s to %q of %s", g.Name, g.Spec.User, grant.Describe(&g.Spec))
	switch g.Status.Phase {
	case v1.GrantPending:
		if len(g.Status.Policies) > 0 {
			return fmt.Sprintf("%s is pending.%s They can run `gatehouse grant approve %s`.",
				text, quorum.Progress(g.Status.Votes, quorum.Describe(g.Status.Needed)), g.Name)
		}
		return fmt.Sprintf("%s is pending. Whoever could create that binding can run `gatehouse grant approve %s`.", text, g.Name)
	case v1.GrantActive:
		text += " is active until " + formatTime(g.Status.ExpiresAt.Time) + "."
	default:
		text += " is " + strings.ToLower(string(g.Status.Phase)) + "."
	}
	if steps := g.Status.Steps; len(steps) > 0 && steps[len(steps)-1].Comment != "" {
		text += fmt.Sprintf(" Comment: %s.", identity.Quote(steps[len(steps)-1].Comment))
	}
	return text
}

func grantDecisionCommand(action v1.GrantAction, short string) *cobra.Command {
	decision, page := v1.GrantDecisionSpec{Action: action}, &consolePage{}
	cmd := &cobra.Command{Use: string(action) + " NAME", Short: short, Args: arguments(1)}
	cmd.Flags().StringVar(&decision.Comment, "comment", "", "a remark to keep with the decision")
	if action == v1.GrantApprove {
		cmd.Flags().BoolVar(&decision.Lasting, "lasting", false,
			"also give the rights whose use can outlast the grant, if it asks for them")
		page = addConsolePageFlags(cmd)
	}
	return withClient(cmd, func(gateway *client.Client, args []string) error {
		if action == v1.GrantApprove {
			g, err := gateway.Grant(cmd.Context(), args[0])
			if err != nil {
				return err
			}
			if g.Status.PasskeyRequired {
				return approveInConsole(cmd, gateway, page, g)
			}
			decision.UID = g.UID
		}
		g, err := gateway.DecideGrant(cmd.Context(), args[0], decision)
		if err == nil {
			remark(cmd, "%s", grantState(g))
		}
		return err
	})
}

// approveInConsole is for a grant whose policy asks for a passkey.
func approveInConsole(cmd *cobra.Command, gateway *client.Client, page *consolePage, g *v1.Grant) error {
	name := g.Name
	err := page.open(cmd, gateway, routes.RequestPage+name)
	if err == nil {
		err = awaitBrowser(cmd, func() (_ bool, err error) {
			g, err = gateway.Grant(cmd.Context(), name)
			return !slices.Contains(g.Status.Actions, v1.GrantApprove), err
		})
	}
	if err == nil && g.Status.Phase != v1.GrantPending && g.Status.Phase != v1.GrantActive {
		err = errors.New(grantState(g))
	}
	if err == nil {
		remark(cmd, "%s", grantState(g))
	}
	return err
}

func grantShowCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "show NAME", Short: "Show a grant with its rules and its steps", Args: arguments(1)}
	return withClient(cmd, func(gateway *client.Client, args []string) error {
		g, err := gateway.Grant(cmd.Context(), args[0])
		if err != nil {
			return err
		}
		lines := []string{grantState(g), fmt.Sprintf("  reason     %s", identity.Quote(g.Spec.Reason))}
		if rights := strings.Join(g.Status.LastingRights, ", "); rights != "" {
			lines = append(lines, map[bool]string{true: "  LASTING    ", false: "  leaves out "}[g.Spec.Lasting]+rights)
		}
		for _, step := range g.Status.Steps {
			line := fmt.Sprintf("  %-10s %s %s %s", strings.ToLower(string(step.Phase)), formatTime(step.At.Time), step.By, step.Comment)
			lines = append(lines, strings.TrimRight(line, " "))
		}
		lines = append(lines, voteLines(g.Status.Votes)...)
		if !g.Spec.Lasting && len(g.Status.LastingRights) > 0 {
			lines = append(lines, "The grant gives these rules of the role, except for what it leaves out:")
		}
		for _, rule := range g.Status.Rules {
			// A role's author chooses these words, line breaks included.
			lines = append(lines, "  rule       "+strings.ReplaceAll(component.Describe(rule), "\n", `\n`))
		}
		return emit(cmd, []byte(output.Lines(strings.Join(lines, "\n"))+"\n"))
	})
}
