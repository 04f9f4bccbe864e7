package main

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/gatehouse/gatehouse/cmd/internal/client"
	"github.com/gatehouse/gatehouse/cmd/internal/kubemerge"
	"github.com/gatehouse/gatehouse/cmd/internal/logincache"
)

func logoutCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "logout [URL]",
		Short: "End your login, its streams and the credentials made with it",
		Long: "End your login, its streams and the credentials made with it. The contexts stay, for the next login.\n" +
			"The gateway is the one at URL, or else that of the context, or else the only one that you have logged in to.",
	}
	target := targetFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if len(args) > 1 {
			return fmt.Errorf("usage: %s", cmd.UseLine())
		}
		logins, err := findLogins(*target, args)
		if err != nil {
			return err
		}
		for _, login := range logins {
			switch user, err := logincache.File(login.Cache).End(cmd.Context(), login.URL); {
			case errors.Is(err, logincache.ErrNone):
				remark(cmd, "There is nothing to end at %s: %v.", login.URL, err)
			case err != nil:
				return err
			default:
				remark(cmd, "User %q logged out of %s.", user, login.URL)
			}
		}
		return nil
	}
	return cmd
}

func findLogins(target client.Target, args []string) (_ []kubemerge.Plugin, err error) {
	var url string
	if len(args) == 1 {
		if url, err = client.GatewayURL(args[0]); err != nil {
			return nil, err
		}
	}
	config, err := kubemerge.Open(target)
	if err != nil {
		return nil, err
	}
	switch logins := config.Logins(url); {
	case len(logins) == 0:
		return nil, errors.New("the kubeconfig has no such login of `gatehouse login`; a token in it is ended by `gatehouse token revoke`")
	case len(logins) > 1 && url == "":
		return nil, fmt.Errorf("the kubeconfig has several logins; name the gateway, such as %s", logins[0].URL)
	default:
		return logins, nil
	}
}
