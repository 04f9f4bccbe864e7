package main

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/url"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/gatehouse/gatehouse/cmd/internal/client"
	"github.com/gatehouse/gatehouse/cmd/internal/output"
	"github.com/gatehouse/gatehouse/internal/auditchain"
	"github.com/gatehouse/gatehouse/internal/files/atomicfile"
	"github.com/gatehouse/gatehouse/internal/pki"
)

func auditExportCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "export FILE", Short: "Write the history's events with their signed checkpoints, for `audit verify`", Args: arguments(1),
		Long: "Write the history's audit.k8s.io/v1 events with their signed checkpoints, one a line; - is stdout.\n" +
			"A period is widened to the checkpoints around it. An existing file is never replaced.",
	}
	period := periodFlags(cmd, true)
	return withClient(cmd, func(gateway *client.Client, args []string) error {
		query := url.Values{}
		if err := withPeriod(query, period); err != nil {
			return err
		}
		var events int64
		export := func(to io.Writer) (err error) {
			buffered := bufio.NewWriter(to)
			events, err = gateway.ExportHistory(cmd.Context(), query, buffered, progressOf(cmd))
			return errors.Join(err, buffered.Flush())
		}
		var err error
		if args[0] == "-" {
			err = export(cmd.OutOrStdout())
		} else if _, absent := os.Lstat(args[0]); absent == nil {
			err = fmt.Errorf("%s exists, and an export replaces no file; choose another name", args[0])
		} else {
			err = atomicfile.Stream(args[0], false, export)
		}
		if err == nil {
			remark(cmd, "Exported %d events. Keep the file away from the gateway: "+
				"`audit verify --against` compares later exports with it.", events)
		}
		return err
	})
}

func auditVerifyCommand() *cobra.Command {
	var caFiles, earlier []string
	cmd := &cobra.Command{
		Use: "verify FILE --ca-file FILE", Short: "Check that an export has not been changed, without a gateway", Args: arguments(1),
	}
	cmd.Flags().StringArrayVar(&caFiles, "ca-file", nil, "a `FILE` with the gateway's CA, DIR/pki/ca.crt; repeat it for more")
	cmd.Flags().StringArrayVar(&earlier, "against", nil,
		"an earlier export, or just its checkpoints, in a `FILE` that this one must agree with")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if len(caFiles) == 0 {
			return fmt.Errorf("usage: %s", cmd.UseLine())
		}
		var verifier auditchain.Verifier
		for _, file := range caFiles {
			cas, err := pki.ReadCertificates(file)
			if err != nil {
				return err
			}
			verifier.CAs = append(verifier.CAs, cas...)
		}
		for _, file := range earlier {
			kept, err := readFrom(cmd, file, auditchain.ReadCheckpoints)
			if err != nil {
				return err
			}
			verifier.Kept = append(verifier.Kept, kept...)
		}
		summary, err := readFrom(cmd, args[0], verifier.Verify)
		if err != nil {
			return fmt.Errorf("the export does not verify: %w", err)
		}
		return emit(cmd, []byte(output.Lines(describeExport(&verifier, summary))))
	}
	return cmd
}

// readFrom takes - for stdin, and names the file in an error.
func readFrom[T any](cmd *cobra.Command, path string, read func(io.Reader) (T, error)) (result T, _ error) {
	if path == "-" {
		return read(cmd.InOrStdin())
	}
	file, err := os.Open(path)
	if err != nil {
		return result, err
	}
	defer func() { _ = file.Close() }()
	if result, err = read(file); err != nil {
		err = fmt.Errorf("%s: %w", path, err)
	}
	return result, err
}

func describeExport(verifier *auditchain.Verifier, s *auditchain.Summary) string {
	var text strings.Builder
	fmt.Fprintf(&text, "The chain verifies: %d events in %d segments, exported at %s.\n", s.Events, len(s.Ends), formatTime(s.Export.Time))
	if len(s.Ends) > 0 {
		fmt.Fprintf(&text, "The history begins at %s, with segment %d, and ends with segment %d.\n",
			formatTime(s.Begins), s.Ends[0].Segment, s.Ends[len(s.Ends)-1].Segment)
		fmt.Fprintf(&text, "The file has its events from %s to %s.\n",
			formatTime(cmp.Or(s.Export.Since, s.Begins)), formatTime(cmp.Or(s.Export.Until, s.Export.Time)))
	}
	for i, end := range s.Ends {
		if end.Time.Add(2 * time.Minute).Before(s.Export.Since) {
			continue
		}
		if end.Dropped+end.Unauthenticated > 0 {
			fmt.Fprintf(&text, "Segment %d, of the replica %s, never got %d events of users, and %d of unauthenticated callers.\n",
				end.Segment, end.Replica, end.Dropped, end.Unauthenticated)
		}
		// A replica that runs signs at least once a minute.
		wasOpen := s.Export.Time.Sub(end.Time) < 2*time.Minute &&
			!slices.ContainsFunc(s.Ends[i+1:], func(later auditchain.Statement) bool { return later.Replica == end.Replica })
		switch {
		case end.Closed, verifier.StopsAtUntil(end):
		case wasOpen:
			fmt.Fprintf(&text, "Segment %d, of the replica %s, was still open.\n", end.Segment, end.Replica)
		default:
			fmt.Fprintf(&text, "Segment %d was never closed: the replica %s was killed, or lost the database, after %s. "+
				"The events that it had not yet written are lost.\n", end.Segment, end.Replica, formatTime(end.Time))
		}
	}
	if verifier.Kept != nil {
		fmt.Fprintf(&text, "It agrees with %d of the %d kept checkpoints; any others lie outside it.\n", s.Compared, len(verifier.Kept))
	} else {
		text.WriteString("Events that were cut off the database's end show only against an earlier export; give one with --against.\n")
	}
	return text.String()
}
