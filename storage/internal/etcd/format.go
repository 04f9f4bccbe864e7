package etcd

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/google/uuid"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/gatehouse/gatehouse/internal/files/backupfile"
)

// Format is the newest version of the key layout and of the objects' encoding, and that of a new store.
//
// Format 2 has the layout of 1, and may hold what the first release would misread.
const Format = 2

// LiveFolder holds what running replicas tell each other. Its keys end with them, and are no part of the format.
const LiveFolder = "live/"

// The keys, below the prefix, in which a store describes itself.
const (
	FormatName  = "format"
	LineageName = "lineage"
)

// While a command rewrites the store, one of these follows the format's number. No version serves such a store.
const (
	restoring = "restoring"
	upgrading = "upgrading"
)

// FormatKey holds the store's format version.
func (c *Client) FormatKey() string { return c.Prefix + FormatName }

// Format is the one that the store had when it was opened.
func (c *Client) Format() int { return c.format }

// CheckFormat returns why a gateway must not rely on a store whose FormatKey has a value, or nil.
// The value is nil if the key is gone.
func (c *Client) CheckFormat(value []byte) error {
	err := checkFormat(c.Prefix, value, false)
	if number, _ := splitFormat(value); err == nil && number != c.format {
		return fmt.Errorf("the store under %s has gone from format %d to %d; restart the gateway", c.Prefix, c.format, number)
	}
	return err
}

// splitFormat returns the number 0 for what is no format.
func splitFormat(value []byte) (number int, work string) {
	digits, work, _ := strings.Cut(string(value), " ")
	number, _ = strconv.Atoi(digits)
	if number < 1 || formatValue(number, work) != string(value) || work != "" && work != restoring && work != upgrading {
		return 0, ""
	}
	return number, work
}

func formatValue(number int, work string) string {
	return strings.TrimSpace(strconv.Itoa(number) + " " + work)
}

func checkFormat(prefix string, value []byte, rewrite bool) error {
	switch number, work := splitFormat(value); {
	case value == nil:
		return fmt.Errorf("the store under %s has lost its key %q; stop the gateways, and restore it from a backup", prefix, FormatName)
	case number == 0 || number > Format:
		return fmt.Errorf("the store under %s has format %.40q and this version reads format %d; run the newer version that wrote it",
			prefix, value, Format)
	case work == restoring && !rewrite:
		return fmt.Errorf("a restore of the store under %s has not finished; if it was interrupted, run `gatehouse restore` again", prefix)
	case work == upgrading && !rewrite:
		return fmt.Errorf("an upgrade of the store under %s has not finished; "+
			"if it was interrupted, run `gatehouse store upgrade` again", prefix)
	}
	return nil
}

func (c *Client) initFormat(ctx context.Context, options Options) error {
	ctx, cancel := context.WithTimeout(ctx, openTimeout)
	defer cancel()
	mayWrite := !options.LookOnly && !options.Rewrite
	// A read comes first, because etcd with a full quota refuses any transaction
	// that might write.
	found, err := c.Get(ctx, c.FormatKey())
	if err == nil && len(found.Kvs) == 0 {
		claim := c.Txn(ctx).If(c.empty()...)
		if mayWrite {
			claim = claim.Then(clientv3.OpPut(c.FormatKey(), strconv.Itoa(Format)), c.putLineage(backupfile.Lineage{ID: uuid.NewString()}))
		}
		var reply *clientv3.TxnResponse
		if reply, err = claim.Commit(); err == nil && reply.Succeeded {
			c.format = Format
			return nil
		} else if err == nil {
			found, err = c.Get(ctx, c.FormatKey())
		}
	}
	switch {
	case errors.Is(err, context.DeadlineExceeded):
		return fmt.Errorf("etcd at %v did not answer within %s; check that it runs, and storage.etcd's addresses and certificates",
			c.Endpoints(), openTimeout)
	case err != nil:
		return fmt.Errorf("opening %s in etcd: %w", c.FormatKey(), toAPIError(err))
	case len(found.Kvs) == 0:
		return fmt.Errorf("etcd holds keys under %s that are not a gateway's; choose another storage.prefix", c.Prefix)
	}
	c.format, _ = splitFormat(found.Kvs[0].Value)
	if err = checkFormat(c.Prefix, append([]byte{}, found.Kvs[0].Value...), options.Rewrite); err == nil && mayWrite {
		c.ensureLineage(ctx)
	}
	return err
}

// empty holds if there is no key outside LiveFolder.
func (c *Client) empty() []clientv3.Cmp {
	live := c.Prefix + LiveFolder
	return []clientv3.Cmp{
		clientv3.Compare(clientv3.CreateRevision(c.Prefix), "=", 0).WithRange(live),
		clientv3.Compare(clientv3.CreateRevision(clientv3.GetPrefixRangeEnd(live)), "=", 0).WithRange(clientv3.GetPrefixRangeEnd(c.Prefix)),
	}
}

// formatUnchanged holds while the store has the format that it was opened with.
func (c *Client) formatUnchanged() clientv3.Cmp {
	return clientv3.Compare(clientv3.Value(c.FormatKey()), "=", strconv.Itoa(c.format))
}

func (c *Client) putLineage(lineage backupfile.Lineage) clientv3.Op {
	text, _ := json.Marshal(lineage) // Strings and numbers cannot fail.
	return clientv3.OpPut(c.Prefix+LineageName, string(text))
}

// ensureLineage may fail: a store without a lineage serves as well, and a restore then warns of what it cannot know.
func (c *Client) ensureLineage(ctx context.Context) {
	if found, err := c.Read(ctx, LineageName); err == nil && found == nil {
		absent := clientv3.Compare(clientv3.CreateRevision(c.Prefix+LineageName), "=", 0)
		_, _ = c.Txn(ctx).If(absent, c.formatUnchanged()).Then(c.putLineage(backupfile.Lineage{ID: uuid.NewString()})).Commit()
	}
}
