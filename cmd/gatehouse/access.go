package main

import (
	"cmp"
	"net/url"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/gatehouse/gatehouse/cmd/internal/client"
	"github.com/gatehouse/gatehouse/cmd/internal/output"
	"github.com/gatehouse/gatehouse/internal/historyapi"
)

func accessCommand() *cobra.Command {
	cmd, query := &cobra.Command{
		Use: "report", Short: "Show each person's roles, by which binding, and when they last used each", Args: arguments(0),
	}, url.Values{}
	cmd.Flags().Var(queryFlag{query, "user"}, "user", "only this user's")
	cmd.Flags().Var(queryFlag{query, "cluster"}, "cluster", "only those in this cluster; gatehouse is the own API (default all)")
	unused := cmd.Flags().Bool("unused", false, "only the bindings that nobody has used, each with the command that deletes it")
	period, format := periodFlags(cmd, false), addChoice(cmd, "output", "o", "the format", "table", "json", "csv")
	return group("access", "Review who has access", withClient(cmd, func(gateway *client.Client, _ []string) error {
		query.Set("unused", strconv.FormatBool(*unused))
		if err := withPeriod(query, period); err != nil {
			return err
		}
		report, rights, err := gateway.AccessReport(cmd.Context(), query, progressOf(cmd))
		if err != nil {
			return err
		}
		err = printRights(cmd, format.value, *unused, report, rights)
		if !report.Since.IsZero() {
			remark(cmd, "Only requests through the gateway since %s count as use. A role for a rarer task looks unused.",
				formatTime(report.Since))
		}
		note(cmd, report.Notes)
		return err
	}))
}

func printRights(cmd *cobra.Command, format string, unused bool, report *historyapi.Report, rights []historyapi.Right) error {
	if format == "json" {
		return output.Data(cmd.OutOrStdout(), format, struct {
			Items []historyapi.Right `json:"items"`
			*historyapi.Report
		}{append([]historyapi.Right{}, rights...), report})
	}
	var rows [][]string
	for _, r := range rights {
		var lastUsed string
		if !r.LastUsed.IsZero() {
			lastUsed = formatTime(r.LastUsed)
		}
		row := []string{r.User, r.Group, r.Cluster, r.Namespace, r.Role, r.Binding}
		switch {
		case format == "csv":
			row = append(row, strconv.FormatBool(r.Disabled), string(r.Use), lastUsed, r.Why, commandLine(r.Remove))
		case unused:
			row = append(row, commandLine(r.Remove))
		default:
			row = append(row, string(r.Use), cmp.Or(lastUsed, r.Why))
		}
		if format != "csv" && r.Disabled {
			row[0] += " (disabled)"
		}
		if format != "csv" {
			row[3] = cmp.Or(r.Namespace, "(all)")
		}
		rows = append(rows, row)
	}
	switch headings := strings.Fields("User Group Cluster Namespace Role Binding"); {
	case format == "csv":
		headings = strings.Fields("user group cluster namespace role binding disabled use lastUsed why remove")
		return output.CSV(cmd.OutOrStdout(), append([][]string{headings}, rows...)...)
	case rows == nil:
		remark(cmd, "No such bindings.")
		return nil
	case unused:
		return output.Rows(cmd.OutOrStdout(), append(headings, "To remove"), rows)
	default:
		return output.Rows(cmd.OutOrStdout(), append(headings, "Use", "Last used, or why not observed"), rows)
	}
}

// commandLine quotes words so that the user may paste them.
func commandLine(words []string) string {
	quoted := make([]string, len(words))
	for i, word := range words {
		quoted[i] = output.ShellWord(word)
	}
	return strings.Join(quoted, " ")
}
