package main

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/cmd/internal/client"
	"github.com/gatehouse/gatehouse/cmd/internal/output"
	"github.com/gatehouse/gatehouse/cmd/internal/playback"
	"github.com/gatehouse/gatehouse/internal/files/atomicfile"
)

func recordingsCommand() *cobra.Command {
	cmd := userListCommand("recordings", client.Recordings)
	cmd.Use, cmd.Short = "recordings", "List recorded sessions, the newest first"
	return cmd
}

func playCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "play NAME",
		Short: "Replay a recorded session",
		Long: "Replay a recorded session in the terminal. Only text, colours and cursor movement get through.\n" +
			"Into a pipe or a file, or with --text, it prints the text alone, at once.",
		Args: arguments(1),
	}
	pace := playback.Pace{MaxPause: 2 * time.Second}
	cmd.Flags().Float64Var(&pace.Speed, "speed", 1, "how many times as fast")
	cmd.Flags().Var(durationFlag{&pace.MaxPause}, "max-pause", "shorten longer pauses to this (default 2s)")
	text := cmd.Flags().Bool("text", false, "print the text alone, with whatever was overwritten or cleared")
	input := cmd.Flags().Bool("input", false, "print what was typed instead, if that was recorded")
	return withClient(cmd, func(gateway *client.Client, args []string) error {
		if !(pace.Speed >= 0.01 && pace.Speed <= 1000) { // This refuses NaN too.
			return errors.New("--speed must be between 0.01 and 1000")
		}
		recording, err := gateway.Recording(cmd.Context(), args[0])
		if err != nil {
			return err
		}
		if *input && !recording.Status.Input {
			return fmt.Errorf("what was typed in the session %q was not recorded", args[0])
		}
		// All of it first, since playing takes longer than a request may.
		var whole bytes.Buffer
		if err := gateway.Cast(cmd.Context(), args[0], &whole); err != nil {
			return err
		}
		cast, err := playback.Open(&whole)
		if err != nil {
			return err
		}
		remarkOnStart(cmd, recording, cast)
		defer remarkOnEnd(cmd, recording)
		out := cmd.OutOrStdout()
		switch file, ok := out.(*os.File); {
		case *input:
			return cast.WriteInput(out)
		case *text || !ok || !term.IsTerminal(int(file.Fd())):
			return cast.WriteText(out)
		}
		return cast.Play(cmd.Context(), out, pace)
	})
}

func remarkOnStart(cmd *cobra.Command, recording *v1.Recording, cast *playback.Cast) {
	remark(cmd, "%s, at %s", output.Line(cast.Title), formatTime(recording.CreationTimestamp.Time))
	if cast.Command != "" {
		remark(cmd, "Command: %s", output.Line(cast.Command))
	}
}

func remarkOnEnd(cmd *cobra.Command, recording *v1.Recording) {
	if status := recording.Status; status.Incomplete != "" {
		remark(cmd, "Warning: the recording is incomplete: %s.", output.Line(status.Incomplete))
	} else if status.EndedAt.IsZero() {
		remark(cmd, "The session is still open.")
	}
}

func saveCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "save NAME FILE",
		Short: "Save a recorded session as an asciicast",
		Long:  "Save a recorded session as an asciicast v2, in a new file that only you can read, or with - to standard output.",
		Args:  arguments(2),
	}
	return withClient(cmd, func(gateway *client.Client, args []string) error {
		name, file := args[0], args[1]
		recording, err := gateway.Recording(cmd.Context(), name)
		if err != nil {
			return err
		}
		fetch := func(to io.Writer) error { return gateway.Cast(cmd.Context(), name, to) }
		if file == "-" {
			err = fetch(cmd.OutOrStdout())
		} else if err = atomicfile.Stream(file, false, fetch); errors.Is(err, fs.ErrExist) {
			return fmt.Errorf("%s exists; choose another name, or remove it", file)
		} else if err == nil {
			remark(cmd, "Saved %s.", file)
		}
		if err == nil {
			remarkOnEnd(cmd, recording)
		}
		return err
	})
}
