package main

import (
	"github.com/spf13/cobra"

	"github.com/gatehouse/gatehouse/cmd/internal/client"
	"github.com/gatehouse/gatehouse/cmd/internal/output"
)

func consoleCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "console",
		Short: "Print a one-time link to the web console",
		Long: "Print a one-time link to the web console. Whoever opens it first is signed in as you, with the limits of your " +
			"credential and for no longer than that lasts.",
		Args: arguments(0),
	}
	return withClient(cmd, func(gateway *client.Client, _ []string) error {
		link, err := gateway.ConsoleLink(cmd.Context())
		if err != nil {
			return err
		}
		remark(cmd, "This link signs a browser in as %s. It works once, until %s.", link.User, formatTime(link.ExpiresAt))
		return emit(cmd, []byte(output.Lines(link.URL)+"\n"))
	})
}
