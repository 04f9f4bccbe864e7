package writes

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/pmezard/go-difflib/difflib"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"github.com/gatehouse/gatehouse/internal/identity"
)

const (
	// maxDiffBytes fits into one value of the store. A diff is never cut short, or padding could hide a change.
	maxDiffBytes = 1 << 20
	// maxDeletedLines is how much is shown of an object that goes as a whole.
	maxDeletedLines = 500
	// maxComparedLines bounds the search for matching lines, which takes time by the square. Longer changes are shown as replacements.
	maxComparedLines = 1000
	contextLines     = 3
)

// describe returns a change as a unified diff of YAML, without any secret's value.
func (c *change) describe() (string, error) {
	before, after := forApprovers(c.before), forApprovers(c.after)
	if object := cmp.Or(c.before, c.after); object.GetKind() == "Secret" && object.GetAPIVersion() == "v1" {
		hideValues(before, after)
	}
	removed, beforeErr := linesOf(before)
	added, afterErr := linesOf(after)
	if err := errors.Join(beforeErr, afterErr); err != nil {
		return "", err
	}
	var text strings.Builder
	if c.deletion != nil {
		c.deletion.TypeMeta, c.deletion.Preconditions = metav1.TypeMeta{}, nil
		options, _ := json.Marshal(c.deletion) // Plain fields cannot fail.
		fmt.Fprintf(&text, "Deletes the object, with the options %s\n", options)
		removed = abridged(removed)
	}
	writeDiff(&text, removed, added)
	if text.Len() > maxDiffBytes {
		return "", apierrors.NewRequestEntityTooLargeError("this write needs approval, and its diff is longer than the 1 MiB " +
			"that can be shown; split it up, or ask for a grant")
	}
	return cmp.Or(text.String(), "The dry run changes nothing, save perhaps metadata.managedFields.\n"), nil
}

// forApprovers returns a copy without what the API server keeps for itself, or nil.
func forApprovers(object *unstructured.Unstructured) *unstructured.Unstructured {
	if object == nil {
		return nil
	}
	object = object.DeepCopy()
	for _, field := range []string{"managedFields", "resourceVersion", "generation", "uid", "creationTimestamp"} {
		unstructured.RemoveNestedField(object.Object, "metadata", field)
	}
	return object
}

// hideValues says of each of a secret's values only whether it changes. Tools copy values into annotations, so those go too.
func hideValues(before, after *unstructured.Unstructured) {
	for _, path := range [][]string{{"data"}, {"stringData"}, {"metadata", "annotations"}} {
		var old map[string]string
		for _, object := range []*unstructured.Unstructured{before, after} {
			if object == nil {
				continue
			}
			values, _, _ := unstructured.NestedStringMap(object.Object, path...)
			unstructured.RemoveNestedField(object.Object, path...)
			for key, value := range values {
				shown := "(hidden)"
				if path[0] == "metadata" && key == corev1.ServiceAccountNameKey {
					shown = value // It says whose token the cluster would put in.
				} else if was, had := old[key]; had && was != value {
					shown = "(hidden, changed)"
				}
				_ = unstructured.SetNestedField(object.Object, shown, append(path, key)...) // The path has just been cleared.
			}
			old = values
		}
	}
}

func linesOf(object *unstructured.Unstructured) ([]string, error) {
	if object == nil {
		return nil, nil
	}
	text, err := yaml.Marshal(object.Object)
	return slices.Collect(strings.Lines(string(text))), err
}

func abridged(lines []string) []string {
	shown := make([]string, min(len(lines), maxDeletedLines))
	for i := range shown {
		shown[i] = identity.Excerpt(strings.TrimSuffix(lines[i], "\n"), 1000) + "\n"
	}
	if len(lines) > len(shown) {
		shown = append(shown, fmt.Sprintf("(and %d lines more)\n", len(lines)-len(shown)))
	}
	return shown
}

// writeDiff also keeps the lines that say where in the object each change is: those of its parents.
func writeDiff(to *strings.Builder, a, b []string) {
	steps := compare(a, b)
	for i, step := range steps {
		if step.Tag != 'e' {
			writeLines(to, "-", a[step.I1:step.I2])
			writeLines(to, "+", b[step.J1:step.J2])
			continue
		}
		same := a[step.I1:step.I2]
		keep := make([]bool, len(same))
		for at := range same {
			keep[at] = i > 0 && at < contextLines || i < len(steps)-1 && at >= len(same)-contextLines
		}
		for at, depth := len(same)-1, math.MaxInt; at >= 0 && i < len(steps)-1; at-- {
			if indent := len(same[at]) - len(strings.TrimLeft(same[at], " ")); indent < depth {
				keep[at], depth = true, indent
			}
		}
		for at := range same {
			if keep[at] {
				writeLines(to, " ", same[at:at+1])
			} else if len(steps) > 1 && (at == 0 || keep[at-1]) {
				to.WriteString("...\n")
			}
		}
	}
}

// compare leaves out the common beginning and end first, so that a small change of a large object is cheap.
func compare(a, b []string) []difflib.OpCode {
	head, tail := 0, 0
	for head < min(len(a), len(b)) && a[head] == b[head] {
		head++
	}
	for head+tail < min(len(a), len(b)) && a[len(a)-1-tail] == b[len(b)-1-tail] {
		tail++
	}
	endA, endB := len(a)-tail, len(b)-tail
	middle := []difflib.OpCode{{Tag: 'r', I2: endA - head, J2: endB - head}}
	if max(endA, endB)-head <= maxComparedLines {
		middle = difflib.NewMatcher(a[head:endA], b[head:endB]).GetOpCodes()
	}
	steps := []difflib.OpCode{{Tag: 'e', I2: head, J2: head}}
	for _, s := range middle {
		steps = append(steps, difflib.OpCode{Tag: s.Tag, I1: head + s.I1, I2: head + s.I2, J1: head + s.J1, J2: head + s.J2})
	}
	steps = append(steps, difflib.OpCode{Tag: 'e', I1: endA, I2: len(a), J1: endB, J2: len(b)})
	return slices.DeleteFunc(steps, func(s difflib.OpCode) bool { return s.I1 == s.I2 && s.J1 == s.J2 })
}

func writeLines(to *strings.Builder, sign string, lines []string) {
	for _, line := range lines {
		to.WriteString(sign + identity.Redact(line)) // Only now, or a change of a token would not show.
	}
}
