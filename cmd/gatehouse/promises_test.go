package main

import (
	"flag"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

func TestPromisedCommandsAndFlags(t *testing.T) {
	// A default that came from this machine's environment would show as a change.
	t.Setenv("HOME", t.TempDir())
	t.Setenv("KUBECONFIG", t.TempDir())
	checkPromises(t, "testdata/promises/commands.txt", describeCommand(rootCommand()))
}

// describeCommand returns a line for the command, for each of its aliases and flags, and for those of the commands below it.
func describeCommand(cmd *cobra.Command) []string {
	path := cmd.CommandPath()
	lines := []string{path}
	for _, alias := range cmd.Aliases {
		lines = append(lines, path+": alias "+alias)
	}
	describeFlag := func(flag *pflag.Flag) {
		name := path + " --" + flag.Name
		lines = append(lines, fmt.Sprintf("%s: %s, default %q", name, flag.Value.Type(), flag.DefValue))
		if flag.Shorthand != "" {
			lines = append(lines, name+": shorthand -"+flag.Shorthand)
		}
		if choice, ok := flag.Value.(*choice); ok {
			for _, word := range choice.among {
				lines = append(lines, name+": takes "+word)
			}
		}
	}
	cmd.LocalFlags().VisitAll(describeFlag)
	cmd.InheritedFlags().VisitAll(describeFlag)
	for _, below := range cmd.Commands() {
		lines = append(lines, describeCommand(below)...)
	}
	return lines
}

var update = flag.Bool("update", false, "add new promises to the lists in testdata; none is ever removed")

// checkPromises fails if a line of the file is not among those offered, or if one that is offered is not in the file.
// With -update it adds the latter to the file. The tests of server have a copy, since test files cannot be imported.
func checkPromises(t *testing.T, file string, offered []string) {
	t.Helper()
	text, err := os.ReadFile(file)
	if err != nil {
		t.Fatal(err)
	}
	promised := strings.FieldsFunc(string(text), func(r rune) bool { return r == '\n' || r == '\r' })
	broken, added := without(promised, offered), without(offered, promised)

	if len(broken) > 0 {
		t.Errorf("These promises of %s are gone or have changed:\n\t%s\n"+
			"Users' programs, scripts and files depend on them, so they are kept for good. "+
			"Put them back, and add the new form beside them.",
			file, strings.Join(broken, "\n\t"))
	}
	if len(added) > 0 && (!*update || len(broken) > 0) {
		t.Errorf("These are not in %s yet:\n\t%s\n"+
			"If they are to be kept for good, run this test with -update, which adds them once no promise is broken.",
			file, strings.Join(added, "\n\t"))
	}
	if t.Failed() {
		return
	}

	sorted := without(offered, nil)
	if *update {
		if err := os.WriteFile(file, []byte(strings.Join(sorted, "\n")+"\n"), 0o644); err != nil {
			t.Fatal(err)
		}
	} else if !slices.Equal(promised, sorted) {
		t.Errorf("%s is out of order or repeats a line; run this test with -update.", file)
	}
}

// without returns the lines that are not among the others, sorted and once each.
func without(lines, others []string) []string {
	rest := map[string]bool{}
	for _, line := range lines {
		rest[line] = true
	}
	for _, line := range others {
		delete(rest, line)
	}
	return slices.Sorted(maps.Keys(rest))
}
