package serving

import (
	"bytes"
	"testing"

	"golang.org/x/net/http2"
)

func TestOnlyUnfinishedHeadersAreCounted(t *testing.T) {
	var wire bytes.Buffer
	frames, meter := http2.NewFramer(&wire, nil), frameMeter{maxHeaderBytes: 1 << 20}
	expect := func(what string, least, most int) {
		t.Helper()
		meter.see(wire.Next(wire.Len()))
		if got := meter.memory(); got < least || got > most {
			t.Errorf("%s: %d bytes are counted", what, got)
		}
	}
	frames.WriteHeaders(http2.HeadersFrameParam{StreamID: 1, BlockFragment: make([]byte, 1000), EndHeaders: true})
	for range 1000 {
		frames.WriteData(1, false, make([]byte, 4000))
		frames.WriteWindowUpdate(0, 1)
	}
	expect("an upload", 0, 0)
	frames.WriteHeaders(http2.HeadersFrameParam{StreamID: 3, BlockFragment: make([]byte, 8000)})
	expect("unfinished headers", 8000*40, 1<<20)
	for range 100 {
		frames.WriteContinuation(3, false, make([]byte, 8000))
	}
	expect("more of them than the server keeps", 2<<20, 2<<20)
	frames.WriteContinuation(3, true, nil)
	expect("finished headers", 0, 0)
}

func FuzzFramesAreFollowedHoweverTheyAreCut(f *testing.F) {
	f.Add([]byte("\x00\x00\x02\x01\x00\x00\x00\x00\x01ab\x00\x00\x00\x09\x04\x00\x00\x00\x01\x00\x10\x00\x01"), uint8(3))
	f.Fuzz(func(t *testing.T, data []byte, cut uint8) {
		var whole, parts frameMeter
		whole.see(data)
		for rest := bytes.NewBuffer(data); rest.Len() > 0; {
			parts.see(rest.Next(int(cut) + 1))
		}
		block := 0
		for rest := data; len(rest) >= 9; {
			header, _ := http2.ReadFrameHeader(bytes.NewReader(rest))
			if header.Type == http2.FrameHeaders || header.Type == http2.FrameContinuation {
				block += int(header.Length)
				if header.Flags.Has(http2.FlagHeadersEndHeaders) && len(rest) >= 9+int(header.Length) {
					block = 0
				}
			}
			rest = rest[min(len(rest), 9+int(header.Length)):]
		}
		if whole != parts || whole.block != block {
			t.Errorf("whole it gives %+v, in parts %+v, and the block has %d bytes", whole, parts, block)
		}
	})
}
