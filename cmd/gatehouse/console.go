package main

import (
	"errors"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/gatehouse/gatehouse/cmd/internal/client"
	"github.com/gatehouse/gatehouse/cmd/internal/output"
	"github.com/gatehouse/gatehouse/cmd/internal/signin"
	"github.com/gatehouse/gatehouse/internal/sleep"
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

// consolePage leads the user to a page of the console, for what needs their passkey.
type consolePage struct{ noBrowser bool }

func addConsolePageFlags(cmd *cobra.Command) *consolePage {
	page := &consolePage{}
	cmd.Flags().BoolVar(&page.noBrowser, "no-browser", false, "only print the link to the console")
	return page
}

// open prints a link that signs in and shows a page, and starts a browser on it if there is one.
func (p *consolePage) open(cmd *cobra.Command, gateway *client.Client, page string) error {
	link, err := gateway.ConsoleLink(cmd.Context())
	if err != nil {
		return err
	}
	address := link.URL + "&page=" + page
	remark(cmd, "Go on in your browser. This link signs it in as %s, once, until %s.", link.User, formatTime(link.ExpiresAt))
	// The gateway chose it, and an opener would run any other kind of URL too.
	if !p.noBrowser && strings.HasPrefix(address, "https://") {
		_ = signin.FindOpener().Open(address) // The link is printed either way.
	}
	return emit(cmd, []byte(output.Lines(address)+"\n"))
}

// awaitBrowser asks until the user has done something in the console, or a link's time is over.
func awaitBrowser(cmd *cobra.Command, done func() (bool, error)) error {
	const patience = 5 * time.Minute
	for began := time.Now(); time.Since(began) < patience && sleep.For(cmd.Context(), 500*time.Millisecond); {
		if finished, err := done(); finished || err != nil {
			return err
		}
	}
	return errors.New("no passkey was touched in the console; run the command again")
}
