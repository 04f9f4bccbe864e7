package backupfile

import (
	"bufio"
	"compress/gzip"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"io"
	"unicode/utf8"
)

// Write writes the backup. After an error, what it has written is no backup that Read takes.
func (b *Backup) Write(to io.Writer) error {
	buffer, sum := bufio.NewWriterSize(to, 64<<10), sha256.New()
	packed := gzip.NewWriter(buffer)
	lines := json.NewEncoder(io.MultiWriter(packed, sum))
	if err := lines.Encode(firstLine{kind, version, b.Header}); err != nil {
		return err
	}
	for record, err := range b.Records {
		if err != nil {
			return err
		}
		if !utf8.ValidString(record.Key) || record.Key == "" {
			return fmt.Errorf("the store's key %q is not a gateway's; delete it from etcd", record.Key)
		}
		l := line{Key: record.Key, Created: record.Created, Expires: record.Expires}
		if utf8.Valid(record.Value) {
			l.Text = string(record.Value)
		} else {
			l.Base64 = record.Value
		}
		if err := lines.Encode(l); err != nil {
			return err
		}
	}
	if err := lines.Encode(line{SHA256: hex.EncodeToString(sum.Sum(nil))}); err != nil {
		return err
	}
	if err := packed.Close(); err != nil {
		return err
	}
	return buffer.Flush()
}
