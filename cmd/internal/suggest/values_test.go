package suggest

import (
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
)

func valuesOf(text string) (values []string, _ error) {
	err := eachValue(iotest.HalfReader(strings.NewReader(text)), func(value []byte) {
		values = append(values, strings.Join(strings.Fields(string(value)), ""))
	})
	return values, err
}

func TestValuesAreFoundInLinesSpreadOverLinesAndInArrays(t *testing.T) {
	a, b := `{"a":["]"]}`, `{"b":{}}`
	for text, want := range map[string][]string{
		a + "\r\n\r\n" + b:                                    {a, b},
		"{\n  \"b\": {\n  }\n}\n" + a:                         {b, a},
		"  {\n    \"b\": {\n    }\n  }\n" + a:                 {b, a},
		"[" + a + "," + b + "]\n[\n  " + a + "\n]" + b + "\n": {a, b, a, b},
		"[INFO] started\n{\"cut\n" + a:                        {"[INFO]started", `{"cut`, a},
	} {
		if got, err := valuesOf(text); err != nil || !slices.Equal(got, want) {
			t.Errorf("%q: got %q, %v", text, got, err)
		}
	}
	if _, err := valuesOf("[" + a + "," + b); err == nil || !strings.Contains(err.Error(), "cut short") {
		t.Errorf("half an array got %v", err)
	}
}

type zeros struct{}

func (zeros) Read(p []byte) (int, error) { return len(p), nil }

func TestAnEndlessLineIsRefused(t *testing.T) {
	if err := eachValue(zeros{}, nil); !errors.Is(err, errTooLong) {
		t.Errorf("got %v", err)
	}
}

func FuzzAnArrayGivesItsElements(f *testing.F) {
	f.Add(`{"a":"]"}`)
	f.Add("{\n\"a\":[[1],2]\n}")
	f.Fuzz(func(t *testing.T, text string) {
		_, _ = valuesOf(text)
		if !json.Valid([]byte(text)) {
			return
		}
		want := []string{`{"a":1}`, strings.Join(strings.Fields(text), ""), "end"}
		if got, err := valuesOf(`[{"a":1},` + text + "]end"); err != nil || !slices.Equal(got, want) {
			t.Errorf("got %q, %v", got, err)
		}
	})
}
