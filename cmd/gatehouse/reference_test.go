package main

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

const referenceHead = `# Commands

<!-- Generated from the commands. To rewrite it, run: go test ./cmd/gatehouse -run TestTheCommandReference -update -->

This is what ` + "`gatehouse COMMAND --help`" + ` prints. [Using the command line](cli.md) has what all commands have in common.

`

// sharedFlags are left out where they have their usual meaning, which cli.md gives.
func sharedFlags() map[string]string {
	return map[string]string{
		"kubeconfig": "the kubeconfig FILE (default $KUBECONFIG, else ~/.kube/config)",
		"context":    "any of the gateway's contexts (default the current one)",
	}
}

func TestTheCommandReferenceIsCurrent(t *testing.T) {
	const file = "../../docs/reference/commands.md"
	var index, sections strings.Builder
	index.WriteString(referenceHead + "| Command | What it does |\n|---|---|\n")
	for _, cmd := range leavesOf(rootCommand()) {
		name := strings.TrimPrefix(cmd.CommandPath(), "gatehouse ")
		fmt.Fprintf(&index, "| [`%s`](#%s) | %s |\n", name, strings.ReplaceAll(name, " ", "-"), cmd.Short)
		fmt.Fprintf(&sections, "\n## %s\n\n    %s\n\n%s\n%s", name, cmd.UseLine(), cmp.Or(cmd.Long, cmd.Short+"."), flagTable(cmd))
	}
	want := index.String() + sections.String()
	if *update {
		if err := os.WriteFile(file, []byte(want), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	if got, err := os.ReadFile(file); err != nil || string(got) != want {
		t.Errorf("%s is out of date (%v); run this test with -update.", file, err)
	}
}

func leavesOf(cmd *cobra.Command) (leaves []*cobra.Command) {
	if cmd.Name() == "completion" {
		cmd.Use = "completion bash|zsh|fish|powershell"
		cmd.Long = "Print a completion script. With a shell's name, --help says where to put it."
		return []*cobra.Command{cmd}
	}
	if !cmd.HasSubCommands() {
		return []*cobra.Command{cmd}
	}
	for _, below := range cmd.Commands() {
		leaves = append(leaves, leavesOf(below)...)
	}
	return leaves
}

func flagTable(cmd *cobra.Command) string {
	var rows strings.Builder
	cmd.LocalFlags().VisitAll(func(flag *pflag.Flag) {
		value, usage := pflag.UnquoteUsage(flag)
		if flag.Hidden || usage == sharedFlags()[flag.Name] {
			return
		}
		name := strings.TrimSpace("--" + flag.Name + " " + value)
		if flag.Shorthand != "" {
			name = "-" + flag.Shorthand + ", " + name
		}
		if !slices.Contains([]string{"", "false", "0", "0s", "[]"}, flag.DefValue) {
			usage += " (default " + flag.DefValue + ")"
		}
		escape := strings.NewReplacer("|", `\|`, "*", `\*`, "~", `\~`, "$", `\$`).Replace
		fmt.Fprintf(&rows, "| `%s` | %s |\n", strings.ReplaceAll(name, "|", `\|`), escape(usage))
	})
	if rows.Len() == 0 {
		return ""
	}
	return "\n| Flag | Meaning |\n|---|---|\n" + rows.String()
}
