package main

import (
	"github.com/spf13/cobra"

	"github.com/gatehouse/gatehouse/cmd/internal/client"
	"github.com/gatehouse/gatehouse/cmd/internal/output"
	"github.com/gatehouse/gatehouse/internal/routes"
)

func passkeyCommand() *cobra.Command {
	remove := &cobra.Command{Use: "delete NAME", Short: "Delete a passkey, which ends its touches too", Args: arguments(1)}
	return group("passkey", "Manage passkeys, and verify your credential with one",
		passkeyAddCommand(), userListCommand("passkeys", client.Passkeys), passkeyVerifyCommand(),
		passkeyInviteCommand("invite", "Print a code with which a user can add a passkey"),
		passkeyInviteCommand("reset", "Delete all of a user's passkeys, and print a code with which they can add one"),
		withClient(remove, func(gateway *client.Client, args []string) error {
			if err := gateway.DeletePasskey(remove.Context(), args[0]); err != nil {
				return err
			}
			remark(remove, "Passkey %s deleted.", args[0])
			return nil
		}))
}

func passkeyAddCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "add", Short: "Open the console's page for adding a passkey", Args: arguments(0),
		Long: "Open the console's page for adding a passkey. Your first needs a sign-on within the last five minutes, as after\n" +
			"`gatehouse login --fresh`, or an administrator's invitation. For a further one, touch a passkey that you have.",
	}
	page := addConsolePageFlags(cmd)
	return withClient(cmd, func(gateway *client.Client, _ []string) error { return page.open(cmd, gateway, routes.PasskeysPage) })
}

func passkeyVerifyCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "verify", Short: "Touch a passkey for the credential in use, where a rule asks for that", Args: arguments(0)}
	page := addConsolePageFlags(cmd)
	wait := cmd.Flags().Bool("wait", true, "wait for the touch, and fail without one")
	return withClient(cmd, func(gateway *client.Client, _ []string) error {
		before, err := gateway.Self(cmd.Context())
		if err == nil {
			err = gateway.CheckCanVerify(cmd.Context(), before.Credential)
		}
		if err == nil {
			remark(cmd, "The page must show the credential %s.", before.Credential)
			err = page.open(cmd, gateway, routes.VerifyPage+before.Credential)
		}
		if err != nil || !*wait {
			return err
		}
		err = awaitBrowser(cmd, func() (bool, error) {
			now, err := gateway.Self(cmd.Context())
			return now.Touched != before.Touched && now.Touched != "", err
		})
		if err == nil {
			remark(cmd, "The credential is verified.")
		}
		return err
	})
}

func passkeyInviteCommand(name, short string) *cobra.Command {
	cmd := &cobra.Command{Use: name + " USER", Short: short, Args: arguments(1)}
	return withClient(cmd, func(gateway *client.Client, args []string) error {
		// First, since it fails for someone who is no administrator, and for a user who does not exist.
		invitation, err := gateway.InviteToPasskey(cmd.Context(), args[0])
		if err != nil {
			return err
		}
		if name == "reset" {
			deleted, err := gateway.DeletePasskeysOf(cmd.Context(), args[0])
			if err != nil {
				return err
			}
			remark(cmd, "Passkeys of user %q that were deleted: %d.", args[0], deleted)
		}
		remark(cmd, "Give this code to %q, once you are sure that it is them. They run `gatehouse passkey add`, and enter it there. "+
			"It works once, until %s.", args[0], formatTime(invitation.Status.ExpiresAt.Time))
		return emit(cmd, []byte(output.Line(invitation.Status.Code)+"\n"))
	})
}
