// Gatehouse is an authenticating gateway in front of Kubernetes API servers, and the
// commands that manage it.
//
// This package is flags and output only. Results go to stdout and remarks to stderr,
// and any failure exits with 1. `agent run` exits as its command does.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/gatehouse/gatehouse/cmd/internal/output"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/pki/sshkey"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	// After the first signal, a second one ends the program at once.
	context.AfterFunc(ctx, stop)
	err := invokedAs(os.Args).ExecuteContext(ctx)
	if code, ok := errors.AsType[exitCode](err); ok {
		os.Exit(int(code))
	} else if err != nil {
		message := strings.ReplaceAll(strings.TrimSpace(err.Error()), "\t", "  ")
		if slices.ContainsFunc(os.Args, sshkey.LooksPrivate) {
			message = "an argument is a private key, and is not repeated here; give the name of a file"
		}
		fmt.Fprintln(os.Stderr, "gatehouse:", output.Lines(identity.Redact(message)))
		os.Exit(1)
	}
}

// exitCode ends the program without a message.
type exitCode int

func (c exitCode) Error() string { return fmt.Sprint("exit code ", int(c)) }

// invokedAs follows the names under which kubectl runs a plugin, and asks it for completions.
func invokedAs(args []string) *cobra.Command {
	root := rootCommand()
	switch strings.TrimSuffix(filepath.Base(args[0]), ".exe") {
	case "kubectl-gatehouse":
		root.Annotations = map[string]string{cobra.CommandDisplayNameAnnotation: "kubectl gatehouse"}
	case "kubectl_complete-gatehouse":
		root.SetArgs(append([]string{cobra.ShellCompRequestCmd}, args[1:]...))
	}
	return root
}

func rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:           "gatehouse",
		Short:         "An authenticating gateway in front of Kubernetes API servers",
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		// The flag may be right for the command that was meant.
		if words := cmd.Flags().Args(); cmd.HasSubCommands() && len(words) > 0 {
			return unknownCommand(cmd, words[0])
		}
		return fmt.Errorf("%w; see `%s --help`", err, cmd.CommandPath())
	})
	// As with kubectl, an alias or a script may give these to every command. Those that use them have their own.
	for _, name := range []string{"kubeconfig", "context"} {
		root.PersistentFlags().String(name, "", "has no effect on this command")
		root.PersistentFlags().Lookup(name).Hidden = true
	}
	root.AddCommand(serveCommand(), connectorCommand(), configCommand(), adminCommand(), userCommand(), tokenCommand(), certCommand(),
		sessionCommand(), whyCommand(), whoCanCommand(), policyCommand(), clusterCommand(), doctorCommand(), pkiCommand(),
		nodeTokenCommand(), sshKeyCommand(), loginCommand(), logoutCommand(), credentialCommand(), fingerprintCommand(),
		grantCommand(), approvalCommand(), passkeyCommand(), agentCommand(), auditCommand(), accessCommand(),
		consoleCommand(), backupCommand(), restoreCommand(), storeCommand(), versionCommand())
	// cobra's own would take an unknown shell without an error.
	root.InitDefaultCompletionCmd()
	if completion, _, err := root.Find([]string{"completion"}); err == nil {
		completion.RunE = group("", "").RunE
	}
	return root
}

// group is a command that only holds others. Unlike cobra's default, it fails on
// an unknown one.
func group(use, short string, commands ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{
		Use: use, Short: short,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) > 0 {
				return unknownCommand(cmd, args[0])
			}
			return cmd.Help()
		},
	}
	cmd.AddCommand(commands...)
	return cmd
}

func unknownCommand(group *cobra.Command, word string) error {
	return fmt.Errorf("unknown command %q; see `%s --help`", word, group.CommandPath())
}

// arguments demands exactly n, and otherwise shows how the command is used.
func arguments(n int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) != n {
			return fmt.Errorf("usage: %s", cmd.UseLine())
		}
		return nil
	}
}

// remark tells the user something that is not the command's result.
func remark(cmd *cobra.Command, format string, args ...any) {
	cmd.PrintErrln(output.Lines(fmt.Sprintf(format, args...)))
}

// emit prints the command's result.
func emit(cmd *cobra.Command, result []byte) error {
	_, err := cmd.OutOrStdout().Write(result)
	return err
}
