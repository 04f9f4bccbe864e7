package recordings

import (
	"bytes"
	"compress/flate"
	"context"
	"fmt"
	"io"
	"path"
	"strings"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/gatehouse/gatehouse/internal/recorded"
)

// span names a part by where it lies in the text. So a key never has two values, and parts that
// overlap, after a restore or a write that came late, still give the one text.
const span = "%012x-%012x"

// part is some of a recording's text as it is stored.
type part struct {
	key    string
	sealed []byte
}

func (p part) put() clientv3.Op { return clientv3.OpPut(p.key, string(p.sealed)) }
func (p part) room() int64      { return int64(len(p.sealed)) + roomOfKey }

func (a *Archive) pack(name string, at int64, text []byte) part {
	var packed bytes.Buffer
	// None of these can fail, on a buffer.
	packer, reused := a.packers.Get().(*flate.Writer)
	if !reused {
		packer, _ = flate.NewWriter(nil, flate.BestSpeed)
	}
	defer a.packers.Put(packer)
	packer.Reset(&packed)
	_, _ = packer.Write(text)
	_ = packer.Close()
	key := castFolder + name + "/" + fmt.Sprintf(span, at, at+int64(len(text)))
	return part{a.client.Prefix + key, a.sealer.Seal(key, packed.Bytes())}
}

func (a *Archive) unpack(ctx context.Context, key string, revision int64) ([]byte, error) {
	found, err := a.getAll(ctx, revision, key)
	if err != nil {
		return nil, err
	}
	packed, err := a.sealer.Open(strings.TrimPrefix(key, a.client.Prefix), found[0].Value)
	if err != nil {
		return nil, err
	}
	return io.ReadAll(flate.NewReader(bytes.NewReader(packed)))
}

// Cast returns a recording's text as it is now, up to any part that is missing. It holds one part at a time.
func (a *Archive) Cast(ctx context.Context, name string) (cast recorded.Cast, _ error) {
	listed, err := a.get(ctx, a.key(castFolder, name+"/"), clientv3.WithPrefix(), clientv3.WithKeysOnly())
	if err != nil {
		return cast, err
	}
	type use struct {
		key string
		// skip is what the parts before it have already.
		skip int64
	}
	var uses []use
	for _, kv := range listed.Kvs {
		var from, to int64
		if _, err := fmt.Sscanf(path.Base(string(kv.Key)), span, &from, &to); err == nil && from <= cast.Size && cast.Size < to {
			uses, cast.Size = append(uses, use{string(kv.Key), cast.Size - from}), to
		}
	}
	cast.Parts = func(yield func([]byte, error) bool) {
		for _, u := range uses {
			text, err := a.unpack(ctx, u.key, listed.Header.GetRevision())
			if err == nil {
				text = text[u.skip:]
			}
			if !yield(text, err) || err != nil {
				return
			}
		}
	}
	return cast, nil
}
