package main

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"net/url"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/gatehouse/gatehouse/cmd/internal/client"
	"github.com/gatehouse/gatehouse/cmd/internal/suggest"
	"github.com/gatehouse/gatehouse/internal/historyapi"
	"github.com/gatehouse/gatehouse/internal/routes"
)

func policySuggestCommand() *cobra.Command {
	var activity suggest.Activity
	var files []string
	var cluster string
	var anyName bool
	cmd := &cobra.Command{
		Use:   "suggest --user NAME [--audit FILE]",
		Short: "Print the smallest roles and bindings that cover what a user did",
		Args:  arguments(0),
	}
	cmd.Flags().Var(nameFlag{&activity.User}, "user", "whose requests to cover")
	cmd.Flags().StringArrayVar(&files, "audit", nil,
		"an audit log `FILE` of the gateway or of a cluster, or - for stdin; repeat it for more (default the gateway's history)")
	cmd.Flags().Var(nameFlag{&cluster}, "cluster", "whose requests, if the log has several (default the context's)")
	cmd.Flags().BoolVar(&anyName, "any-name", false, "do not tie rights to objects' names, which for pods change")
	target, period := targetFlags(cmd), periodFlags(cmd, false)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if activity.User == "" {
			return fmt.Errorf("usage: %s", cmd.UseLine())
		}
		if len(files) > 0 && cmd.Flag("since").Changed {
			return errors.New("--since is for the gateway's history; a file is read whole")
		} else if len(files) == 0 {
			if err := readHistory(cmd, &activity, *target, period); err != nil {
				return err
			}
		}
		for _, path := range files {
			read := func(log io.Reader) (struct{}, error) { return struct{}{}, activity.Read(log) }
			if _, err := readFrom(cmd, path, read); err != nil {
				return err
			}
		}
		cluster, err := chooseCluster(cmd, &activity, cluster, *target)
		if err != nil {
			return err
		}
		manifests, err := suggest.Manifests(activity.User, activity.ByCluster[cluster], anyName)
		if err != nil {
			return err
		}
		remark(cmd, "Read %d events. Left out: %d refused requests of this user, and %d lines that are no events.",
			activity.Events, activity.Refused, activity.Unreadable)
		switch {
		case len(manifests) == 0:
			remark(cmd, "The user did nothing that needs a role.")
		case cluster == routes.OwnAPIName:
			remark(cmd, "These roles are for the gateway's own policy. Load them with `gatehouse policy apply`.")
		case cluster != "":
			remark(cmd, "These roles are for the cluster %q. Apply them there with kubectl.", cluster)
		}
		return emit(cmd, manifests)
	}
	return cmd
}

func readHistory(cmd *cobra.Command, activity *suggest.Activity, target client.Target, period func() (_, _ time.Time, _ error)) error {
	query := url.Values{"user": {activity.User}, "events": {"true"}}
	if err := withPeriod(query, period); err != nil {
		return err
	}
	gateway, err := connectToOwnAPI(cmd, target)
	if err != nil {
		return err
	}
	_, err = gateway.SearchHistory(cmd.Context(), query, 0, func(page historyapi.Page) error {
		note(cmd, page.Notes)
		for _, row := range page.Items {
			activity.ReadValue(row.Event)
		}
		return nil
	})
	if err == nil && activity.Events == 0 {
		return fmt.Errorf("the history has no request of user %q; --audit reads a log instead", activity.User)
	}
	return err
}

func chooseCluster(cmd *cobra.Command, activity *suggest.Activity, named string, target client.Target) (string, error) {
	found := slices.Sorted(maps.Keys(activity.ByCluster))
	switch {
	case activity.Events == 0:
		return "", errors.New("the input holds no audit.k8s.io/v1 event; it must be JSON, one event a line")
	case len(found) == 0:
		return "", fmt.Errorf("none of the %d events is an allowed request of user %q", activity.Events, activity.User)
	case len(found) == 1 && (named == "" || found[0] == ""):
		return found[0], nil
	}
	// Only the kubeconfig is read; no gateway is asked.
	if gateway, err := client.New(target, cmd.ErrOrStderr()); err == nil {
		named = gateway.Cluster(named)
	}
	if named == "" || !slices.Contains(found, named) {
		return "", fmt.Errorf("the user's requests went to %q; choose one with --cluster", found)
	}
	remark(cmd, "This covers cluster %q, of %q.", named, found)
	return named, nil
}
