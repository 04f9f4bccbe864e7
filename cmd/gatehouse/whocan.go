package main

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/cmd/internal/client"
	"github.com/gatehouse/gatehouse/cmd/internal/output"
)

func whoCanCommand() *cobra.Command {
	return questionCommand("who-can", "List the users and groups that may do something",
		func(cmd *cobra.Command, gateway *client.Client, cluster string, action v1.Action, format string) error {
			review, err := gateway.WhoCan(cmd.Context(), v1.ResourceAccessReviewSpec{Cluster: cluster, Action: action})
			if err != nil {
				return err
			}
			if format != "text" {
				review.SetGroupVersionKind(v1.GroupVersion().WithKind("ResourceAccessReview"))
				return output.Data(cmd.OutOrStdout(), format, review)
			}
			remark(cmd, "Who may %s:", describeAction(review.Spec.Cluster, review.Spec.Action))
			report := newWhoCanReport(review)
			err = output.Table(cmd.OutOrStdout(), report.table(), false)
			for _, line := range report.refusals {
				remark(cmd, "%s", output.Line(line))
			}
			return err
		})
}

// whoCanReport has a row for each subject that is allowed, and a line for each refusal with its reason.
type whoCanReport struct {
	rows     []*whoCanRow
	refusals []string
}

type whoCanRow struct {
	subject, binding, role string
	// variant is how the row's action differs from the question, if it does.
	variant string
	// limits are the exceptions and conditions.
	limits []string
}

func newWhoCanReport(review *v1.ResourceAccessReview) *whoCanReport {
	report, question := &whoCanReport{}, review.Spec.Action
	// The rows for all objects, by verb, subject and binding.
	unnamed := map[[3]string][]*whoCanRow{}
	for _, answer := range append([]v1.RelatedAccess{{Action: question, Allowances: review.Status.Allowances}}, review.Status.Related...) {
		action := answer.Action
		for _, a := range answer.Allowances {
			key, rows := [3]string{action.Verb, subjectText(a.Subject), a.Binding}, report.add(a, variantText(question, action))
			if action.Name == question.Name {
				unnamed[key] = rows
				continue
			}
			// An object that has an answer of its own is left out of the answer for all.
			for _, row := range unnamed[key] {
				row.limits = append(row.limits, fmt.Sprintf("other than %q", action.Name))
			}
		}
	}
	return report
}

// add returns the rows that an allowance gives.
func (r *whoCanReport) add(a v1.Allowance, variant string) (rows []*whoCanRow) {
	subject, binding, role := subjectText(a.Subject), cmp.Or(bindingText(a), "<always>"), cmp.Or(a.Role, "<none>")
	// An exception is explained once, however many rows have it.
	refuse := func(who, why string) {
		if line := fmt.Sprintf("Not %s%s: %s", who, parenthesized(variant), why); !slices.Contains(r.refusals, line) {
			r.refusals = append(r.refusals, line)
		}
	}
	var refused, allowed, others []string
	for _, e := range a.Exceptions {
		others = append(others, subjectText(e.Subject))
		if e.RefusedBy == "" {
			allowed = append(allowed, subjectText(e.Subject))
		} else {
			refused = append(refused, subjectText(e.Subject))
			refuse(subjectText(e.Subject), e.RefusedBy)
		}
	}
	if a.RefusedBy == "" {
		limits := append(conditionsText(a.OnlyWhen, a.RedactedBy), prefixedList("except ", others)...)
		rows = append(rows, &whoCanRow{subject, binding, role, variant, limits})
	} else {
		who := slices.Concat([]string{subject}, prefixedList("except ", allowed), []string{"despite " + binding})
		refuse(strings.Join(who, ", "), a.RefusedBy)
	}
	for _, e := range a.Exceptions {
		if e.RefusedBy != "" {
			continue
		}
		row := &whoCanRow{subjectText(e.Subject), binding, role, variant, []string{"as " + subject}}
		if e.Subject.Kind == rbacv1.GroupKind {
			row.limits = append([]string{"only if also " + subject}, prefixedList("except ", refused)...)
		}
		row.limits = append(row.limits, conditionsText(e.OnlyWhen, e.RedactedBy)...)
		rows = append(rows, row)
	}
	r.rows = append(r.rows, rows...)
	return rows
}

// table has the column LIMITS only if some row needs it.
func (r *whoCanReport) table() *metav1.Table {
	table := &metav1.Table{ColumnDefinitions: []metav1.TableColumnDefinition{{Name: "Subject"}, {Name: "Binding"}, {Name: "Role"}}}
	limited := false
	for _, row := range r.rows {
		limits := strings.TrimPrefix(strings.Join(append([]string{row.variant}, row.limits...), "; "), "; ")
		limited = limited || limits != ""
		table.Rows = append(table.Rows, metav1.TableRow{Cells: []any{row.subject, row.binding, row.role, cmp.Or(limits, "<none>")}})
	}
	if limited {
		table.ColumnDefinitions = append(table.ColumnDefinitions, metav1.TableColumnDefinition{Name: "Limits"})
	}
	return table
}

// variantText says how an action differs from the question.
func variantText(question, action v1.Action) string {
	var words []string
	if action.Name != question.Name {
		words = append(words, fmt.Sprintf("only %q", action.Name))
	}
	if action.Verb != question.Verb {
		words = append(words, "by "+action.Verb)
	}
	return strings.Join(words, " ")
}

// conditionsText words what an allowance or an exception is subject to.
func conditionsText(onlyWhen, redactedBy string) (limits []string) {
	if onlyWhen != "" {
		limits = append(limits, "only when "+onlyWhen)
	}
	if redactedBy != "" {
		limits = append(limits, redactedBy)
	}
	return limits
}

func prefixedList(prefix string, names []string) []string {
	if len(names) == 0 {
		return nil
	}
	return []string{prefix + strings.Join(names, ", ")}
}

func parenthesized(text string) string {
	if text == "" {
		return ""
	}
	return " (" + text + ")"
}
