// Package timespan reads lengths of time, and moments, as people write them. It trusts no
// input, returns only positive lengths, and refuses a moment that has two meanings.
package timespan

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"
)

const day = 24 * time.Hour

// Parse reads Go's durations, such as 90m or 1h30m, and whole days, such as 30d.
func Parse(text string) (time.Duration, error) {
	span, err := time.ParseDuration(text)
	if count, ok := strings.CutSuffix(text, "d"); ok {
		var days int64
		days, err = strconv.ParseInt(count, 10, 64)
		if days > 0 && days <= math.MaxInt64/int64(day) {
			span = time.Duration(days) * day
		}
	}
	if err != nil || span <= 0 {
		return 0, fmt.Errorf("%q is not a positive length of time with a unit, such as 30s, 90m, 12h or 30d", text)
	}
	return span, nil
}

// Span is a length of time in a file. It stays text until validation, which can name its key.
type Span string

// Duration returns the length of a validated span.
func (s Span) Duration() time.Duration {
	d, _ := Parse(string(s))
	return d
}
