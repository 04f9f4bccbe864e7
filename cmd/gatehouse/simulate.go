package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/gatehouse/gatehouse/cmd/internal/client"
	"github.com/gatehouse/gatehouse/cmd/internal/manifest"
	"github.com/gatehouse/gatehouse/cmd/internal/output"
	"github.com/gatehouse/gatehouse/internal/historyapi"
)

func policySimulateCommand() *cobra.Command {
	var proposal historyapi.Proposal
	var files, deletedFiles, deleted []string
	options := manifest.Options{Namespace: "default", AllKinds: true}
	cmd := &cobra.Command{
		Use: "simulate -f FILE", Short: "Show which past requests a change of the policy would decide otherwise", Args: arguments(0),
		Long: "Decide the history's requests again, under the present policy and under a changed one, and show the differences.\n" +
			"It takes deny rules, fleet bindings, and a cluster's roles and bindings. It changes nothing.",
	}
	cmd.Flags().StringArrayVarP(&files, "filename", "f", nil, "a manifest `FILE` or a folder, with what is added or changed; - is stdin")
	cmd.Flags().StringArrayVar(&deleted, "delete", nil, "an `OBJECT` that is removed, such as denyrule/NAME or rolebinding/NAMESPACE/NAME")
	cmd.Flags().StringArrayVar(&deletedFiles, "delete-file", nil, "a manifest `FILE` or a folder, with what is removed")
	cmd.Flags().BoolVarP(&options.Recursive, "recursive", "R", false, "read the folders in a folder too")
	cmd.Flags().VarP(nameFlag{&options.Namespace}, "namespace", "n", "the namespace of whatever needs one and names none (default default)")
	cmd.Flags().Var(nameFlag{&proposal.Cluster}, "cluster",
		"only this cluster's requests, and its roles and bindings (default all requests, and the context's roles and bindings)")
	failOnDifference := cmd.Flags().Bool("exit-code", false, "exit with 1 if any request would be decided otherwise")
	period, format := periodFlags(cmd, false), addChoice(cmd, "output", "o", "the format", "table", "json")
	return withClient(cmd, func(gateway *client.Client, _ []string) (err error) {
		if len(files)+len(deletedFiles)+len(deleted) == 0 {
			return fmt.Errorf("usage: %s", cmd.UseLine())
		}
		if proposal.Since, _, err = period(); err != nil {
			return err
		}
		if proposal.Objects, err = objectsIn(cmd, files, nil, options); err != nil {
			return err
		}
		if proposal.Deleted, err = objectsIn(cmd, deletedFiles, deleted, options); err != nil {
			return err
		}
		if len(proposal.Objects)+len(proposal.Deleted) == 0 {
			return errors.New("the files hold no deny rule, fleet binding, role or binding, so there is nothing to simulate")
		}
		forecast, err := gateway.Simulate(cmd.Context(), proposal, progressOf(cmd))
		if err == nil {
			err = printForecast(cmd, format.value, forecast)
		}
		if err == nil && *failOnDifference && len(forecast.Differences) > 0 {
			return exitCode(1)
		}
		return err
	})
}

// objectsIn returns those of some files, and those that are only named.
func objectsIn(cmd *cobra.Command, files, named []string, options manifest.Options) (objects []json.RawMessage, _ error) {
	set, err := manifest.Read(files, cmd.InOrStdin(), options)
	if err != nil {
		return nil, err
	}
	if len(files) > 0 {
		remark(cmd, "%s", set.Summary())
		warn(cmd, set.Warnings)
	}
	for _, text := range named {
		object, err := manifest.Named(text, options.Namespace)
		if err != nil {
			return nil, fmt.Errorf("--delete: %w", err)
		}
		set.Entries = append(set.Entries, &manifest.Entry{Object: object})
	}
	for _, entry := range set.Entries {
		text, _ := json.Marshal(entry.Object) // It has just been read.
		objects = append(objects, text)
	}
	return objects, nil
}

func printForecast(cmd *cobra.Command, format string, f *historyapi.Forecast) (err error) {
	var rows [][]string
	var changed int64
	for _, d := range f.Differences {
		changed += d.Count
		rows = append(rows, []string{
			who(d.User, d.Agent, ""), cmp.Or(d.Service, d.Cluster), d.Verb, resourceOf(d.Action), d.Namespace,
			string(d.Before), string(d.After), fmt.Sprint(d.Count), formatTime(d.Last), d.Reason,
		})
	}
	if format == "json" {
		err = output.Data(cmd.OutOrStdout(), format, f)
	} else if rows != nil {
		err = output.Rows(cmd.OutOrStdout(), strings.Fields("User Cluster Verb Resource Namespace Now Then Count Last Why"), rows)
	}
	remark(cmd, "Of %d requests since %s, %d would be decided otherwise. Nothing was changed.", f.Requests, formatTime(f.Since), changed)
	for _, why := range slices.Sorted(maps.Keys(f.Unknown)) {
		remark(cmd, "Unknown: %d requests, since %s.", f.Unknown[why], output.Line(why))
	}
	note(cmd, f.Notes)
	return err
}
