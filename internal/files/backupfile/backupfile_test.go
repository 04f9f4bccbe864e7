package backupfile

import (
	"bytes"
	"compress/gzip"
	"errors"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
)

type content struct {
	Header  Header
	Records []Record
}

var sample = content{
	Header{
		Format: 1,
		Time:   time.Unix(1, 0).UTC(),
		Origin: Origin{Lineage{"b", map[string]int64{"a": 4}}, 9},
		Keys:   3,
		PKI:    map[string][]byte{"ca.crt": {1}},
	},
	[]Record{
		{Key: "sealed/a", Value: []byte{0xff, 0, '\n'}, Created: 3, Expires: time.Unix(2, 0).UTC()},
		{Key: "spent/a", Created: 4},
		{Key: "users/é", Value: []byte("{\"a\":\"<\u2028\"}\n"), Created: 2},
	},
}

func (c content) packed(t testing.TB) []byte {
	var file bytes.Buffer
	backup := Backup{c.Header, func(yield func(Record, error) bool) {
		for _, record := range c.Records {
			if !yield(record, nil) {
				return
			}
		}
	}}
	if err := backup.Write(&file); err != nil {
		t.Fatal(err)
	}
	return file.Bytes()
}

func (c content) plain(t testing.TB) []byte {
	unpacked, err := gzip.NewReader(bytes.NewReader(c.packed(t)))
	if err != nil {
		t.Fatal(err)
	}
	text, _ := io.ReadAll(unpacked)
	return text
}

func (c content) diff(other content) string { return cmp.Diff(c, other, cmpopts.EquateEmpty()) }

func readAll(file []byte) (c content, _ error) {
	backup, err := Read(bytes.NewReader(file))
	if err != nil {
		return c, err
	}
	c.Header = backup.Header
	for record, err := range backup.Records {
		if err != nil {
			return c, err
		}
		c.Records = append(c.Records, record)
	}
	return c, nil
}

func TestNoCutOrChangedByteAltersWhatIsRead(t *testing.T) {
	for _, file := range [][]byte{sample.packed(t), sample.plain(t)} {
		if got, err := readAll(file); err != nil || sample.diff(got) != "" {
			t.Fatal(err, sample.diff(got))
		}
		for at := range file {
			if _, err := readAll(file[:at]); err == nil {
				t.Errorf("the first %d bytes of %d pass", at, len(file))
			}
			changed := bytes.Clone(file)
			changed[at] ^= 1
			// gzip's header has bytes that mean nothing.
			if got, err := readAll(changed); err == nil && sample.diff(got) != "" {
				t.Errorf("a change of byte %d passes", at)
			}
		}
		if _, err := readAll(append(bytes.Clone(file), file...)); !errors.Is(err, ErrDamaged) {
			t.Errorf("two backups in one file gave %v", err)
		}
	}
}

func TestARefusalNamesItsCause(t *testing.T) {
	backwards := content{sample.Header, []Record{{Key: "b"}, {Key: "a"}}}
	for file, why := range map[string]string{
		"":                 "does not begin as",
		"apiVersion: v1\n": "does not begin as",
		`{"kind":"GatehouseBackup","version":2,"format":"x"}` + "\n": "version 2",
		string(backwards.plain(t)):                                   "line 3: its key is out of order",
	} {
		if _, err := readAll([]byte(file)); err == nil || !strings.Contains(err.Error(), why) {
			t.Errorf("%q gave %v, want %q", file, err, why)
		}
	}
}

func FuzzRead(f *testing.F) {
	f.Add(sample.packed(f))
	f.Add(sample.plain(f))
	f.Add(content{Header: Header{Format: 1}}.plain(f))
	f.Fuzz(func(t *testing.T, file []byte) {
		if first, err := readAll(file); err == nil {
			if again, err := readAll(first.packed(t)); err != nil || first.diff(again) != "" {
				t.Fatal(err, first.diff(again))
			}
		}
	})
}
