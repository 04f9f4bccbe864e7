package identity

import "strconv"

// Printable quotes a client's text if a terminal would not show it as it is. kubectl prints a table's cells unchanged.
func Printable(text string) string {
	if text != "" && CheckText(text) != nil {
		return strconv.Quote(text)
	}
	return text
}
