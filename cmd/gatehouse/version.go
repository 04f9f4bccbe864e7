package main

import (
	"cmp"
	"fmt"
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"

	"github.com/gatehouse/gatehouse/cmd/internal/output"
)

// The linker sets these for archives and images, which are built without the repository.
var version, commit string //nolint:gochecknoglobals // The linker can set nothing else.

// build is what is recorded of this binary.
type build struct {
	Version  string `json:"version"`
	Commit   string `json:"commit,omitempty"`
	Go       string `json:"go"`
	Platform string `json:"platform"`
}

func thisBuild() build {
	b := build{Version: "(devel)", Go: runtime.Version(), Platform: runtime.GOOS + "/" + runtime.GOARCH}
	if info, ok := debug.ReadBuildInfo(); ok {
		b.Version = cmp.Or(info.Main.Version, b.Version)
		for _, setting := range info.Settings {
			if setting.Key == "vcs.revision" {
				b.Commit = setting.Value
			}
		}
	}
	b.Version, b.Commit = cmp.Or(version, b.Version), cmp.Or(commit, b.Commit)
	return b
}

func versionCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "version", Short: "Print this binary's version", Args: arguments(0)}
	format := addChoice(cmd, "output", "o", "the format", "text", "json", "yaml")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		b := thisBuild()
		if format.value != "text" {
			return output.Data(cmd.OutOrStdout(), format.value, b)
		}
		return emit(cmd, fmt.Appendf(nil, "gatehouse %s (%s, %s)\n", b.Version, b.Go, b.Platform))
	}
	return cmd
}
