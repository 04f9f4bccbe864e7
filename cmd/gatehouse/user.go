package main

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/cmd/internal/client"
)

func userCommand() *cobra.Command {
	var groups []string
	add := userAction("add", "Add a user", "added", func(ctx context.Context, gateway *client.Client, name string) error {
		return gateway.AddUser(ctx, name, groups)
	})
	// Not split at commas, which group names from a directory often hold.
	add.Flags().StringArrayVar(&groups, "group", nil, "a `GROUP` of the user; repeat it for more")
	return group("user", "Manage users",
		add,
		listCommand("users", client.Users),
		userLinkCommand(),
		userAction("unlink", "Unlink a user from the provider, and end their logins there", "unlinked",
			func(ctx context.Context, gateway *client.Client, name string) error {
				return gateway.SetIdentity(ctx, name, nil)
			}),
		userDisableCommand(),
		userOffboardCommand(),
		userAction("enable", "Accept a disabled user's credentials again", "enabled",
			func(ctx context.Context, gateway *client.Client, name string) error {
				return gateway.EnableUser(ctx, name)
			}),
		userAction("delete", "Delete a user, and end its credentials for good", "deleted",
			func(ctx context.Context, gateway *client.Client, name string) error {
				return gateway.DeleteUser(ctx, name)
			}),
	)
}

func userDisableCommand() *cobra.Command {
	var cmd *cobra.Command
	cmd = userAction("disable", "Refuse every credential under a name, from any source", "disabled",
		func(ctx context.Context, gateway *client.Client, name string) error {
			added, err := gateway.DisableUser(ctx, name)
			if added && err == nil {
				remark(cmd, "No User had that name, so one was added to shut it out. If it is misspelt, `user enable` removes it again.")
			}
			return err
		})
	return cmd
}

func userLinkCommand() *cobra.Command {
	var subject string
	cmd := userAction("link", "Let an account at the provider sign in as an existing user",
		"linked; their credentials work again once they have signed in",
		func(ctx context.Context, gateway *client.Client, name string) error {
			if subject == "" {
				return errors.New("--subject is needed; a refused sign-on tells its user what it is")
			}
			info, err := gateway.LoginInfo(ctx)
			if err == nil && info.Issuer == "" {
				err = errors.New("the gateway has no login.provider")
			}
			if err != nil {
				return err
			}
			return gateway.SetIdentity(ctx, name, &v1.Identity{Issuer: info.Issuer, Subject: subject})
		})
	cmd.Flags().Var(nameFlag{&subject}, "subject", "the account's claim sub")
	return cmd
}

func userAction(verb, short, done string, act func(context.Context, *client.Client, string) error) *cobra.Command {
	cmd := &cobra.Command{Use: verb + " NAME", Short: short, Args: arguments(1)}
	return withClient(cmd, func(gateway *client.Client, args []string) error {
		if err := act(cmd.Context(), gateway, args[0]); err != nil {
			return err
		}
		remark(cmd, "User %q %s.", args[0], done)
		return nil
	})
}
