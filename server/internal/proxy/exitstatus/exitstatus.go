// Package exitstatus makes the frames by which an exec or an attach ends with an error that its client prints.
//
// It trusts its callers to write them between two of the server's frames, and nothing after them.
package exitstatus

import (
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"slices"
	"strings"

	"github.com/moby/spdystream/spdy"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/server/internal/proxy/wsframe"
)

// Channel is the first byte of a websocket message that holds the exit status.
const Channel = 3

// The codes of a websocket's close frame.
const (
	normalClosure = 1000
	goingAway     = 1001
)

// failure is a message as a version of the protocol has it.
func failure(version, message string) []byte {
	message = identity.Excerpt(message, 4096)
	if !strings.HasPrefix(version, "v4.") && !strings.HasPrefix(version, "v5.") {
		return []byte(message)
	}
	status, _ := json.Marshal(metav1.Status{Status: metav1.StatusFailure, Message: message}) // Strings cannot fail.
	return status
}

// WebSocket takes the subprotocol that the server has chosen.
func WebSocket(version, message string) []byte {
	op, payload := byte(wsframe.OpBinary), append([]byte{Channel}, failure(version, message)...)
	if strings.HasSuffix(version, "base64.channel.k8s.io") {
		op, payload = wsframe.OpText, base64.StdEncoding.AppendEncode([]byte{'0' + Channel}, payload[1:])
	}
	return appendFrame(appendFrame(nil, op, payload), wsframe.OpClose, binary.BigEndian.AppendUint16(nil, normalClosure))
}

// CloseWebSocket is for a websocket that has no channel for errors. The frame has room for the message's beginning.
func CloseWebSocket(message string) []byte {
	return appendFrame(nil, wsframe.OpClose, append(binary.BigEndian.AppendUint16(nil, goingAway), identity.Excerpt(message, 115)...))
}

func appendFrame(to []byte, op byte, payload []byte) []byte {
	return slices.Concat(to, []byte(wsframe.New(op, len(payload))), payload)
}

// SPDY takes the ID of the stream that the client has opened for errors.
func SPDY(version string, stream uint32, message string) []byte {
	data := failure(version, message)
	frame := binary.BigEndian.AppendUint32(nil, stream)
	//nolint:gosec // The message has been cut short.
	return append(binary.BigEndian.AppendUint32(frame, uint32(spdy.DataFlagFin)<<24|uint32(len(data))), data...)
}
