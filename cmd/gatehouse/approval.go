package main

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/cmd/internal/client"
	"github.com/gatehouse/gatehouse/cmd/internal/output"
	"github.com/gatehouse/gatehouse/internal/policy/approval"
	"github.com/gatehouse/gatehouse/internal/routes"
)

func approvalCommand() *cobra.Command {
	return group("approval", "Decide single requests that wait for people",
		userListCommand("approvals", client.Approvals), approvalShowCommand(),
		approvalDecisionCommand(v1.GrantApprove, "Approve a request; with enough approvals it passes once"),
		approvalDecisionCommand(v1.GrantDeny, "Deny a request, or withdraw your own"))
}

func approvalShowCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "show NAME", Short: "Show a request with its diff, and who has approved", Args: arguments(1)}
	return withClient(cmd, func(gateway *client.Client, args []string) error {
		a, err := gateway.Approval(cmd.Context(), args[0])
		if err != nil {
			return err
		}
		lines := []string{approval.State(a), "  credential " + a.Spec.Credential}
		if len(a.Spec.Rules) > 0 {
			lines = append(lines, "  deny rules "+strings.Join(a.Spec.Rules, ", "))
		}
		lines = append(lines, voteLines(a.Status.Votes)...)
		if approval.IsOpen(a) {
			lines = append(lines, "  lapses     "+formatTime(a.Status.ExpiresAt.Time))
		}
		if a.Spec.TakesInput {
			lines = append(lines, "  INPUT      the caller can send anything over this connection, and an approval covers all of that")
		}
		if a.Status.DetailsWithheld != "" {
			lines = append(lines, "", "The details are not shown: "+a.Status.DetailsWithheld)
		} else if a.Status.Details != "" {
			lines = append(lines, "", strings.TrimSuffix(a.Status.Details, "\n"))
		}
		return emit(cmd, []byte(output.Lines(strings.Join(lines, "\n"))+"\n"))
	})
}

func voteLines(votes []v1.Vote) (lines []string) {
	for _, vote := range votes {
		lines = append(lines, strings.TrimRight(fmt.Sprintf("  approved   %s %s %s", formatTime(vote.At.Time), vote.By, vote.Comment), " "))
	}
	return lines
}

func approvalDecisionCommand(action v1.GrantAction, short string) *cobra.Command {
	decision, page := v1.ApprovalDecisionSpec{Action: action}, &consolePage{}
	cmd := &cobra.Command{Use: string(action) + " NAME", Short: short, Args: arguments(1)}
	cmd.Flags().StringVar(&decision.Comment, "comment", "", "a remark to keep with the decision")
	if action == v1.GrantApprove {
		page = addConsolePageFlags(cmd)
	}
	return withClient(cmd, func(gateway *client.Client, args []string) error {
		a, err := gateway.Approval(cmd.Context(), args[0])
		if err != nil {
			return err
		}
		decision.UID = a.UID
		if action == v1.GrantDeny || !a.Status.PasskeyRequired {
			a, err = gateway.DecideApproval(cmd.Context(), a.Name, decision)
		} else if err = page.open(cmd, gateway, routes.RequestPage+a.Name); err == nil {
			err = awaitBrowser(cmd, func() (_ bool, err error) {
				a, err = gateway.Approval(cmd.Context(), args[0])
				return !a.Status.PasskeyRequired, err
			})
		}
		if err == nil && action == v1.GrantApprove && !approval.IsOpen(a) && a.Status.Phase != v1.ApprovalUsed {
			err = errors.New(approval.State(a))
		}
		if err == nil {
			remark(cmd, "%s", approval.State(a))
		}
		return err
	})
}
