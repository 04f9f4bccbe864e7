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
			tracker.advance(stream[at:end], false)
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
		p := newFramer(&got, false, time.Second)
		defer p.finish()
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
		p.finish()
		if want := bytes.Join([][]byte{data, data, ping, ping, end}, nil); !bytes.Equal(got.Bytes(), want) {
			t.Errorf("got %x\nwant %x", got.Bytes(), want)
		}
	})
}

func TestAStreamIsFinishedOnlyBetweenMessages(t *testing.T) {
	fragment := append([]byte{wsframe.OpBinary, 2, 1, 'a'}, frame(wsframe.OpPing, 0, false)...)
	for name, c := range map[string]struct {
		isSPDY  bool
		message []byte
	}{
		"websocket": {false, frame(wsframe.OpBinary, 200, false)},
		"fragments": {false, append(fragment, frame(wsframe.OpContinue, 3, false)...)},
		"SPDY":      {true, []byte{0, 0, 0, 3, 1, 0, 0, 2, 'h', 'i'}},
	} {
		for cut := range len(c.message) + 1 {
			var got bytes.Buffer
			f := newFramer(&got, c.isSPDY, time.Hour)
			f.Write(c.message[:cut])
			done, _ := f.finish()
			_, err := f.Write(slices.Concat(c.message[cut:], c.message))
			if _, open := f.finish(); done != (cut == 0 || cut == len(c.message)) || !open || err == nil ||
				cut > 0 && !bytes.Equal(got.Bytes(), c.message) || cut == 0 && got.Len() > 0 {
				t.Errorf("%s, ended after %d bytes: got %x (%v)", name, cut, got.Bytes(), err)
			}
		}
	}
}
