package maintenance

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/gatehouse/gatehouse/internal/files/atomicfile"
	"github.com/gatehouse/gatehouse/internal/files/backupfile"
	"github.com/gatehouse/gatehouse/server/internal/host/datadir"
	"github.com/gatehouse/gatehouse/storage"
)

// Choices are as in package server.
type Choices struct{ DropTokens, Undelete, ReplaceCA, KeepCA bool }

// Restore reads a backup twice: to verify it, and to restore it.
func (s Site) Restore(ctx context.Context, file io.ReadSeeker, choices Choices) error {
	backup, err := s.verified(ctx, file)
	if err != nil {
		return fmt.Errorf("%w; nothing was changed", err)
	}
	unlock, err := s.lock()
	if err != nil {
		return err
	}
	defer unlock()
	present, err := s.Dir.ReadSecrets()
	if err != nil {
		return err
	}
	wanted, err := s.chooseSecrets(present, backup.PKI, choices)
	if err != nil {
		return fmt.Errorf("%w. Nothing was changed", err)
	}
	changesSecrets := !present.Equal(wanted)
	how := storage.RestoreOptions{DropTokens: choices.DropTokens, Undelete: choices.Undelete}
	if how.SealKey, err = wanted.SealKey(); err != nil {
		return err
	}
	how.Preserve = func(replaced *backupfile.Backup) error {
		if changesSecrets {
			if err := s.Dir.PrepareSecrets(); err != nil {
				return fmt.Errorf("the CA cannot be restored: %w; "+
					"make that folder writable, or put the backup's files there. Nothing was changed", err)
			}
		}
		return s.preserve(ctx, replaced, present, changesSecrets)
	}
	how.Begun = func() error {
		if !changesSecrets {
			return nil
		}
		s.log().Info("Writing the backup's CA and seal key to " + filepath.Join(string(s.Dir), "pki"))
		return s.Dir.WriteSecrets(wanted)
	}
	s.follow(ctx, "Restoring", backup)
	if err := storage.Restore(ctx, s.Store, backup, how); err != nil {
		return err
	}
	s.log().Info(fmt.Sprintf("Restored the backup of %s to %s", backup.Time.Format(time.RFC3339), s))
	return nil
}

func (s Site) verified(ctx context.Context, file io.ReadSeeker) (*backupfile.Backup, error) {
	start, err := file.Seek(0, io.SeekCurrent)
	if err != nil {
		return nil, err
	}
	backup, err := backupfile.Read(file)
	if err != nil {
		return nil, err
	}
	s.follow(ctx, "Verifying", backup)
	for _, err := range backup.Records {
		if err != nil {
			return nil, err
		}
	}
	if _, err := file.Seek(start, io.SeekStart); err != nil {
		return nil, err
	}
	return backupfile.Read(file)
}

func (s Site) chooseSecrets(present, saved datadir.Secrets, choices Choices) (datadir.Secrets, error) {
	if choices.KeepCA {
		if err := usable(present); err != nil {
			return nil, fmt.Errorf("%s has no CA to keep: %w", s.Dir, err)
		}
		return present, nil
	}
	if err := usable(saved); err != nil {
		return nil, fmt.Errorf("the backup has no CA that can be used: %w; give --keep-ca to restore its store alone", err)
	}
	switch {
	case choices.ReplaceCA:
		return saved, nil
	case present.SameCA(saved):
		return present.Repaired(saved), nil
	}
	return nil, fmt.Errorf("%s has another CA than the backup. "+
		"Give --replace-ca to take the backup's, which ends the certificates and kubeconfigs of the present one, "+
		"or --keep-ca, as after a rotation", s.Dir)
}

// preserve keeps what a restore replaces: the store as a backup, or without one the secrets as files.
func (s Site) preserve(ctx context.Context, replaced *backupfile.Backup, present datadir.Secrets, changesSecrets bool) (err error) {
	path := s.unusedName()
	switch {
	case replaced != nil:
		replaced.PKI, path = present, path+".backup"
		s.follow(ctx, "Saving the present store", replaced)
		err = atomicfile.Stream(path, false, replaced.Write)
	case changesSecrets && len(present) > 0:
		aside := datadir.Dir(path)
		if err = aside.PrepareSecrets(); err == nil {
			err = aside.WriteSecrets(present)
		}
	default:
		return nil
	}
	if err != nil {
		return fmt.Errorf("saving what the restore would replace: %w; nothing was changed", err)
	}
	s.log().Info("What is replaced is kept in " + path)
	return nil
}

func (s Site) unusedName() string {
	for at := time.Now().UTC(); ; at = at.Add(time.Second) {
		path := filepath.Join(string(s.Dir), datadir.BeforeRestore+at.Format("20060102T150405Z"))
		if !exists(path) && !exists(path+".backup") {
			return path
		}
	}
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}
