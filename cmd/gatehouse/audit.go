package main

import (
	"cmp"
	"fmt"
	"net/url"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/cmd/internal/client"
	"github.com/gatehouse/gatehouse/cmd/internal/output"
	"github.com/gatehouse/gatehouse/internal/files/timespan"
	"github.com/gatehouse/gatehouse/internal/historyapi"
)

func auditCommand() *cobra.Command {
	return group("audit", "Search the history, and export and verify it", auditSearchCommand(), auditExportCommand(), auditVerifyCommand())
}

// queryFlag is a parameter of a question about the history.
type queryFlag struct {
	query url.Values
	name  string
}

func (queryFlag) Type() string   { return "string" }
func (queryFlag) String() string { return "" }

func (f queryFlag) Set(text string) error {
	var value string
	err := nameFlag{&value}.Set(text)
	f.query.Set(f.name, value)
	return err
}

// periodFlags adds --since, and with withUntil --until. It returns the function that reads them, in this host's time zone.
func periodFlags(cmd *cobra.Command, withUntil bool) func() (since, until time.Time, _ error) {
	var since, until string
	cmd.Flags().Var(nameFlag{&since}, "since",
		`the earliest `+"`TIME`"+`: 2h, 30d, 2026-03-01, "2026-03-01 09:00" or RFC 3339 (default all)`)
	if withUntil {
		cmd.Flags().Var(nameFlag{&until}, "until", "the latest `TIME`, written as for --since; a date includes that day")
	}
	return func() (time.Time, time.Time, error) {
		from, to, err := timespan.Period(since, until, time.Now(), time.Local)
		if err != nil {
			err = fmt.Errorf("--%w", err)
		}
		return from, to, err
	}
}

// withPeriod completes a query with the flags of periodFlags.
func withPeriod(query url.Values, read func() (since, until time.Time, _ error)) error {
	since, until, err := read()
	for name, moment := range map[string]time.Time{"since": since, "until": until} {
		if !moment.IsZero() {
			query.Set(name, moment.UTC().Format(time.RFC3339Nano))
		}
	}
	return err
}

// progressOf reports at most every few seconds, so that a quick answer has none.
func progressOf(cmd *cobra.Command) client.Progress {
	last := time.Now()
	return func(done, total int64) {
		if time.Since(last) > 2*time.Second {
			last = time.Now()
			remark(cmd, "Read %d of at most %d events.", done, total)
		}
	}
}

func note(cmd *cobra.Command, notes []string) {
	for _, text := range notes {
		remark(cmd, "Note: %s.", output.Line(text))
	}
}

func auditSearchCommand() *cobra.Command {
	cmd, query := &cobra.Command{
		Use: "search", Short: "Show who did what, the newest first", Args: arguments(0),
		Long: "Show who did what, the newest first. Auditors see everyone's requests, and other users their own.\n" +
			"With --resource and --name, the lists and watches that could have held that object are shown too.",
	}, url.Values{}
	for name, usage := range map[string]string{
		"user": "only this user's requests", "cluster": "only those to this cluster; gatehouse is the own API (default all)",
		"verb": "only this verb, or several with commas", "resource": "only this resource, such as secrets or pods/exec",
		"name": "only the object of this name", "grant": "only the requests under this grant, and its steps",
	} {
		cmd.Flags().Var(queryFlag{query, name}, name, usage)
	}
	cmd.Flags().VarP(queryFlag{query, "namespace"}, "namespace", "n", "only those in this namespace")
	refused := cmd.Flags().Bool("refused", false, "only those that got 401, 403 or 429")
	limit := cmd.Flags().Uint32("limit", 1000, "the most rows to show; 0 shows all")
	period, format := periodFlags(cmd, true), addChoice(cmd, "output", "o", "the format", "table", "wide", "json", "csv")
	return withClient(cmd, func(gateway *client.Client, _ []string) error {
		query.Set("refused", strconv.FormatBool(*refused))
		if err := withPeriod(query, period); err != nil {
			return err
		}
		all := historyapi.Page{Items: []historyapi.Row{}}
		more, err := gateway.SearchHistory(cmd.Context(), query, int(*limit), func(page historyapi.Page) error {
			all.Items, all.Notes = append(all.Items, page.Items...), append(all.Notes, page.Notes...)
			return nil
		})
		if err != nil {
			return err
		}
		if more {
			all.Notes = append(all.Notes, fmt.Sprintf("these are the newest %d; narrow the search, or give --limit 0 for all", *limit))
		}
		defer note(cmd, slices.Compact(all.Notes))
		return printEvents(cmd, format.value, all)
	})
}

func printEvents(cmd *cobra.Command, format string, page historyapi.Page) error {
	out := cmd.OutOrStdout()
	switch {
	case format == "json":
		return output.Data(out, format, page)
	case format == "csv":
		rows := [][]string{strings.Fields("time began open user agent impersonatedUser cluster service verb apiGroup " +
			"resource subresource namespace name outcome code shown grants approval recording source credential auditID uri reason")}
		for _, r := range page.Items {
			rows = append(rows, []string{
				r.Time.Format(time.RFC3339Nano), r.Began.Format(time.RFC3339Nano), strconv.FormatBool(r.Open), r.User, r.Agent,
				r.ImpersonatedUser, r.Cluster, r.Service, r.Verb, r.APIGroup, r.Resource, r.Subresource, r.Namespace, r.Name,
				string(r.Outcome), fmt.Sprint(r.Code), r.Shown, strings.Join(r.Grants, " "), r.Approval, r.Recording, r.Source,
				r.Credential, r.AuditID, r.URI, r.Reason,
			})
		}
		return output.CSV(out, rows...)
	case len(page.Items) == 0:
		remark(cmd, "No events.")
		return nil
	}
	headings, rows := strings.Fields("Time User Cluster Verb Resource Namespace Name Outcome Details"), [][]string(nil)
	if format == "wide" {
		headings = append(headings, "Source", "Audit ID", "URI", "Reason")
	}
	for _, r := range page.Items {
		outcome := fmt.Sprint(r.Outcome, " ", r.Code)
		if r.Open {
			outcome += " (was open)"
		}
		rows = append(rows, []string{
			formatTime(r.Time), who(r.User, r.Agent, r.ImpersonatedUser), cmp.Or(r.Service, r.Cluster), r.Verb, resourceOf(r.Action),
			r.Namespace, r.Name, outcome, detailsOf(r), r.Source, r.AuditID, r.URI, r.Reason,
		}[:len(headings)])
	}
	return output.Rows(out, headings, rows)
}

func who(user, agent, impersonated string) string {
	if agent != "" {
		user += " (agent " + agent + ")"
	}
	if impersonated != "" {
		user += " as " + impersonated
	}
	return user
}

func resourceOf(a v1.Action) string { return cmp.Or(a.Path, path.Join(a.Resource, a.Subresource)) }

// detailsOf names what a row leads to.
func detailsOf(r historyapi.Row) string {
	parts := slices.Concat(r.Grants, []string{r.Approval})
	if r.Recording != "" {
		parts = append(parts, "recording "+r.Recording)
	}
	if r.Shown != "" {
		parts = append(parts, "shown: "+r.Shown)
	}
	if r.Verb == "change-groups" {
		parts = append(parts, r.Reason)
	}
	return strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), ", ")
}
