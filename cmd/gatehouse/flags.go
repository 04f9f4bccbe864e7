package main

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/gatehouse/gatehouse/cmd/internal/client"
	"github.com/gatehouse/gatehouse/cmd/internal/output"
	"github.com/gatehouse/gatehouse/internal/files/timespan"
)

// durationFlag is a positive length of time, or zero if the flag is absent.
type durationFlag struct{ value *time.Duration }

func (durationFlag) Type() string   { return "duration" }
func (durationFlag) String() string { return "" }

func (f durationFlag) Set(text string) (err error) {
	*f.value, err = timespan.Parse(text)
	return err
}

// nameFlag refuses an empty value: --user "$UNSET" must not fall back to the caller.
type nameFlag struct{ value *string }

func (nameFlag) Type() string   { return "string" }
func (nameFlag) String() string { return "" }

func (f nameFlag) Set(text string) error {
	if text == "" {
		return errors.New("it is empty")
	}
	*f.value = text
	return nil
}

// choice is one of a few words, by default the first.
type choice struct {
	value string
	among []string
}

func addChoice(cmd *cobra.Command, name, short, usage string, among ...string) *choice {
	c := &choice{value: among[0], among: among}
	cmd.Flags().VarP(c, name, short, usage+": "+strings.Join(among, ", "))
	// It fails only for a flag that is not there.
	_ = cmd.RegisterFlagCompletionFunc(name, cobra.FixedCompletions(among, cobra.ShellCompDirectiveNoFileComp))
	return c
}

func (*choice) Type() string     { return "string" }
func (c *choice) String() string { return c.value }

func (c *choice) Set(text string) error {
	if !slices.Contains(c.among, text) {
		return fmt.Errorf("it must be one of %s", strings.Join(c.among, ", "))
	}
	c.value = text
	return nil
}

func targetFlags(cmd *cobra.Command) *client.Target {
	var target client.Target
	cmd.Flags().StringVar(&target.Kubeconfig, "kubeconfig", "", "the kubeconfig `FILE` (default $KUBECONFIG, else ~/.kube/config)")
	cmd.Flags().StringVar(&target.Context, "context", "", "any of the gateway's contexts (default the current one)")
	return &target
}

// withClient makes a command one that uses a gateway's own API.
func withClient(cmd *cobra.Command, run func(gateway *client.Client, args []string) error) *cobra.Command {
	target := targetFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		gateway, err := connectToOwnAPI(cmd, *target)
		if err != nil {
			return err
		}
		return run(gateway, args)
	}
	return cmd
}

// connectToOwnAPI names the destination, since a cluster's context leads there too.
func connectToOwnAPI(cmd *cobra.Command, target client.Target) (*client.Client, error) {
	gateway, err := client.New(target, cmd.ErrOrStderr())
	if err == nil {
		remark(cmd, "Using the gateway's own API at %s, which all its clusters share.", gateway.Address())
	}
	return gateway, err
}

// listCommand lists a collection; what is its plural.
func listCommand(what string, collection func() client.Collection) *cobra.Command {
	cmd := &cobra.Command{Use: "list", Short: "List " + what, Args: arguments(0)}
	format := addChoice(cmd, "output", "o", "the format", "table", "wide", "json", "yaml")
	return withClient(cmd, func(gateway *client.Client, _ []string) error {
		if format.value == "json" || format.value == "yaml" {
			list, err := gateway.List(cmd.Context(), collection())
			if err != nil {
				return err
			}
			return output.Data(cmd.OutOrStdout(), format.value, list)
		}
		table, err := gateway.Table(cmd.Context(), collection())
		if err != nil {
			return err
		}
		if len(table.Rows) == 0 {
			remark(cmd, "No %s.", what)
			return nil
		}
		return output.Table(cmd.OutOrStdout(), table, format.value == "wide")
	})
}

// userListCommand is listCommand for what belongs to users.
func userListCommand(what string, collection func(user string) client.Collection) *cobra.Command {
	var user string
	cmd := listCommand(what, func() client.Collection { return collection(user) })
	cmd.Flags().Var(nameFlag{&user}, "user", "only this user's (default all that you may see)")
	return cmd
}

func formatTime(t time.Time) string { return t.UTC().Format(time.RFC3339) }
