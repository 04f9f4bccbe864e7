// Package output prints for people and for scripts. It trusts no text that it is
// given: nothing in a table or a message can act on a terminal.
package output

import (
	"bufio"
	"cmp"
	"encoding/csv"
	"encoding/json"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/gatehouse/gatehouse/internal/identity"
)

// Table prints a table as kubectl does, save that one very long cell pushes aside only its own row.
func Table(w io.Writer, table *metav1.Table, wide bool) error {
	const gap, widest = 3, 256
	rows, widths := make([][]string, len(table.Rows)+1), []int(nil)
	for i, column := range table.ColumnDefinitions {
		if !wide && column.Priority != 0 {
			continue
		}
		width := 0
		for at := range rows {
			cell := ""
			if at == 0 {
				cell = Line(strings.ToUpper(column.Name))
			} else if cells := table.Rows[at-1].Cells; i < len(cells) {
				cell = Line(fmt.Sprint(cells[i]))
			}
			rows[at] = append(rows[at], cell)
			if length := utf8.RuneCountInString(cell); length <= widest {
				width = max(width, length)
			}
		}
		widths = append(widths, width)
	}
	out := bufio.NewWriter(w)
	for _, row := range rows {
		for i, cell := range row {
			if i < len(row)-1 {
				cell += strings.Repeat(" ", max(widths[i]-utf8.RuneCountInString(cell), 0)+gap)
			}
			_, _ = out.WriteString(cell) // Flush reports it.
		}
		_ = out.WriteByte('\n')
	}
	return out.Flush()
}

// Rows prints plain rows as Table does, with a dash for an empty cell.
func Rows(w io.Writer, headings []string, rows [][]string) error {
	table := &metav1.Table{Rows: make([]metav1.TableRow, len(rows))}
	for _, name := range headings {
		table.ColumnDefinitions = append(table.ColumnDefinitions, metav1.TableColumnDefinition{Name: name})
	}
	for i, row := range rows {
		for _, cell := range row {
			table.Rows[i].Cells = append(table.Rows[i].Cells, cmp.Or(cell, "-"))
		}
	}
	return Table(w, table, true)
}

// CSV prints rows in which a spreadsheet takes no cell for a formula, and each row is one line.
func CSV(w io.Writer, rows ...[]string) error {
	out := csv.NewWriter(w)
	for _, row := range rows {
		cells := make([]string, len(row))
		for i, cell := range row {
			// Some spreadsheets begin a cell after a semicolon too.
			cells[i] = formula.ReplaceAllString(Line(cell), "$1'$2")
		}
		_ = out.Write(cells) // Error reports it.
	}
	out.Flush()
	return out.Error()
}

var formula = regexp.MustCompile(`(^|;)([\s"]*[=+@＝＋－＠-])`)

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
	ordinary := identity.CheckText(strings.TrimSpace(text)) == nil
	for _, r := range text {
		if unicode.IsGraphic(r) || ordinary && identity.IsJoiner(r) {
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
