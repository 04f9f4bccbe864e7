package lab

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"syscall"

	"github.com/jackc/pgx/v5"
)

// Postgres is a PostgreSQL server on loopback.
type Postgres struct {
	*Process
	Addr string
	lab  *Lab
}

// StartPostgres makes a new cluster of databases, and starts its server with further settings such as "fsync=off".
func (l *Lab) StartPostgres(ctx context.Context, settings ...string) (*Postgres, error) {
	server, err := l.Program("postgres")
	initdb, initErr := l.Program("initdb")
	dir, dirErr := l.NewDir("postgres")
	addr, addrErr := l.FreeAddr()
	if err := errors.Join(err, initErr, dirErr, addrErr); err != nil {
		return nil, err
	}
	// PostgreSQL refuses to run as root, so root appears to it under another number.
	as := []string{"-c", `exec "$@"`, "sh"}
	if os.Geteuid() == 0 {
		as = append(as, "unshare", "--map-user=65534", "--map-group=65534")
	}
	creating := []string{initdb, "-D", dir, "-U", "gatehouse", "-A", "trust", "-E", "UTF8", "--locale=C", "-N"}
	if err := l.Run(ctx, Command{Name: "sh", Args: slices.Concat(as, creating)}).Err(); err != nil {
		return nil, fmt.Errorf("initdb: %w", err)
	}
	host, port, _ := net.SplitHostPort(addr)
	args := slices.Concat(as, []string{server, "-D", dir, "-h", host, "-p", port, "-k", ""})
	for _, setting := range settings {
		args = append(args, "-c", setting)
	}
	p := &Postgres{Addr: addr, lab: l}
	if p.Process, err = l.Start(dir, "sh", args...); err != nil {
		return nil, err
	}
	return p, p.await(ctx)
}

func (p *Postgres) await(ctx context.Context) error {
	return p.Await(ctx, func() error { return p.Exec(ctx, "postgres", "SELECT 1") })
}

// URL is that of one database.
func (p *Postgres) URL(database string) string {
	return "postgres://gatehouse:for-tests-only@" + p.Addr + "/" + database + "?sslmode=disable"
}

// Exec runs statements.
func (p *Postgres) Exec(ctx context.Context, database, statements string) error {
	conn, err := pgx.Connect(ctx, p.URL(database))
	if err != nil {
		return err
	}
	_, err = conn.Exec(ctx, statements)
	return errors.Join(err, conn.Close(ctx))
}

// Stop ends the server without waiting for its clients.
func (p *Postgres) Stop() error {
	p.Signal(syscall.SIGINT)
	return p.Wait()
}

// StartAgain follows Stop.
func (p *Postgres) StartAgain(ctx context.Context) (err error) {
	if p.Process, err = p.lab.StartAgain(p.Process); err != nil {
		return err
	}
	return p.await(ctx)
}
