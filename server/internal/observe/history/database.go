package history

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"
	_ "modernc.org/sqlite" // The driver.

	"github.com/gatehouse/gatehouse/internal/files/textfile"
)

// values are a statement's parameters, in the form that database/sql takes.
type values = []any

// database runs statements that are written once for both systems, with "?" for each parameter.
type database struct {
	*sql.DB
	postgres bool
	file     string
}

// querier is a database or a transaction.
type querier interface {
	ExecContext(context.Context, string, ...any) (sql.Result, error)
	QueryContext(context.Context, string, ...any) (*sql.Rows, error)
}

func openDatabase(options Options, writes bool) *database {
	d := &database{postgres: options.Postgres.URLFile != "", file: options.File}
	connections, settings := 6, "_pragma=query_only(1)"
	if writes {
		// NORMAL loses nothing when the process is killed, and spares etcd's disk a sync for each write.
		connections, settings = 1, "_pragma=journal_mode(WAL)&_pragma=synchronous(NORMAL)"+
			"&_pragma=cache_size(-16384)&_pragma=journal_size_limit(67108864)&_pragma=wal_autocheckpoint(4096)&_txlock=immediate"
	}
	if d.postgres {
		d.DB = sql.OpenDB(connector{options.Postgres.URLFile, writes})
	} else {
		settings += "&_pragma=busy_timeout(5000)&_pragma=temp_store(MEMORY)"
		address := url.URL{Scheme: "file", Path: "/" + strings.TrimPrefix(filepath.ToSlash(d.file), "/"), RawQuery: settings}
		d.DB, _ = sql.Open("sqlite", address.String()) // It fails only for an unknown driver.
	}
	d.SetMaxOpenConns(connections)
	d.SetConnMaxIdleTime(5 * time.Minute)
	return d
}

// connector reads PostgreSQL's URL anew for each connection, so that a password can change.
type connector struct {
	urlFile string
	writes  bool
}

func (connector) Driver() driver.Driver { return stdlib.GetDefaultDriver() }

func (c connector) Connect(ctx context.Context) (driver.Conn, error) {
	settings, err := readURL(c.urlFile)
	if err != nil {
		return nil, err
	}
	if !c.writes {
		settings.DefaultQueryExecMode = pgx.QueryExecModeCacheDescribe // The best plan depends on the parameters.
	}
	return stdlib.GetConnector(*settings).Connect(ctx)
}

// CheckURLFile takes no file for none.
func CheckURLFile(file string) (err error) {
	if file != "" {
		_, err = readURL(file)
	}
	return err
}

func readURL(file string) (*pgx.ConnConfig, error) {
	text, err := textfile.Read(file)
	if err != nil {
		return nil, fmt.Errorf("history.postgres.urlFile: %w", err)
	}
	address := strings.TrimSpace(string(text))
	// The library's error may quote the password.
	settings, err := pgx.ParseConfig(address)
	if err != nil || !strings.HasPrefix(address, "postgres://") && !strings.HasPrefix(address, "postgresql://") ||
		strings.ContainsAny(address, " \t\n") {
		return nil, fmt.Errorf("history.postgres.urlFile: %s must hold just one URL, such as "+
			"postgres://USER:PASSWORD@HOST:5432/DATABASE?sslmode=verify-full, and any file that this names must be readable", file)
	}
	settings.RuntimeParams["application_name"], settings.RuntimeParams["client_encoding"] = "gatehouse", "UTF8"
	if settings.ConnectTimeout == 0 {
		settings.ConnectTimeout = 5 * time.Second
	}
	return settings, nil
}

func isAbsent(file string) bool {
	_, err := os.Stat(file)
	return errors.Is(err, os.ErrNotExist)
}

// numbered gives PostgreSQL its own kind of parameter. No statement has a question mark of another meaning.
func (d *database) numbered(statement string) string {
	if !d.postgres {
		return statement
	}
	var out strings.Builder
	for i, part := range strings.Split(statement, "?") {
		if i > 0 {
			out.WriteString("$" + strconv.Itoa(i))
		}
		out.WriteString(part)
	}
	return out.String()
}

// exec returns how many rows a statement has changed.
func (d *database) exec(ctx context.Context, on querier, statement string, with values) (int64, error) {
	result, err := on.ExecContext(ctx, d.numbered(statement), with...)
	if err != nil {
		return 0, err
	}
	return result.RowsAffected()
}

// each scans every row of a query into some pointers, and then calls visit, which may be nil.
func (d *database) each(ctx context.Context, on querier, query string, with, into values, visit func() error) error {
	rows, err := on.QueryContext(ctx, d.numbered(query), with...)
	if err != nil {
		return err
	}
	defer func() { _ = rows.Close() }()
	for err == nil && rows.Next() {
		if err = rows.Scan(into...); err == nil && visit != nil {
			err = visit()
		}
	}
	return errors.Join(err, rows.Err())
}

// insert takes the values of all rows, one row after the other.
func (d *database) insert(ctx context.Context, tx querier, table, columns string, rows values) error {
	const rowsAtOnce = 200
	width := strings.Count(columns, ",") + 1
	for chunk := range slices.Chunk(rows, width*rowsAtOnce) {
		statement := "INSERT INTO " + table + " (" + columns + ") VALUES " + listOf("("+listOf("?", width)+")", len(chunk)/width)
		if _, err := d.exec(ctx, tx, statement, chunk); err != nil {
			return err
		}
	}
	return nil
}

func listOf(item string, count int) string {
	return strings.TrimSuffix(strings.Repeat(item+",", count), ",")
}

// transact commits if change succeeds.
func (d *database) transact(ctx context.Context, change func(tx querier) error) error {
	tx, err := d.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	if err := change(tx); err != nil {
		_ = tx.Rollback() // The first error says more.
		return err
	}
	return tx.Commit()
}

// lock keeps other replicas out of the transactions that lock too. SQLite has one writer anyway.
func (d *database) lock(ctx context.Context, tx querier) (err error) {
	if d.postgres {
		_, err = d.exec(ctx, tx, "SELECT pg_advisory_xact_lock(7146834)", nil) // The number means nothing.
	}
	return err
}
