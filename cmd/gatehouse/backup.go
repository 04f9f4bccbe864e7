package main

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"syscall"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/gatehouse/gatehouse/internal/files/atomicfile"
	"github.com/gatehouse/gatehouse/server"
)

// storeFlags find a gateway's store and CA. The options' logger makes remarks.
func storeFlags(cmd *cobra.Command) *server.Options {
	options := &server.Options{Logger: remarkLogger(cmd)}
	inputFlags(cmd, options)
	return options
}

func backupCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "backup FILE",
		Short: "Write the store and the CA to a file, whether or not the gateway runs",
		Long: "Write one revision of the store, the CA with its key, and the seal key to FILE, or with - to stdout.\n" +
			"Give --config and --data-dir as `serve` gets them. Whoever has the file can become an administrator.",
		Args: arguments(1),
	}
	options := storeFlags(cmd)
	overwrite := cmd.Flags().Bool("overwrite", false, "replace FILE, once the new backup is whole")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		err := writeBackup(args[0], *overwrite, func(to io.Writer) error { return server.Backup(cmd.Context(), *options, to) })
		switch {
		case errors.Is(err, fs.ErrExist):
			return fmt.Errorf("%s exists; choose another name, or give --overwrite", args[0])
		case errors.Is(err, syscall.ENOSPC):
			return fmt.Errorf("%w; no backup was made. Free some space there, or choose another disk", err)
		case err == nil && args[0] != "-":
			remark(cmd, "Wrote %s. It holds the CA's key, so guard it.", args[0])
		}
		return err
	}
	return cmd
}

func writeBackup(path string, overwrite bool, write func(io.Writer) error) error {
	switch info, err := os.Stat(path); {
	case path == "":
		return errors.New("the file's name is empty")
	case path == "-" && term.IsTerminal(int(os.Stdout.Fd())):
		return errors.New("a backup holds the CA's key, and stdout is a terminal; name a file, or use a pipe")
	case path == "-":
		return write(os.Stdout)
	case err == nil && !info.Mode().IsRegular():
		return fmt.Errorf("%s is not a plain file; name one, or give - and redirect stdout", path)
	}
	return atomicfile.Stream(atomicfile.Target(path), overwrite, write)
}

func restoreCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "restore FILE",
		Short: "Put a backup into a store, embedded or external, keeping that store's revocations",
		Long: "Restore FILE, or with - stdin, to the store and data folder that --config and --data-dir name. Stop every gateway first.\n" +
			"What the store has revoked, denied, disabled or deleted stays so. What is replaced is saved in the data folder.",
		Args: arguments(1),
	}
	options, flags := storeFlags(cmd), cmd.Flags()
	var how server.RestoreOptions
	flags.BoolVar(&how.DropTokens, "drop-tokens", false, "restore no token")
	flags.BoolVar(&how.Undelete, "undelete", false, "bring back users and SSH keys that were deleted since, with their credentials")
	flags.BoolVar(&how.ReplaceCA, "replace-ca", false, "take the backup's CA, if the data folder has another")
	flags.BoolVar(&how.KeepCA, "keep-ca", false, "keep the data folder's CA, if the backup has another")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		return withSeekableFile(args[0], func(file io.ReadSeeker) error { return server.Restore(cmd.Context(), *options, file, how) })
	}
	return cmd
}

// withSeekableFile copies a pipe to a temporary file first.
func withSeekableFile(path string, use func(io.ReadSeeker) error) (err error) {
	file := os.Stdin
	if path != "-" {
		if file, err = os.Open(path); err != nil {
			return err
		}
		defer func() { _ = file.Close() }()
	}
	switch info, err := file.Stat(); {
	case err != nil:
		return err
	case info.Mode().IsRegular():
		return use(file)
	case info.IsDir(), term.IsTerminal(int(file.Fd())):
		return fmt.Errorf("%s is neither a file nor a pipe; name a file that `gatehouse backup` wrote", file.Name())
	}
	spool, err := os.CreateTemp("", "gatehouse-backup-")
	if err != nil {
		return fmt.Errorf("%w; set TMPDIR to a folder with room for the backup", err)
	}
	// At once where that is possible, so that a kill leaves no key behind.
	if os.Remove(spool.Name()) != nil {
		defer func() { _ = os.Remove(spool.Name()) }()
	}
	defer func() { _ = spool.Close() }()
	if _, err = io.Copy(spool, file); err == nil {
		_, err = spool.Seek(0, io.SeekStart)
	}
	if err != nil {
		return err
	}
	return use(spool)
}

func storeCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "upgrade",
		Short: "Advance the store to this version's format, which older versions then refuse",
		Long: "Advance the store to this version's format. Nothing else changes a store's format, so until then\n" +
			"an older version can be put back. Make a backup and stop every gateway first.",
		Args: arguments(0),
	}
	options := storeFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error { return server.UpgradeStore(cmd.Context(), *options) }
	return group("store", "Look after the gateway's store", cmd)
}
