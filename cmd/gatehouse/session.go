package main

import (
	"github.com/spf13/cobra"

	"github.com/gatehouse/gatehouse/cmd/internal/client"
)

func sessionCommand() *cobra.Command {
	kill := &cobra.Command{
		Use:   "kill NAME",
		Short: "End an open stream",
		Long:  "End an open stream. Its client may open another; to prevent that, revoke its credential.",
		Args:  arguments(1),
	}
	return group("session", "Show and end open streams, and play recorded ones", userListCommand("sessions", client.Sessions),
		recordingsCommand(), playCommand(), saveCommand(),
		withClient(kill, func(gateway *client.Client, args []string) error {
			if err := gateway.KillSession(kill.Context(), args[0]); err != nil {
				return err
			}
			remark(kill, "Session %s ended.", args[0])
			return nil
		}))
}
