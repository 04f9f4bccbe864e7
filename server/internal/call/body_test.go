package call

import (
	"bytes"
	"encoding/json"
	"fmt"
	"runtime"
	"strings"
	"testing"
	"testing/iotest"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/yaml"

	"github.com/gatehouse/gatehouse/internal/files/shape"
)

func TestABodyIsRefusedByItsBytesNodesAndDepthInEveryEncoding(t *testing.T) {
	limit := BodyLimit{What: "a test", Size: shape.Size{Bytes: 4 << 10, Nodes: 100, Depth: 5}}
	for _, c := range []struct{ contentType, body, want string }{
		{"application/json", `{"a":"` + strings.Repeat("[,", 2000) + `"}`, ""},
		{"application/yaml", "a: |\n  " + strings.Repeat("x,", 300), ""},
		{"application/yaml", "a: [", ""},
		{"", `"` + strings.Repeat("x", 4<<10) + `"`, "larger than 4 KiB"},
		{"application/merge-patch+json", "[" + strings.Repeat("1,", 100) + "1]", "more than 100 keys and values"},
		{"application/json", "[[[[[[]]]]]]", "more than 5 levels"},
		{"Application/YAML ; x=protobuf", "- - - - - - a", "more than 5 levels"},
		{"application/apply-patch+yaml", strings.Repeat("- a\n", 101), "more than 100 keys and values"},
		{"application/yaml", strings.Repeat("- a\n", 401), "send JSON"},
		{"application/yaml", "a: &a " + strings.Repeat("x", 1000) + "\nb: [*a,*a,*a,*a]", "larger than 4 KiB"},
		{"application/yaml", "a: &a [*a]", "more than 5 levels"},
		{"application/yaml", "a: &a [*a", "not well-formed"},
		{"application/vnd.kubernetes.protobuf", "k8s\x00" + strings.Repeat("\x12\x00", 101), "more than 100 keys and values"},
	} {
		for _, length := range []int64{-1, int64(len(c.body))} {
			body, err := limit.Read(t.Context(), iotest.HalfReader(strings.NewReader(c.body)), length)
			if err == nil {
				err = limit.Check(t.Context(), body, c.contentType)
			}
			if c.want == "" && (err != nil || string(body) != c.body) || !strings.Contains(fmt.Sprint(err), c.want) ||
				err != nil && !IsPastLimit(err) && !apierrors.IsBadRequest(err) {
				t.Errorf("%s %.30q: got %v, want %q", c.contentType, c.body, err, c.want)
			}
		}
	}
}

func heapAfter(work func() any) int {
	var before, after runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&before)
	kept := work()
	runtime.GC()
	runtime.ReadMemStats(&after)
	runtime.KeepAlive(kept)
	return int(after.HeapAlloc) - int(before.HeapAlloc)
}

func TestDecodedJSONAndYAMLTakeNoMoreThanIsCounted(t *testing.T) {
	for _, item := range []string{`{}`, `{"a":1}`, `{"a":{"a":{"a":{"a":1}}}}`, `[]`, `"a"`, `1`} {
		text := append(append([]byte("["), bytes.Repeat([]byte(item+","), 2000)...), "1]"...)
		size := shape.OfJSON(text)
		for format, decode := range map[int]func([]byte, any) error{
			perJSONNode: json.Unmarshal,
			perYAMLNode: func(text []byte, into any) error { return yaml.Unmarshal(text, into) },
		} {
			took := heapAfter(func() (value any) {
				decode(text, &value)
				return value
			})
			if counted := size.Bytes*perDecodedByte + size.Nodes*format; took > counted {
				t.Errorf("a list of %s took %d bytes, and counts for %d", item, took, counted)
			}
		}
	}
}
