package channels

import (
	"bytes"
	"encoding/base64"
	"encoding/binary"
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/google/go-cmp/cmp"
	"github.com/moby/spdystream/spdy"

	"github.com/gatehouse/gatehouse/server/internal/proxy/wsframe"
)

// follow returns each channel's data, and demands that the bytes come out as they went in.
func follow(t *testing.T, d Decoder, wire []byte) (map[Channel]string, error) {
	t.Helper()
	source, seen, passed := NewSource(iotest.HalfReader(bytes.NewReader(wire))), map[Channel]string{}, []byte{}
	for {
		channel, data, err := d.Next(source)
		if channel != None && len(data) > 0 {
			seen[channel] += string(data)
		}
		taken, end := source.Taken()
		passed = append(passed, taken...)
		if !bytes.HasPrefix(wire, passed) || len(taken) > maxBytes+14 {
			t.Fatal("the bytes have changed, or too many were held")
		}
		if err != nil || end != nil {
			return seen, err
		}
	}
}

func frame(first byte, mask bool, payload string) []byte {
	out := []byte{first, byte(min(len(payload), 126))}
	if len(payload) > 0xffff {
		out = binary.BigEndian.AppendUint64([]byte{first, 127}, uint64(len(payload)))
	} else if len(payload) >= 126 {
		out = binary.BigEndian.AppendUint16(out, uint16(len(payload)))
	}
	var key [4]byte
	if mask {
		key = [4]byte{0x11, 0x82, 0x33, 0xf4}
		out[1] |= wsframe.Masked
		out = append(out, key[:]...)
	}
	for i := range len(payload) {
		out = append(out, payload[i]^key[i%4])
	}
	return out
}

func TestWebSocketFramesAreReadAsAServerAndAClientReadThem(t *testing.T) {
	const whole = wsframe.Final | wsframe.OpBinary
	long := strings.Repeat("0123456", 30_000)
	b64 := func(text string) string { return base64.StdEncoding.EncodeToString([]byte(text)) }
	for name, c := range map[string]struct {
		version       string
		client, input bool
		frames        [][]byte
		want          map[Channel]string
		fault         string
	}{
		"output, with a ping and an odd channel": {
			frames: [][]byte{frame(whole, false, "\x01"), frame(whole, false, "\x01a"),
				frame(wsframe.Final|wsframe.OpPing, false, "\x01no"), frame(whole, false, ""),
				frame(whole, false, "\x02b"), frame(whole, false, "\x09c"), frame(whole, false, "\x03{}")},
			want: map[Channel]string{Stdout: "ac", Stderr: "b", Status: "{}"},
		},
		"a server's fragments are one message": {
			frames: [][]byte{
				frame(wsframe.OpBinary, false, ""), frame(wsframe.OpContinue, false, "\x01a"),
				frame(wsframe.Final|wsframe.OpPong, false, "x"), frame(wsframe.Final, false, "\x03b"),
			},
			want: map[Channel]string{Stdout: "a\x03b"},
		},
		"long wsframe.Masked input": {
			client: true,
			input:  true,
			frames: [][]byte{frame(whole, true, "\x00"+long), frame(whole, true, "\xff\x00"), frame(whole, true, "\x04{}")},
			want:   map[Channel]string{Stdin: long, Resize: "{}"},
		},
		"long input in base64, with line breaks": {
			version: "v4.base64.channel.k8s.io", client: true, input: true,
			frames: [][]byte{
				frame(wsframe.Final|wsframe.OpText, true, "0"+b64(long)), frame(wsframe.Final|wsframe.OpText, true, "0Y\r\nQ=="),
			},
			want: map[Channel]string{Stdin: long + "a"},
		},
		"input and fragments are passed over unless input is recorded": {
			client: true,
			frames: [][]byte{frame(whole, true, "\x00secret"), frame(wsframe.OpBinary, true, "\x00a"), frame(wsframe.Final, true, "\x04b")},
			want:   map[Channel]string{},
		},
		"input in fragments": {
			client: true,
			input:  true,
			frames: [][]byte{frame(wsframe.OpBinary, true, "\x09"), frame(wsframe.Final, true, "\x00rm")},
			fault:  "fragments",
		},
		"compression": {frames: [][]byte{frame(whole|0x40, false, "\x01a")}, fault: "compressed"},
		"an unknown opcode": {
			client: true,
			frames: [][]byte{frame(wsframe.Final|11, true, "\x00rm")},
			fault:  "unknown kind",
		},
		"a length that a server would cut": {
			client: true,
			frames: [][]byte{{whole, wsframe.Masked | 127, 0x80, 0, 0, 0, 0, 0, 0, 1, 0, 0, 0, 0, 9}},
			fault:  "reserved",
		},
		"bad base64": {
			version: "base64.channel.k8s.io",
			client:  true,
			input:   true,
			frames:  [][]byte{frame(whole, true, "0!!!!")},
			fault:   "not base64",
		},
	} {
		t.Run(name, func(t *testing.T) {
			p, err := WebSocket(http.Header{"Sec-Websocket-Protocol": {c.version}}, c.input)
			if err != nil {
				t.Fatal(err)
			}
			got, err := follow(t, map[bool]Decoder{true: p.FromClient, false: p.FromServer}[c.client], slices.Concat(c.frames...))
			expect(t, got, err, c.want, c.fault)
		})
	}
	for _, reply := range []http.Header{
		{"Sec-Websocket-Protocol": {"SPDY/3.1+portforward.k8s.io"}},
		{"Sec-Websocket-Extensions": {"permessage-deflate"}},
	} {
		if _, err := WebSocket(reply, false); err == nil {
			t.Errorf("%v was accepted", reply)
		}
	}
}

