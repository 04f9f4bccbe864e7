package shape

import (
	"encoding/json"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"
)

// sizeOf measures a decoded value.
func sizeOf(value any) Size {
	size := Size{Nodes: 1}
	add := func(child any) {
		of := sizeOf(child)
		size = Size{size.Bytes + of.Bytes, size.Nodes + of.Nodes, max(size.Depth, of.Depth+1)}
	}
	switch value := value.(type) {
	case string:
		size.Bytes = len(value)
	case []any:
		size.Depth = 1
		for _, child := range value {
			add(child)
		}
	case map[string]any:
		size.Depth = 1
		for key, child := range value {
			add(key)
			add(child)
		}
	}
	return size
}

func TestJSONIsMeasuredExactly(t *testing.T) {
	for text, want := range map[string]Size{
		`{"a":[1,22,null],"b":{}}`: {24, 8, 2},
		`["[,{\"",  "\\" ,true]`:   {22, 4, 1},
		`]]]][[`:                   {6, 2, 2},
	} {
		if got := OfJSON([]byte(text)); got != want {
			t.Errorf("%s: got %+v, want %+v", text, got, want)
		}
	}
}

func FuzzJSONIsNeverUnderrated(f *testing.F) {
	for _, seed := range []string{`{"a":[1,2,{"b":"\"]"}]}`, `[[[[]]]]`, `"\\"`, `-1e5`} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		got := OfJSON([]byte(text))
		var value any
		if json.Unmarshal([]byte(text), &value) != nil {
			return
		}
		if want := sizeOf(value); got.Nodes < want.Nodes || got.Depth < want.Depth {
			t.Errorf("got %+v, and it has %+v", got, want)
		}
	})
}

func FuzzYAMLIsNeverUnderrated(f *testing.F) {
	for _, seed := range []string{
		"a: &a [x]\nb: *a", "a: &a [*a]", "a: &a " + strings.Repeat("x", 1000) + "\nb: [" + strings.Repeat("*a,", 500) + "]",
		"a: &a [x,x,x,x,x,x,x,x]\nb: &b [*a,*a,*a,*a,*a,*a,*a,*a]\nc: &c [*b,*b,*b,*b,*b,*b,*b,*b]\nd: [*c,*c,*c,*c,*c,*c,*c,*c]",
		"- - - a\n- ? b\n-\t{c,d}", "a: &a {b: c}\nd: {<<: *a}", "[?a,?b]", "\xff\xfe-\x00 \x00a\x00\n\x00-\x00 \x00b\x00",
	} {
		f.Add(seed)
	}
	limit := Size{Bytes: 4000, Nodes: 1000, Depth: 20}
	f.Fuzz(func(t *testing.T, text string) {
		got, wellFormed := OfYAML([]byte(text), limit)
		aliases, most := MayHaveAliases([]byte(text)), 3*Indicators([]byte(text))+1
		if !aliases && got.Nodes > most {
			t.Errorf("it has %d nodes, and %d were foretold", got.Nodes, most)
		}
		var value any
		if !wellFormed || got.Check(limit) != nil || yaml.Unmarshal([]byte(text), &value) != nil {
			return
		}
		// A short word can stand for a longer one, as "n" does for the key "false", and each byte of !!binary for three.
		if want := sizeOf(value); max(got.Nodes, 1) < want.Nodes || got.Depth < want.Depth || 3*got.Bytes+32*got.Nodes < want.Bytes {
			t.Errorf("got %+v, and it has %+v", got, want)
		}
	})
}

func FuzzProtobufIsNeverUnderrated(f *testing.F) {
	pod := corev1.Pod{Spec: corev1.PodSpec{Containers: []corev1.Container{{Env: make([]corev1.EnvVar, 3)}, {}}}}
	encoded, _ := pod.Marshal()
	f.Add(encoded)
	f.Add([]byte("\x12\x08\x12\x00\x12\x00\x12\x00\x12\x00"))
	f.Add([]byte("\x92\x80\x80\x80\x80\x80\x80\x80\x80\x7e\x04\x12\x00\x12\x00"))
	f.Fuzz(func(t *testing.T, body []byte) {
		var pod corev1.Pod
		_ = pod.Unmarshal(body) // What it has made before an error counts too.
		made := len(pod.Spec.Containers) + len(pod.Spec.Volumes) + len(pod.OwnerReferences) + len(pod.Labels)
		for _, c := range pod.Spec.Containers {
			made += len(c.Env) + len(c.Args)
		}
		if got := OfProtobuf(append([]byte("k8s\x00"), body...)); got.Nodes < made {
			t.Errorf("got %+v, and %d were made", got, made)
		}
	})
}
