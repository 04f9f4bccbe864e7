package main

import (
	"io"

	"github.com/spf13/cobra"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/cmd/internal/client"
)

func tokenCommand() *cobra.Command {
	return group("token", "Manage bearer tokens", tokenCreateCommand(), userListCommand("tokens", client.Tokens), tokenRevokeCommand())
}

func tokenCreateCommand() *cobra.Command {
	var request client.TokenRequest
	cmd := &cobra.Command{Use: "create", Short: "Create a token and print it, this once", Args: arguments(0)}
	cmd.Flags().Var(nameFlag{&request.User}, "user", "whom the token authenticates (default you)")
	cmd.Flags().Var(durationFlag{&request.TTL}, "ttl", "how long it lasts, such as 90m or 30d (default 24h)")
	cmd.Flags().StringVar(&request.Description, "description", "", "what it is for")
	cmd.Flags().Var(durationFlag{&request.InactivityTimeout}, "inactivity-timeout", "end it once it has not been used for so long")
	cmd.Flags().StringArrayVar(&request.Scopes, "scope", nil,
		"limit it to a `SCOPE`: user:full, user:info, user:check-access, user:list-projects or role:ROLE:NAMESPACE|*[:!]; "+
			"repeat it for more")
	cmd.Flags().StringArrayVar(&request.Clusters, "cluster", nil, "limit it to a `CLUSTER`; repeat it for more")
	format := addChoice(cmd, "output", "o", "what to print", "token", "kubeconfig")
	return withClient(cmd, func(gateway *client.Client, _ []string) (err error) {
		var template client.Template
		if format.value == "kubeconfig" {
			// First, so that a failure here does not waste a token.
			if template, err = gateway.Template(cmd.Context()); err != nil {
				return err
			}
		}
		token, err := gateway.CreateToken(cmd.Context(), request)
		if err != nil {
			return err
		}
		return emitToken(cmd, token, template)
	})
}

// emitToken prints a new token: bare, or in a kubeconfig if there is a template.
func emitToken(cmd *cobra.Command, token *v1.AccessToken, template client.Template) (err error) {
	remark(cmd, "Token %s of user %q lasts until %s.", token.Name, token.Spec.User, formatTime(token.Status.ExpiresAt.Time))
	result := []byte(token.Status.Token + "\n")
	if template != nil {
		if result, err = template.WithToken(token); err != nil {
			return err
		}
	}
	return emit(cmd, result)
}

func tokenRevokeCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "revoke TOKEN|NAME",
		Short: "Revoke a token, and the credentials made with it",
		Long:  "Revoke a token, and the credentials made with it. With \"-\" it is read from stdin.",
		Args:  arguments(1),
	}
	return withClient(cmd, func(gateway *client.Client, args []string) error {
		which := args[0]
		if which == "-" {
			text, err := io.ReadAll(io.LimitReader(cmd.InOrStdin(), 4096))
			if err != nil {
				return err
			}
			which = string(text)
		}
		name, already, err := gateway.RevokeToken(cmd.Context(), which)
		if err != nil {
			return err
		}
		remark(cmd, "Token %s %s.", name, revoked(already))
		return nil
	})
}

func revoked(already bool) string {
	if already {
		return "had already been revoked"
	}
	return "revoked"
}