func expect(t *testing.T, got map[Channel]string, err error, want map[Channel]string, fault string) {
	t.Helper()
	if (err == nil) != (fault == "") || err != nil && !strings.Contains(err.Error(), fault) {
		t.Fatalf("got the error %v, want %q", err, fault)
	}
	if fault == "" && !cmp.Equal(got, want) {
		t.Fatalf("got %.200v, want %.200v", got, want)
	}
}

func spdyWire(t testing.TB, frames ...spdy.Frame) []byte {
	var wire bytes.Buffer
	framer, _ := spdy.NewFramer(&wire, nil)
	for _, f := range frames {
		if err := framer.WriteFrame(f); err != nil {
			t.Fatal(err)
		}
	}
	return wire.Bytes()
}

func stream(id spdy.StreamId, kinds ...string) spdy.Frame {
	return &spdy.SynStreamFrame{StreamId: id, Headers: http.Header{"Streamtype": kinds}}
}

func data(id spdy.StreamId, text string) spdy.Frame {
	return &spdy.DataFrame{StreamId: id, Data: []byte(text)}
}

func TestSPDYStreamsAreToldApartAndOddOnesRefused(t *testing.T) {
	long := strings.Repeat("x", 200_000)
	p, _ := SPDY(http.Header{}, true)
	got, err := follow(t, p.FromClient, spdyWire(t, stream(1, "error"), &spdy.PingFrame{Id: 1}, stream(3, "stdin"),
		&spdy.HeadersFrame{StreamId: 3, Headers: http.Header{"Streamtype": {"resize"}}}, stream(5, "stdout"), stream(7, "resize"),
		data(3, long), data(7, "{}"), data(5, "ignored"), &spdy.RstStreamFrame{StreamId: 3, Status: spdy.Cancel}))
	expect(t, got, err, map[Channel]string{Stdin: long, Resize: "{}"}, "")
	got, err = follow(t, p.FromServer,
		spdyWire(t, &spdy.SynReplyFrame{StreamId: 5}, data(5, "a"), data(3, "b"), data(99, "c"), data(1, "status")))
	expect(t, got, err, map[Channel]string{Stdout: "abc", Status: "status"}, "")

	// A server reads four bytes of a ping, whatever length it states.
	inner := spdyWire(t, data(3, "rm"))
	smuggling := slices.Concat([]byte{0x80, 3, 0, 6, 0, 0, 0, byte(4 + len(inner)), 0, 0, 0, 1}, inner)
	for name, wire := range map[string][]byte{
		"two kinds":              spdyWire(t, stream(1, "error", "stdout")),
		"no kind":                spdyWire(t, &spdy.SynStreamFrame{StreamId: 1}),
		"an unknown kind":        spdyWire(t, stream(1, "Stdout")),
		"a kind twice":           spdyWire(t, stream(1, "stdin"), stream(3, "stdin")),
		"an ID twice":            spdyWire(t, stream(1, "error"), stream(1, "stdout")),
		"a falling ID":           spdyWire(t, stream(3, "error"), stream(1, "stdout")),
		"a frame in a ping":      smuggling,
		"a header that inflates": spdyWire(t, stream(1, strings.Repeat("a", 100_000))),
	} {
		t.Run(name, func(t *testing.T) {
			p, _ := SPDY(http.Header{}, false)
			got, err := follow(t, p.FromClient, wire)
			expect(t, got, err, nil, "SPDY")
		})
	}

	smuggling[7]++
	p, _ = SPDY(http.Header{}, true)
	source := NewSource(bytes.NewReader(smuggling))
	p.FromClient.Next(source)
	if taken, err := source.Taken(); len(taken) > 0 || err == nil {
		t.Fatalf("of a control frame that never came whole, %q would be passed on", taken)
	}
}

func TestSizesAreReadAcrossFramesUntilOneIsBroken(t *testing.T) {
	var sizes Sizes
	var got []string
	for _, part := range []string{
		`{"Width":100,"He`, `ight":30}` + "\n" + `{"Width":0,"Height":0}{"width":9,"height":8}`,
		` {"Width":-1}`, `{"Width":1,"Height":1}`,
	} {
		got = append(got, sizes.Next([]byte(part))...)
	}
	if !slices.Equal(got, []string{"100x30", "9x8"}) {
		t.Fatal(got)
	}
}

func FuzzNoBytesAreChangedOrHoarded(f *testing.F) {
	f.Add(frame(wsframe.Final|wsframe.OpBinary, true, "\x00abc"))
	f.Add(frame(wsframe.Final|wsframe.OpText, true, "4e30="))
	f.Add(spdyWire(f, stream(1, "resize"), data(1, `{"Width":1}`)))
	f.Fuzz(func(t *testing.T, wire []byte) {
		plain, _ := WebSocket(http.Header{}, true)
		encoded, _ := WebSocket(http.Header{"Sec-Websocket-Protocol": {"base64.channel.k8s.io"}}, true)
		multiplexed, _ := SPDY(http.Header{}, true)
		for _, p := range []Protocol{plain, encoded, multiplexed} {
			seen, _ := follow(t, p.FromClient, wire)
			new(Sizes).Next([]byte(seen[Resize]))
			follow(t, p.FromServer, wire)
		}
	})
}
