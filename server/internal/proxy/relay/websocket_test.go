package relay

import (
	"bytes"
	"encoding/binary"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gatehouse/gatehouse/server/internal/proxy/wsframe"
)

func frame(opcode byte, size int, mask bool) []byte {
	header := []byte{wsframe.Final | opcode, byte(size)}
	if size > 0xffff {
		header = binary.BigEndian.AppendUint64([]byte{header[0], 127}, uint64(size))
	} else if size > 125 {
		header = binary.BigEndian.AppendUint16([]byte{header[0], 126}, uint16(size))
	}
	if mask {
		header[1] |= wsframe.Masked
		header = append(header, 1, 2, 3, 4)
	}
	// A payload that looks like close frames.
	return append(header, bytes.Repeat([]byte{wsframe.Final | wsframe.OpClose}, size)...)
}

// However frames are cut into writes, the tracker is between two exactly at their ends.
func FuzzFrameTracker(f *testing.F) {
	f.Add(uint32(0), uint32(125), uint16(1), false)
	f.Add(uint32(126), uint32(65535), uint16(3), true)
	f.Add(uint32(65536), uint32(1), uint16(4096), false)
	f.Fuzz(func(t *testing.T, first, second uint32, step uint16, mask bool) {
		one := frame(2, int(first%70000), mask)
		stream := slices.Concat(one, frame(1, int(second%70000), !mask))
		var tracker frameTracker
		for at := 0; at < len(stream); {
			end := min(at+int(step)+1, len(stream))
			tracker.advance(stream[at:end])
			at = end
			if tracker.between() != (at == len(one) || at == len(stream)) || tracker.closed {
				t.Fatalf("at %d of %d and %d: %+v", at, len(one), len(stream), tracker)
			}
		}
	})
}

func TestPingsFallOnlyIntoSilenceBetweenFramesAndNeverAfterAClose(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var got bytes.Buffer
		p := newPinger(&got, time.Second)
		defer p.stop()
		data, end, ping := frame(2, 200, false), frame(wsframe.OpClose, 0, false), frame(wsframe.OpPing, 0, false)
		write := func(piece []byte, pause time.Duration) {
			p.Write(piece)
			time.Sleep(pause)
		}
		write(data, 900*time.Millisecond)
		write(data[:3], 5*time.Second)
		write(data[3:50], 5*time.Second)
		write(data[50:], 2500*time.Millisecond)
		write(end, time.Minute)
		p.stop()
		if want := bytes.Join([][]byte{data, data, ping, ping, end}, nil); !bytes.Equal(got.Bytes(), want) {
			t.Errorf("got %x\nwant %x", got.Bytes(), want)
		}
	})
}
