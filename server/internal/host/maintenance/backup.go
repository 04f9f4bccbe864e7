package maintenance

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/gatehouse/gatehouse/internal/files/backupfile"
	"github.com/gatehouse/gatehouse/internal/routes"
	"github.com/gatehouse/gatehouse/server/internal/host/datadir"
	"github.com/gatehouse/gatehouse/storage"
)

// askLimit is far more than the history of the running gateway's etcd lasts for.
const askLimit = time.Hour

// Backup writes the store and the folder's secrets.
func (s Site) Backup(ctx context.Context, to io.Writer) error {
	if err := s.mustExist(); err != nil {
		return err
	}
	secrets, err := s.Dir.ReadSecrets()
	if err == nil {
		err = usable(secrets)
	}
	if err != nil {
		return fmt.Errorf("the CA in %s cannot be backed up: %w; give the data folder that `gatehouse serve` uses", s.Dir, err)
	}
	return s.read(ctx, func(backup *backupfile.Backup) error {
		backup.PKI = secrets
		keys := s.follow(ctx, "Backing up", backup)
		if err := backup.Write(to); err != nil {
			return err
		}
		s.log().Info(fmt.Sprintf("Read the CA, and %d keys at revision %d of %s", *keys, backup.Revision, s))
		return nil
	})
}

func usable(secrets datadir.Secrets) error {
	if _, err := secrets.CA(); err != nil {
		return err
	}
	_, err := secrets.SealKey()
	return err
}

// read changes nothing in the store. An embedded one is open only to the gateway that runs on it.
func (s Site) read(ctx context.Context, use func(*backupfile.Backup) error) error {
	if s.embedded() {
		unlock, err := s.Dir.Lock()
		if errors.Is(err, datadir.ErrInUse) {
			return s.ask(ctx, use)
		} else if err != nil {
			return err
		}
		defer unlock()
	}
	s.Store.LookOnly = true
	store, err := storage.Open(ctx, s.Store)
	if err != nil {
		return err
	}
	defer store.Close()
	backup, err := store.Backup(ctx)
	if err != nil {
		return err
	}
	return use(backup)
}

func (s Site) ask(ctx context.Context, use func(*backupfile.Backup) error) error {
	client, err := s.Dir.Client(askLimit)
	if err != nil {
		return err
	}
	stream, err := client.Get().AbsPath(routes.Backup).Stream(ctx)
	if err != nil {
		return fmt.Errorf("a gateway runs on %s, and gave no backup: %w; run this on its host, or stop it", s.Dir, err)
	}
	defer func() { _ = stream.Close() }()
	backup, err := backupfile.Read(stream)
	if err == nil {
		err = use(backup)
	}
	if errors.Is(err, backupfile.ErrDamaged) {
		return fmt.Errorf("the running gateway broke off, and its log says why: %w", err)
	}
	return err
}
