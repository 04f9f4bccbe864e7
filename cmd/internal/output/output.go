// Package output prints for people and for scripts. It trusts no text that it is
// given: nothing in a table or a message can act on a terminal.
package output

import (
	"encoding/json"
	"fmt"
	"io"
	"strconv"
	"strings"
	"text/tabwriter"
	"unicode"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"
)

// Table prints a table as kubectl does.
func Table(w io.Writer, table *metav1.Table, wide bool) error {
	columns := tabwriter.NewWriter(w, 0, 0, 3, ' ', 0)
	line := func(cell func(int) string) {
		var cells []string
		for i, column := range table.ColumnDefinitions {
			if wide || column.Priority == 0 {
				cells = append(cells, Line(cell(i)))
			}
		}
		_, _ = fmt.Fprintln(columns, strings.Join(cells, "\t")) // Flush reports it.
	}
	line(func(i int) string { return strings.ToUpper(table.ColumnDefinitions[i].Name) })
	for _, row := range table.Rows {
		line(func(i int) string {
			if i >= len(row.Cells) {
				return ""
			}
			return fmt.Sprint(row.Cells[i])
		})
	}
	return columns.Flush()
}

// Data prints a value as "json" or "yaml".
func Data[T any](w io.Writer, format string, value T) error {
	data, err := json.MarshalIndent(value, "", "  ")
	data = append(data, '\n')
	if err == nil && format == "yaml" {
		data, err = yaml.JSONToYAML(data)
	}
	if err == nil {
		_, err = w.Write(data)
	}
	return err
}

// Line spells out the characters of text that are not printable.
func Line(text string) string {
	var out strings.Builder
	for _, r := range text {
		if unicode.IsGraphic(r) {
			out.WriteRune(r)
		} else {
			out.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return out.String()
}

// Lines is Line, but keeps line breaks.
func Lines(text string) string {
	lines := strings.Split(text, "\n")
	for i, line := range lines {
		lines[i] = Line(line)
	}
	return strings.Join(lines, "\n")
}

// ShellWord quotes text for a command that the user may paste.
func ShellWord(text string) string {
	special := func(r rune) bool {
		return !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("/._-:@+=,", r)
	}
	if text != "" && !strings.ContainsFunc(text, special) {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}
