package main

import (
	"fmt"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/gatehouse/gatehouse/cmd/internal/agent"
	"github.com/gatehouse/gatehouse/cmd/internal/client"
	"github.com/gatehouse/gatehouse/internal/identity"
)

func agentCommand() *cobra.Command {
	// `agent run` starts this beside its command.
	cleanup := &cobra.Command{
		Use: "cleanup FILE", Hidden: true, Args: arguments(1),
		RunE: func(cmd *cobra.Command, args []string) error { return agent.CleanUpAfter(cmd.InOrStdin(), args[0]) },
	}
	return group("agent", "Run a program that reads as you, and writes only with your approval", agentRunCommand(), cleanup)
}

func agentRunCommand() *cobra.Command {
	var request client.TokenRequest
	cmd := &cobra.Command{
		Use:   "run --name NAME -- COMMAND...",
		Short: "Run a command with a kubeconfig of its own, which ends with it",
		Long: "Run a command with KUBECONFIG set to a kubeconfig of its own, which ends with it. The command reads what you may, with\n" +
			"secrets redacted. Each of its writes waits until you approve it in the console, with a passkey.\n" +
			"This is no sandbox: the command can still read your files, your own kubeconfig among them.",
	}
	cmd.Flags().SetInterspersed(false) // The command's own flags are its own, even without "--".
	cmd.Flags().Var(nameFlag{&request.Agent}, "name", "what audit logs and rules call the agent, in lower-case letters, digits and dashes")
	cmd.Flags().StringArrayVar(&request.Scopes, "scope", nil, "limit it further to a `SCOPE`, as in token create; repeat it for more")
	cmd.Flags().StringArrayVar(&request.Clusters, "cluster", nil, "limit it to a `CLUSTER`; repeat it for more")
	cmd.Flags().Var(durationFlag{&request.TTL}, "ttl", "the longest that its kubeconfig works (default 24h)")
	target := targetFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if request.Agent == "" || len(args) == 0 {
			return fmt.Errorf("usage: %s", cmd.UseLine())
		}
		if len(validation.IsDNS1123Label(request.Agent)) > 0 {
			return fmt.Errorf("--name is %q; use up to 63 lower-case letters, digits and dashes, with no dash at either end",
				request.Agent)
		}
		session, err := agent.Begin(cmd.Context(), *target, request, args, cmd.ErrOrStderr())
		if err != nil {
			return err
		}
		remark(cmd, "Running as %s, until it ends or %s. Each of its writes needs a touch of your passkey in the console.",
			identity.Describe(session.Token.Spec.User, request.Agent), formatTime(session.Token.Status.ExpiresAt.Time))
		code, err := session.Run()
		if err == nil && code != 0 {
			return exitCode(code)
		}
		return err
	}
	return cmd
}
